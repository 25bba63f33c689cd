package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Verdict says in a few paragraphs what the table shows of nearcache, for better or worse. It is empty if nearcache made no read.
func (r *Report) Verdict() (paragraphs []string) {
	near, plain := r.resultOf(way.Near), r.resultOf(way.Plain)
	if near == nil {
		return nil
	}
	if plain != nil {
		paragraphs = append(paragraphs, r.speed(near, plain), cost(near, plain))
	}
	if following := r.resultOf(way.DependsOn); following != nil && following.Writes > 0 && near.Writes > 0 {
		paragraphs = append(paragraphs, fmt.Sprintf("Lists: for each write, the origin had %s loads with DependsOn, and %s with Bump.",
			format(load.Ratio, load.Per(following.Total.Loads, following.Writes)), format(load.Ratio, load.Per(near.Total.Loads, near.Writes))))
	}
	paragraphs = append(paragraphs, r.freshness(near))
	if meaning := staleReads(near, plain); meaning != "" {
		paragraphs = append(paragraphs, meaning)
	}
	return paragraphs
}

// resultOf is nil for a way that did not run, or made no read.
func (r *Report) resultOf(w way.Way) *load.Result {
	i := slices.IndexFunc(r.Results, func(result *load.Result) bool { return result.Way == w.Name && result.Reads > 0 })
	if i < 0 {
		return nil
	}
	return r.Results[i]
}

func (r *Report) speed(near, plain *load.Result) string {
	took := func(percentile float64) string {
		return format(load.Seconds, near.Percentile(percentile).Seconds()) + ", against " + format(load.Seconds, plain.Percentile(percentile).Seconds())
	}
	lead := "Speed: nearcache's median read took " + took(50) + " for cache-aside (plain Redis GET and SET)."
	if r.Config.Rate == 0 { // a rate that was given shows nothing
		ours, theirs := near.Total.PerSecond(near.Reads), plain.Total.PerSecond(plain.Reads)
		lead = fmt.Sprintf("Speed: nearcache served %s times as many reads a second as cache-aside (plain Redis GET and SET): %s against %s. Its median read took %s.",
			format(load.Ratio, ours/theirs), format(load.Count, ours), format(load.Count, theirs), took(50))
	}
	lead += " One read in 1,000 took over " + took(99.9) + "."
	if r.Embedded {
		lead += " These times come from miniredis, an imitation that is far slower than Redis: use -redis to measure your own."
	}
	return lead
}

func cost(near, plain *load.Result) string {
	compare := func(what string, n, m int64) string {
		ours, theirs := 1000*load.Per(n, near.Reads), 1000*load.Per(m, plain.Reads)
		return fmt.Sprintf("%s %s against %s%s", format(load.Ratio, ours), what, format(load.Ratio, theirs), difference(ours, theirs))
	}
	return fmt.Sprintf("Load: for each 1,000 reads, it made %s, and %s.",
		compare("loads from the origin (the database)", near.Total.Loads, plain.Total.Loads),
		compare("Redis commands", near.Traffic.Commands, plain.Traffic.Commands))
}

func difference(ours, theirs float64) string {
	switch {
	case ours == theirs || theirs == 0:
		return ""
	case ours < theirs:
		return " (" + format(load.Share, 1-ours/theirs) + " fewer)"
	}
	return " (" + format(load.Share, ours/theirs-1) + " more)"
}

func (r *Report) freshness(near *load.Result) string {
	oldest := "none of nearcache's reads was stale"
	if near.Total.Stale > 0 {
		oldest = "nearcache's oldest read was " + format(load.Seconds, near.Total.Oldest.Seconds()) + " out of date"
	}
	bound := "it promises none"
	if near.Bound > 0 {
		bound = "the bound that it promises is " + format(load.Seconds, near.Bound.Seconds())
	}
	outcome := "Every read was checked, and none broke the promise."
	if n := r.Violations(); n > 0 {
		outcome = "The promise was BROKEN in " + format(load.Count, float64(n)) + " reads: see the notes."
	}
	return fmt.Sprintf("Freshness: %s, and %s. %s", oldest, bound, outcome)
}

// staleReads explains the counts, which mislead when they stand alone. plain may be nil.
func staleReads(near, plain *load.Result) string {
	had := func(result *load.Result) string {
		return fmt.Sprintf("had %s (%s of its reads)", format(load.Count, float64(result.Total.Stale)),
			format(load.Share, load.Per(result.Total.Stale, result.Reads)))
	}
	var sentences []string
	if near.Total.Stale > 0 && near.Verdict.Violations == 0 {
		sentences = append(sentences, "nearcache "+had(near)+", because other instances serve their local copies until the write's "+
			"message arrives. A Strict cache has none.")
	}
	if plain != nil && plain.Total.Stale > 0 {
		sentences = append(sentences, fmt.Sprintf("Cache-aside %s, the oldest %s out of date. It has no bound but the TTL, "+
			"because a slow load can put an old value back.", had(plain), format(load.Seconds, plain.Total.Oldest.Seconds())))
	}
	if len(sentences) == 0 {
		return ""
	}
	return "A stale read gets the old value after a write has returned. " + strings.Join(sentences, " ")
}

// wrap breaks a paragraph into lines that fit a terminal.
func wrap(paragraph string) string {
	const width = 80
	var lines []string
	for _, word := range strings.Fields(paragraph) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}
