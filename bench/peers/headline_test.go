package main

import (
	"slices"
	"strings"
	"testing"
)

func TestTheHeadlineComparesWithTheBestPeerOfEachCase(t *testing.T) {
	var rows []row
	for name, rates := range map[string][]float64{"a": {600, 900, 100, 200, 300}, "b": {400, 800, 200, 400, 100}} {
		for i, subject := range []string{ourDefaults, ourTuned + ", fastjson", asideDefaults, "one peer", "another"} {
			r := row{Table: traceTable, Case: name, Subject: subject}
			r.add(readRate.of(rates[i]))
			rows = append(rows, r)
		}
	}
	var got []string
	for _, line := range headline(rows)[1:] {
		got = append(got, strings.Join(line[2:], "|"))
	}
	want := []string{
		"2.00× to 6.00×|2.50×|1 of 2|4.00×|1 of 2",
		"1.00× to 2.00×|1.25×|1 of 2|2.00×|1 of 2",
		"2.00× to 3.00×|1.80×|2 of 2|3.00×|1 of 2",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
