package main

import (
	"fmt"
	"slices"
	"strings"
)

// A claim is one row of the first table: how one of nearcache's settings compares with the fastest of some peers, in each case of
// a table.
type claim struct {
	work, beside string
	table, ours  string
	isPeer       func(subject string) bool
	reach, aim   float64
}

func named(name string) func(string) bool {
	return func(subject string) bool { return subject == name }
}

// anyPeer leaves out no peer, since one that ran best with its defaults would be tuned by leaving them.
func anyPeer(subject string) bool { return !strings.HasPrefix(subject, "nearcache") }

var claims = []claim{
	{"real traces, with our defaults", "rueidisaside with its defaults", traceTable, ourDefaults, named(asideDefaults), 2.5, 4},
	{"real traces, with our defaults", "the best tuned peer", traceTable, ourDefaults, anyPeer, 1.25, 2},
	{"real traces, tuned, with Shared", "the best tuned peer", traceTable, ourTuned, anyPeer, 1.8, 3},
	{"Redis hit, 5 KB, 64 goroutines", "go-redis and encoding/json", untunedTable, ourDefaults, named(plainGoRedis), 3, 4},
}

// ratios has one for each of the claim's cases that was run.
func (c claim) ratios(all []row) (ratios []float64) {
	for _, rows := range groups(all, func(r row) string { return r.Case }) {
		var ours, best float64
		for _, r := range rows {
			switch {
			case r.Table != c.table:
			case strings.HasPrefix(r.Subject, c.ours):
				ours = r.figure(readRate).Median
			case c.isPeer(r.Subject):
				best = max(best, r.figure(readRate).Median)
			}
		}
		if ours > 0 && best > 0 {
			ratios = append(ratios, ours/best)
		}
	}
	return ratios
}

func headline(rows []row) [][]string {
	lines := [][]string{{"work", "beside", "measured", "reach", "cases that reach it", "aim", "cases that meet it"}}
	for _, c := range claims {
		ratios := c.ratios(rows)
		if len(ratios) == 0 {
			continue
		}
		atLeast := func(bound float64) string {
			met := slices.DeleteFunc(slices.Clone(ratios), func(r float64) bool { return r < bound })
			return fmt.Sprintf("%d of %d", len(met), len(ratios))
		}
		measured := ratio.span(slices.Min(ratios), slices.Max(ratios))
		lines = append(lines, []string{c.work, c.beside, measured, ratio.format(c.reach), atLeast(c.reach), ratio.format(c.aim), atLeast(c.aim)})
	}
	return lines
}
