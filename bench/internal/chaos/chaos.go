// Package chaos runs instances against real servers under random faults, and holds every read against the promise.
// docs/chaos.md describes the faults and the judging.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Topology is how the servers of a round are arranged.
type Topology string

// The topologies. All takes the others in turn.
const (
	Single     Topology = "single"
	Sentinel   Topology = "sentinel"
	Cluster    Topology = "cluster"
	Named      Topology = "named"       // a primary and its replica behind one name
	OneAddress Topology = "one-address" // many slots behind one address
	All        Topology = "all"

	embedded Topology = "embedded" // for tests: miniredis, which suffers no fault
)

var topologies = []Topology{Single, Sentinel, Cluster, Named, OneAddress, TLS}

// Config describes a run. Its fields are named after the flags that set them.
type Config struct {
	Topology Topology
	Seed     uint64 // of the first round; each further round takes the next
	Seeds    int    // rounds; zero is one for each topology
	// Rounds go on past Seeds until the report has reached each of these.
	Reads, PastLocal, Writes, Failovers int64

	Duration       time.Duration // of each round
	Instances      int
	Workers        int           // on each instance
	Keys           int           // of each table and tenant
	Polls          int           // how often a worker reads a row again while the local tier answers
	Rest           time.Duration // of a worker, after each action
	Scanners       int           // on each instance, if Scan is set
	Scan           int           // rows in a scanner's batch read
	Rescans        int           // how often that read is repeated where Redis answers it
	FailoverWeight int           // how many times as often as another fault each failover or restore is dealt
	Counters       bool
	Floods         bool

	blunders    blunders      // for tests
	hook        redis.Hook    // for tests: added to every Redis client
	onlyFault   string        // for tests: no target suffers another
	everyFault  bool          // for tests: a round outlasts Duration until the servers have met every fault, a read was stale, a message was held, and a replica answered
	serversRest time.Duration // for tests: between the servers' faults, in place of a second
}

// blunders are misuses of nearcache that switch a feature off, and that the checker must catch.
type blunders struct {
	ignoresReads bool // loaders read under Untracked
	namesNothing bool // DependsOn returns nothing
}

func (c *Config) check() error {
	switch {
	case c.Topology != All && c.Topology != embedded && !slices.Contains(topologies, c.Topology):
		return fmt.Errorf("-topology must be single, sentinel, cluster, named, one-address, tls or all, not %q", c.Topology)
	case c.Seeds < 0 || c.Reads < 0 || c.PastLocal < 0 || c.Writes < 0 || c.Failovers < 0:
		return errors.New("-seeds, -reads, -past-local, -writes and -failovers must not be negative")
	case c.Duration <= 0 || c.Duration > 10*time.Minute:
		return errors.New("-duration must be above 0 and at most 10m: a round keeps its whole history, so add rounds with -seeds")
	case c.Instances < 1 || c.Instances > 64:
		return errors.New("-instances must be from 1 to 64")
	case c.Workers < 1 || c.Workers > 1024:
		return errors.New("-workers must be from 1 to 1024")
	case c.Keys < 1 || c.Keys > 100_000:
		return errors.New("-keys must be from 1 to 100000")
	case c.Polls < 0 || c.Polls > 100_000:
		return errors.New("-polls must be from 0 to 100000")
	case c.Rest < 0 || c.Rest > time.Second:
		return errors.New("-rest must be from 0 to 1s")
	case c.Scanners < 0 || c.Scanners > 1024:
		return errors.New("-scanners must be from 0 to 1024")
	case c.Scan < 0 || c.Scan > c.Keys:
		return errors.New("-scan must be from 0 to -keys")
	case c.Rescans < 0 || c.Rescans > 10_000:
		return errors.New("-rescans must be from 0 to 10000")
	case c.FailoverWeight < 1 || c.FailoverWeight > 100:
		return errors.New("-failover-weight must be from 1 to 100")
	}
	return nil
}

func (c *Config) reachedBy(r *Report) bool {
	return r.Reads >= c.Reads && r.PastLocal >= c.PastLocal && r.Writes >= c.Writes && r.Failovers >= c.Failovers
}

// Run plays rounds, each on fresh servers, and tells progress of each. With an error it returns the rounds that
// were finished. A broken promise is not an error here: see Report.Err.
func Run(ctx context.Context, cfg Config, progress func(string)) (*Report, error) {
	report := &Report{Findings: newFindings(), MaxStalenessMS: maxStaleness.Milliseconds()}
	if err := cfg.check(); err != nil {
		return report, err
	}
	turns := []Topology{cfg.Topology}
	if cfg.Topology == All {
		turns = topologies
	}
	for i := 0; i < cmp.Or(cfg.Seeds, len(turns)) || !cfg.reachedBy(report); i++ {
		seed, topology := cfg.Seed+uint64(i), turns[i%len(turns)]
		progress(fmt.Sprintf("seed %d on %s: running for %v", seed, topology, cfg.Duration))
		began := time.Now()
		round, err := play(ctx, cfg, topology, seed)
		if err != nil {
			return report, fmt.Errorf("seed %d on %s: %w", seed, topology, err)
		}
		report.add(round)
		progress(fmt.Sprintf("%v, and %.0f s more to start, recover and judge", round, time.Since(began).Seconds()-round.Seconds))
	}
	return report, nil
}
