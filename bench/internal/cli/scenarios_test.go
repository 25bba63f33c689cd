package cli

import (
	"math"
	"testing"

	"github.com/nearcache/nearcache/bench/internal/scenario"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// span is the values that a figure may have.
type span struct{ least, most float64 }

func exactly(n float64) span { return span{n, n} }
func atLeast(n float64) span { return span{n, math.Inf(1)} }

var some = atLeast(math.SmallestNonzeroFloat64)

type figures map[string]span

// points says, for each scenario, what a short run must show: of cache-aside, of both nearcaches, and of the one
// with a local tier.
var points = map[string]struct {
	flags              string
	plain, both, local figures
}{
	"mixed": {
		flags: "-keys 30 -skew 0.6 -writes 0.02 -requests 600 -warmup 0",
		plain: figures{"writes": some, "origin_loads": some, "redis_commands": atLeast(600)},
		both:  figures{"writes": some, "origin_loads": some},
		local: figures{"local_share": some},
	},
	"stampede": {
		flags: "-instances 4 -workers 5 -requests 3 -origin-latency 50ms",
		plain: figures{"reads": exactly(60), "loads_per_stampede": atLeast(1.1)},
		both:  figures{"reads": exactly(60), "stampedes": exactly(3), "loads_per_stampede": exactly(1), "peak_loads": exactly(1)},
	},
	"race": {
		flags: "-requests 4 -max-wait 5s",
		plain: figures{"races": exactly(4), "races_lost": exactly(4), "stale_reads": exactly(8), "oldest_stale_seconds": some},
		both:  figures{"races": exactly(4), "races_lost": exactly(0), "stale_reads": exactly(0)},
	},
	"hotkey": {
		flags: "-instances 10 -workers 1 -requests 300 -rate 3000 -write-rate 0 -warmup 0",
		plain: figures{"redis_bytes_per_read": atLeast(20_000), "origin_loads": exactly(0)},
		both:  figures{"origin_loads": exactly(0)},
		local: figures{"local_share": some, "redis_bytes_per_read": {0, 19_000}},
	},
	"lists": {
		flags: "-keys 30 -groups 3 -writes 0.02 -requests 400 -warmup 0",
		plain: figures{"named_per_write": exactly(10)},
		both:  figures{"named_per_write": exactly(1), "origin_loads": some},
	},
	"tenants": {
		flags: "-keys 31 -groups 3 -writes 0.1 -requests 300 -warmup 0",
		plain: figures{"tenants_dropped": some, "named_per_write": atLeast(2), "foreign_values": exactly(0)},
		both:  figures{"tenants_dropped": some, "named_per_write": exactly(1), "foreign_values": exactly(0)},
	},
	"batch": {
		flags: "-keys 40 -batch 10 -writes 0.1 -requests 100 -warmup 0",
		plain: figures{"reads": atLeast(500), "rows_per_load": atLeast(2), "round_trips_per_batch": atLeast(1)},
		both:  figures{"reads": atLeast(500), "rows_per_load": atLeast(1.1), "writes": some},
	},
	"penetration": {
		flags: "-keys 50 -writes 0.01 -requests 800 -warmup 0 -max-staleness 1m",
		plain: figures{"absent_ids": atLeast(200), "absent_loaded_share": exactly(1), "absent_stored_share": exactly(1)},
		both:  figures{"absent_ids": atLeast(200), "absent_loaded_share": {0, 0.01}, "absent_stored_share": {0, 0.01}, "rows_made": some},
	},
	"coldstart": {
		flags: "-keys 40 -max-batch 10 -max-loads 1 -requests 200",
		plain: figures{"missed_reads": some, "rows_per_load": exactly(1)},
		both:  figures{"missed_reads": exactly(0), "repeated_loads": exactly(0), "origin_loads": {4, 8}, "peak_loads": {1, 2}},
		local: figures{"local_share": some},
	},
}

func TestEachScenarioShowsItsPoint(t *testing.T) {
	for _, s := range scenario.All {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			point, ok := points[s.Name]
			if !ok {
				t.Fatal("it has no entry in points")
			}
			testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
				line := small + "-json -scenario " + s.Name + " " + point.flags
				if _, embedded := r.(*testbed.Embedded); !embedded {
					line += " -redis " + r.Addrs()[0]
				}
				out := decode(t, succeed(t, line).stdout)
				if out.Violations != 0 || out.Reads == 0 || float64(out.Reads) != out.Ways["nearcache"]["reads"] {
					t.Errorf("%d reads and %d violations at the top level", out.Reads, out.Violations)
				}
				noLocal := figures{"local_share": exactly(0)}
				check(t, out, "plain", point.plain, noLocal)
				check(t, out, "no-local", point.both, noLocal, figures{"stale_reads": exactly(0), "violations": exactly(0)})
				check(t, out, "nearcache", point.both, point.local, figures{"violations": exactly(0)})
			})
		})
	}
}

func check(t *testing.T, out output, way string, wants ...figures) {
	t.Helper()
	got := out.Ways[way]
	always := figures{
		"reads_per_second": some, "p50_seconds": {1e-9, got["p99_seconds"]}, "p999_seconds": atLeast(got["p99_seconds"]),
		"errors": exactly(0), "redis_errors": exactly(0), "redis_commands": some, "redis_bytes": some,
	}
	for _, want := range append(wants, always) {
		for key, span := range want {
			if value, ok := got[key]; !ok || value < span.least || value > span.most {
				t.Errorf("%s: %s is %v (present: %v), want from %v to %v", way, key, value, ok, span.least, span.most)
			}
		}
	}
	if shares := got["local_share"] + got["redis_share"] + got["miss_share"]; math.Abs(shares-1) > 1e-9 {
		t.Errorf("%s: the tiers' shares add up to %v", way, shares)
	}
}
