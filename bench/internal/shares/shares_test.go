package shares

import (
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestCopiesTakeReadsOffTheBusiestShard(t *testing.T) {
	testbed.RequireServer(t)
	report, err := Run(t.Context(), Config{Copies: 8, Reads: 2000, WriteEvery: 1000})
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	if err := report.Print(&table); err != nil {
		t.Fatal(err)
	}
	busiest := func(r Result) float64 { return max(r.Share(0), r.Share(1), r.Share(2)) }
	// A busy machine makes few reads in a copy's life, so more of them go on to the record.
	if without, with := report.Results[0], report.Results[1]; report.Err() != nil || busiest(without) != 1 || busiest(with) > 0.7 || with.Loads != 2 {
		t.Error(table.String())
	}
}
