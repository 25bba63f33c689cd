package counts

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// Report is a run.
type Report struct {
	Server    string   `json:"server"`
	Seed      uint64   `json:"seed"`
	Instances int      `json:"instances"`
	Workers   int      `json:"workers"`
	Keys      int      `json:"keys"`
	Results   []Result `json:"results"`
}

// Result is one way, from its first add until its totals were final.
type Result struct {
	Way           string  `json:"way"`
	Seconds       float64 `json:"seconds"`
	Adds          int64   `json:"adds"`
	RedisCommands int64   `json:"redis_commands"`
	Transactions  int64   `json:"transactions"`
	WrongTotals   int     `json:"wrong_totals"`
}

// Err is nil if every way counted every add once.
func (r *Report) Err() error {
	for _, result := range r.Results {
		if result.WrongTotals > 0 {
			return fmt.Errorf("%s has the wrong total for %d keys", result.Way, result.WrongTotals)
		}
	}
	return nil
}

// Print writes the report as a table.
func (r *Report) Print(out io.Writer) error {
	fmt.Fprintf(out, "%d instances of %d workers add to %d keys, on %s, seed %d\n\n", r.Instances, r.Workers, r.Keys, r.Server, r.Seed)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "way\tadds a second\tRedis commands per instance a second\ttransactions a second\twrong totals\t")
	for _, result := range r.Results {
		rate := func(n int64) float64 { return float64(n) / result.Seconds }
		fmt.Fprintf(w, "%s\t%.0f\t%.1f\t%.1f\t%d\t\n",
			result.Way, rate(result.Adds), rate(result.RedisCommands)/float64(r.Instances), rate(result.Transactions), result.WrongTotals)
	}
	return w.Flush()
}
