package chaos

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Findings is what one round, or many, came to.
type Findings struct {
	Reads         int64 `json:"reads"`            // answers that were checked, one for each key
	PastLocal     int64 `json:"reads_past_local"` // those that the local tier is known not to have given
	Failovers     int64 `json:"failovers_and_restores"`
	Writes        int64 `json:"writes"` // keys and namespaces
	Violations    int64 `json:"violations"`
	FailedByRedis int64 `json:"failed_by_redis"` // reads whose error came from neither the origin nor the caller

	Features map[Feature]int64 `json:"reads_by_feature"` // of the caches that use each

	StaleReads        int64           `json:"stale_reads"` // within MaxStaleness, as the promise allows
	OldestStaleReadMS float64         `json:"oldest_stale_read_ms"`
	Limits            map[Limit]int64 `json:"limits"`

	FailedByOrigin int64 `json:"failed_by_origin"`
	GivenUp        int64 `json:"given_up"`
	WriteCalls     int64 `json:"write_calls"`
	Announced      int64 `json:"announced_write_calls"` // that Redis is known to have confirmed before their commits
	DeferredCalls  int64 `json:"deferred_write_calls"`
	HeldMessages   int64 `json:"held_messages"` // of marks that Redis had held back, heard while the bus was crowded

	// These four are the instances' own counts.
	LocalHits   uint64 `json:"local_hits"`
	RedisHits   uint64 `json:"redis_hits"`
	Misses      uint64 `json:"misses"`
	ReplicaHits uint64 `json:"replica_hits"` // among RedisHits

	Strict   Strict   `json:"strict"`
	Sessions Sessions `json:"sessions"`
	Totals   Totals   `json:"counter_totals"`

	Faults   map[string]int64 `json:"faults"`
	Examples []string         `json:"examples,omitempty"` // of violations and failed reads
}

func newFindings() Findings {
	f := Findings{Features: map[Feature]int64{}, Limits: map[Limit]int64{}, Faults: map[string]int64{}}
	for _, limit := range limits {
		f.Limits[limit] = 0
	}
	return f
}

func (f *Findings) noteAge(staleFor time.Duration) {
	f.OldestStaleReadMS = max(f.OldestStaleReadMS, float64(staleFor.Microseconds())/1000)
}

func (f *Findings) addExample(example string) {
	if len(f.Examples) < maxExamples {
		f.Examples = append(f.Examples, example)
	}
}

// Round is one seed on one topology.
type Round struct {
	Seed     uint64   `json:"seed"`
	Topology Topology `json:"topology"`
	Seconds  float64  `json:"seconds"`
	Findings
}

func (r Round) String() string {
	return fmt.Sprintf("seed %d on %s: %d reads, %d past the local tier, %d writes, %d failovers and restores, %d violations, %d failed by Redis, in %.0f s",
		r.Seed, r.Topology, r.Reads, r.PastLocal, r.Writes, r.Failovers, r.Violations, r.FailedByRedis, r.Seconds)
}

// Report sums its rounds.
type Report struct {
	Findings
	MaxStalenessMS int64   `json:"max_staleness_ms"`
	Rounds         []Round `json:"rounds"`
}

func (r *Report) add(round Round) {
	r.Rounds = append(r.Rounds, round)
	r.Reads += round.Reads
	r.PastLocal += round.PastLocal
	r.Failovers += round.Failovers
	r.Writes += round.Writes
	r.Violations += round.Violations
	r.FailedByRedis += round.FailedByRedis
	r.StaleReads += round.StaleReads
	r.OldestStaleReadMS = max(r.OldestStaleReadMS, round.OldestStaleReadMS)
	r.FailedByOrigin += round.FailedByOrigin
	r.GivenUp += round.GivenUp
	r.WriteCalls += round.WriteCalls
	r.Announced += round.Announced
	r.DeferredCalls += round.DeferredCalls
	r.LocalHits += round.LocalHits
	r.RedisHits += round.RedisHits
	r.ReplicaHits += round.ReplicaHits
	r.Misses += round.Misses
	r.HeldMessages += round.HeldMessages
	r.Strict.add(round.Strict)
	r.Sessions.add(round.Sessions)
	r.Totals.add(round.Totals)
	for feature, n := range round.Features {
		r.Features[feature] += n
	}
	for limit, n := range round.Limits {
		r.Limits[limit] += n
	}
	for fault, n := range round.Faults {
		r.Faults[fault] += n
	}
	for _, example := range round.Examples {
		r.addExample(fmt.Sprintf("-topology %s -seed %d: %s", round.Topology, round.Seed, example))
	}
}

// Err is nil if the promise held.
func (r *Report) Err() error {
	if r.Violations > 0 || r.FailedByRedis > 0 {
		return fmt.Errorf("the promise was broken: %d violations, %d reads failed by Redis", r.Violations, r.FailedByRedis)
	}
	return nil
}

// Print writes the report as text.
func (r *Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var rounds []string
	for _, round := range r.Rounds {
		rounds = append(rounds, fmt.Sprint(round.Seed, " ", round.Topology))
	}
	fmt.Fprintf(w, "seeds\t%s\n", strings.Join(rounds, ", "))
	fmt.Fprintf(w, "reads checked\t%d (instances count %d local hits, %d Redis hits, %d misses)\n", r.Reads, r.LocalHits, r.RedisHits, r.Misses)
	fmt.Fprintf(w, "of those, past the local tier\t%d\n", r.PastLocal)
	fmt.Fprintf(w, "hits from Redis's replicas\t%d\n", r.ReplicaHits)
	fmt.Fprintf(w, "failovers and restores\t%d\n", r.Failovers)
	fmt.Fprintf(w, "writes\t%d in %d calls, %d of those deferred; %d announced\n", r.Writes, r.WriteCalls, r.DeferredCalls, r.Announced)
	fmt.Fprintf(w, "strict caches\t%d local hits, %d write calls, %d of those waited out a lease\n", r.Strict.LocalHits, r.Strict.Writes, r.Strict.LeaseWaits)
	fmt.Fprintf(w, "messages that the bus held\t%d\n", r.HeldMessages)
	fmt.Fprintf(w, "violations\t%d\n", r.Violations)
	fmt.Fprintf(w, "reads failed by Redis\t%d\n", r.FailedByRedis)
	fmt.Fprintf(w, "reads failed by the origin\t%d\n", r.FailedByOrigin)
	fmt.Fprintf(w, "reads given up by the caller\t%d\n", r.GivenUp)
	fmt.Fprintf(w, "stale reads within the bound\t%d\n", r.StaleReads)
	fmt.Fprintf(w, "oldest stale read\t%.1f ms (MaxStaleness is %d ms)\n", r.OldestStaleReadMS, r.MaxStalenessMS)
	fmt.Fprintf(w, "reads of sessions checked\t%v\n", r.Sessions)
	fmt.Fprintf(w, "counter totals checked\t%v\n", r.Totals)
	fmt.Fprintln(w, "\nreads checked, by feature")
	for _, feature := range features {
		fmt.Fprintf(w, "  %s\t%d\n", feature.name, r.Features[feature.name])
	}
	fmt.Fprintln(w, "\nreads under a stated limit")
	for _, limit := range limits {
		fmt.Fprintf(w, "  %s\t%d\n", limit, r.Limits[limit])
	}
	fmt.Fprintln(w, "\nfaults injected")
	for _, fault := range slices.Sorted(maps.Keys(r.Faults)) {
		fmt.Fprintf(w, "  %s\t%d\n", fault, r.Faults[fault])
	}
	for _, example := range r.Examples {
		fmt.Fprintf(w, "\n%s\n", example)
	}
	return w.Flush()
}
