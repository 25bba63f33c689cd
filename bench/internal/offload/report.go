package offload

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// Report is a run.
type Report struct {
	Config  Config   `json:"-"`
	Results []Result `json:"results"`
}

// Result is one way on one topology.
type Result struct {
	Topology      string `json:"topology"`
	Replicas      bool   `json:"with_replicas"`
	RedisHits     uint64 `json:"redis_hits"`
	ReplicaHits   uint64 `json:"replica_hits"`
	Loads         uint64 `json:"loads"`
	StaleOwnReads int64  `json:"stale_own_reads"`
	// Records, by server. Concurrent reads of one key ask once.
	AskedOfPrimaries []int64 `json:"asked_of_primaries"`
	AskedOfReplicas  []int64 `json:"asked_of_replicas"`
}

// PrimaryShare is the part of the hits in Redis that primaries answered.
func (r *Result) PrimaryShare() float64 {
	return float64(r.RedisHits-r.ReplicaHits) / float64(max(r.RedisHits, 1))
}

// Err is nil if every instance read its own writes.
func (r *Report) Err() error {
	for _, result := range r.Results {
		if result.StaleOwnReads > 0 {
			return fmt.Errorf("on %s, %d reads missed their own instance's write", result.Topology, result.StaleOwnReads)
		}
	}
	return nil
}

// Print writes the report as a table.
func (r *Report) Print(out io.Writer) error {
	c := &r.Config
	fmt.Fprintf(out, "%d instances of %d workers make %d calls on %d keys, %g%% of them writes, with no local copies, seed %d\n\n",
		c.Instances, c.Workers, c.Calls, c.Keys, 100*c.Writes, c.Seed)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "topology\tReplicas\thits in Redis\tprimaries' share\tloads\trecords asked of each primary\tof each replica")
	for _, result := range r.Results {
		fmt.Fprintf(w, "%s\t%t\t%d\t%.1f%%\t%d\t%v\t%v\n", result.Topology, result.Replicas, result.RedisHits,
			100*result.PrimaryShare(), result.Loads, result.AskedOfPrimaries, result.AskedOfReplicas)
	}
	return w.Flush()
}
