package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

func (r *results) markdown(w io.Writer) {
	if len(r.Rows) == 0 {
		return
	}
	fmt.Fprintf(w, "%s on %s with %d CPUs, Redis %s. Figures are medians (-rounds %d, -time %s); ± is half the range.\n",
		r.Go, r.Platform, r.CPUs, r.Redis, r.Rounds, r.Round)
	if r.Shrink > 1 {
		fmt.Fprintf(w, "Keys, tenants and local memory are 1/%d of what the names say.\n", r.Shrink)
	}
	writeTable(w, "With no tuning", headline(r.Rows))
	for _, rows := range groups(r.Rows, func(r row) string { return r.Table }) {
		writeTable(w, rows[0].Table, details(rows))
	}
	writeTable(w, "Targets", summary(r.Rows))
}

// groups splits items by key, in order of first appearance.
func groups[T any, K comparable](items []T, key func(T) K) (split [][]T) {
	at := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := at[k]; !seen {
			at[k], split = len(split), append(split, nil)
		}
		split[at[k]] = append(split[at[k]], item)
	}
	return split
}

func details(rows []row) [][]string {
	var metrics []metric
	header := []string{"case", "contender"}
	for _, r := range rows {
		for _, f := range r.Figures {
			if !slices.Contains(metrics, f.metric) {
				metrics, header = append(metrics, f.metric), append(header, f.Name)
			}
		}
	}
	lines := [][]string{append(header, "target", "met")}
	for i, r := range rows {
		line := []string{"", r.Subject}
		if i == 0 || rows[i-1].Case != r.Case {
			line[0] = r.Case
		}
		var targets, verdicts []string
		for _, m := range metrics {
			f := r.figure(m)
			line = append(line, cell(f, m == metrics[0]))
			if f != nil && f.Goal != nil {
				targets = append(targets, strings.TrimPrefix(f.Name+" "+f.target(), ratio.Name+" "))
				verdicts = append(verdicts, map[bool]string{true: "yes", false: "**no**"}[f.met()])
			}
		}
		lines = append(lines, append(line, strings.Join(targets, "; "), strings.Join(verdicts, "; ")))
	}
	return lines
}

func cell(f *figure, withSpread bool) string {
	switch {
	case f == nil:
		return ""
	case withSpread && len(f.Samples) > 1 && f.Median != 0:
		return fmt.Sprintf("%s ±%.0f%%", f.format(f.Median), f.spread())
	}
	return f.format(f.Median)
}

// summary gives each target one line, with the range of its cases.
func summary(rows []row) [][]string {
	type judged struct {
		labels [4]string
		figure
	}
	var all []judged
	for _, r := range rows {
		for _, f := range r.Figures {
			if f.Goal != nil {
				all = append(all, judged{[...]string{r.Table, r.Subject, f.Name, f.target()}, f})
			}
		}
	}
	lines := [][]string{{"work", "contender", "figure", "target", "measured", "cases met"}}
	for _, cases := range groups(all, func(j judged) [4]string { return j.labels }) {
		first, met := cases[0], 0
		low, high := first.Median, first.Median
		for _, j := range cases {
			if low, high = min(low, j.Median), max(high, j.Median); j.met() {
				met++
			}
		}
		lines = append(lines, append(first.labels[:], first.span(low, high), fmt.Sprintf("%d of %d", met, len(cases))))
	}
	return lines
}

// writeTable takes the header as the first line, and leaves out columns with nothing under it.
func writeTable(w io.Writer, title string, lines [][]string) {
	if len(lines) < 2 {
		return
	}
	text := make([]string, len(lines)+1)
	for column := range lines[0] {
		if !slices.ContainsFunc(lines[1:], func(line []string) bool { return line[column] != "" }) {
			continue
		}
		width := 0
		for _, line := range lines {
			width = max(width, len([]rune(line[column])))
		}
		text[0] += fmt.Sprintf("| %-*s ", width, lines[0][column])
		text[1] += "|" + strings.Repeat("-", width+2)
		for i, line := range lines[1:] {
			text[i+2] += fmt.Sprintf("| %-*s ", width, line[column])
		}
	}
	fmt.Fprintf(w, "\n### %s\n\n%s|\n", title, strings.Join(text, "|\n"))
}
