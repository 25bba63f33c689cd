package writes

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

// The keys of StrictStats.WaitedFor that name no instance. Package tiered documents them.
const (
	forDoubt  = "doubt"
	forLax    = "not strict"
	forOthers = "others"

	mostNamed = 32
)

var errLax = errors.New("instances that do not have the cache as Strict may still serve the old value")

// Peers knows the instances that do not have a strict cache as strict. It is a describe.Census.
type Peers interface {
	Refresh(ctx context.Context, patience time.Duration) bool
	Lax(mark keys.Mark, assumed time.Duration, now mono.Time) time.Duration
}

// awaitStrict ends a call whose writes have been published. If they may cover a strict value, it waits until no instance can
// serve that and no failover can bring it back, or else defers the call.
func (c *call) awaitStrict(writes []remote.Write) {
	p := c.path
	if c.cause != nil || !slices.ContainsFunc(writes, func(w remote.Write) bool { return p.opts.Bus.MayBeStrict(w.Mark) }) {
		return
	}
	began := mono.Now()
	var waitedFor []string
	waitedFor, c.cause = c.outwait(writes, began)
	p.strict.add(mono.Since(began), waitedFor)
	if len(waitedFor) == 0 {
		return
	}
	level := slog.LevelWarn
	if slices.Equal(waitedFor, []string{forDoubt}) { // as in a service's first second
		level = slog.LevelInfo
	}
	p.opts.Log.Log(level, "a strict write had to wait out a lease", slog.Bool("instances", level == slog.LevelWarn),
		slog.String("for", strings.Join(waitedFor[:min(len(waitedFor), mostNamed)], ", ")))
}

// outwait returns whose leases it had to wait out.
func (c *call) outwait(writes []remote.Write, published mono.Time) (waitedFor []string, err error) {
	p, staleness := c.path, c.path.opts.Repair.MaxStaleness
	ctx, timeout := p.retrying.Context(), p.opts.Link.Timeout(link.Write) // a Shutdown that gives up ends the wait
	deadline := cmp.Or(c.deadline, published.Add(max(staleness, pubsub.LongestLease)+timeout))
	patience := func() time.Duration { return min(timeout, mono.Until(deadline)) }

	if !c.receipt.Strict() { // the publish itself has shown that the cache is strict
		if c.receipt, err = p.opts.Bus.AskAll(c.ctx, patience()); err != nil {
			return nil, err
		}
	}
	peersKnown := p.opts.Peers.Refresh(c.ctx, patience())
	unreplicated := c.awaitReplicas(ctx, min(deadline, mono.Now().Add(timeout)))

	wait, err := p.opts.Bus.Await(ctx, &c.receipt, deadline)
	waitedFor = wait.Silent
	if wait.InDoubt {
		waitedFor = append(waitedFor, forDoubt)
	}
	if err != nil {
		return waitedFor, err
	}

	laxUntil, now := published, mono.Now()
	if !peersKnown {
		laxUntil = published.Add(staleness)
	}
	for i := range writes {
		laxUntil = max(laxUntil, published.Add(p.opts.Peers.Lax(writes[i].Mark, staleness, now)))
	}
	if laxUntil > now {
		waitedFor = append(waitedFor, forLax)
		if !tasks.Sleep(ctx, min(laxUntil, deadline).Sub(now)) || deadline < laxUntil {
			return waitedFor, errLax
		}
	}
	return waitedFor, unreplicated
}

// StrictStats counts the waits of strict writes.
type StrictStats struct {
	Writes, WaitedOut uint64
	Waited            time.Duration
	WaitedFor         map[string]uint64
}

type strictCounts struct {
	mu    sync.Mutex // guards stats
	stats StrictStats
}

func (n *strictCounts) add(waited time.Duration, waitedFor []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &n.stats
	s.Writes++
	s.Waited += waited
	if len(waitedFor) == 0 {
		return
	}
	s.WaitedOut++
	if s.WaitedFor == nil {
		s.WaitedFor = map[string]uint64{}
	}
	for _, who := range waitedFor {
		if s.WaitedFor[who] == 0 && len(s.WaitedFor) >= mostNamed && who != forDoubt && who != forLax {
			who = forOthers
		}
		s.WaitedFor[strings.Clone(who)]++ // a name is part of a whole registry
	}
}

// StrictStats returns the counts since New.
func (p *Path) StrictStats() StrictStats {
	p.strict.mu.Lock()
	defer p.strict.mu.Unlock()
	stats := p.strict.stats
	stats.WaitedFor = maps.Clone(stats.WaitedFor)
	return stats
}
