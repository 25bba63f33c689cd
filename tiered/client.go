package tiered

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/admission"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/filter"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/reads/replica"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/pubsub"
)

// instance is what the caches of a Client share.
type instance struct {
	service  *service
	log      *logs.Logger
	tier     *local.Tier
	sketches admission.Sketches
	tasks    *tasks.Group // loads, refreshes, scans and audits
	mode     modeSwitch
	recent   loads.Recent
	checker  deps.Checker

	replicas *replica.Reader // nil without Options.Replicas

	counters stripedCounters
}

// Client holds one subscription, one local memory budget and one view of Redis's health.
type Client struct {
	instance
	rdb       redis.UniversalClient // for Check
	announcer announcer
	listener  *pubsub.Listener
	filters   watchers[*filter.Filter]
	flushes   atomic.Uint64
	txs       *transactions
	ending    ending

	mu     sync.Mutex // guards caches
	caches map[string]inspected
}

// New returns at once, also while Redis is down. rdb stays the caller's: Close leaves it open.
// It takes a single-server, Sentinel or Cluster client. It refuses nil, a Ring, whose rehashing revives old values,
// and a client that reads replicas or caches on its own: replicas go in [Options.Replicas].
// Add any go-redis hooks to rdb first.
func New(rdb redis.UniversalClient, opts Options) (*Client, error) {
	if err := checkReplicas(rdb, &opts); err != nil {
		return nil, err
	}
	c := &Client{instance: instance{tasks: tasks.NewGroup()}, caches: map[string]inspected{}}
	s, err := newService(rdb, opts, c.drop)
	if err != nil {
		return nil, err
	}
	c.service, c.log = s, s.log
	c.rdb, c.announcer = rdb, announcer{describe.NewAnnouncer(s.census, s.log), c}
	sketches, tierBytes := admission.Split(s.opts.LocalBytes)
	c.sketches, c.tier = sketches, local.New(tierBytes, s.opts.MaxStaleness)
	c.checker.Store, c.checker.Keys, c.checker.Outbox = s.store, s.keys, s.writes
	c.replicas = newReplicas(&c.instance)
	c.txs = &transactions{service: s}
	c.ending = ending{flush: s.writes.Shutdown, stop: c.stop, last: s.link.Close}
	s.writes.Watch.Start(c.listCaches)
	c.listener = s.bus.Listen(pubsub.Events{
		Drop: func(mark uint64) {
			c.drop(keys.Mark(mark))
			s.writes.Watch.Heard(keys.Mark(mark))
		},
		Flush: c.flush,
		Vouch: c.tier.Vouch,
		Heard: c.heard,
		Fault: func(err error) {
			s.log.Warn("the bus is failing; local copies live only MaxStaleness", slog.Attr{}, err)
		},
		Lease: c.tier.Lease,
		Resigned: func(err error) {
			s.log.Warn("this instance has no lease, so its strict caches have no local hits", slog.Attr{}, err)
		},
	})
	return c, nil
}

// drop applies a write, this instance's or another's, to what is held here.
func (c *Client) drop(mark keys.Mark) {
	if mark == keys.Everything {
		c.flush("a writer had more to publish than it could hold")
		return
	}
	for _, f := range c.filters.all() {
		f.Wrote(mark)
	}
	c.recent.Wrote(mark, mono.Now())
	c.tier.Drop(mark)
}

func (c *Client) flush(why string) {
	c.tier.Drop(keys.Everything)
	if why != "" {
		c.flushes.Add(1)
		c.announcer.Renew()
		c.log.Log(slog.LevelInfo, "dropped every local copy", slog.String("because", why))
	}
}

func (c *Client) heard(delay time.Duration) {
	for _, hooks := range c.service.hooks.all() {
		if hooks.Heard != nil {
			hooks.Heard(delay)
		}
	}
}

// WaitConnected waits until Redis answers and the bus vouches, for every write that had returned before the call.
// With a strict cache it also waits until the instance has its lease, or has failed to get it.
// It suits tests and warm-up, not a readiness probe: the cache works without Redis.
func (c *Client) WaitConnected(ctx context.Context) error {
	err := c.listener.Sync(ctx)
	if err == nil {
		c.service.writes.Watch.Sync(ctx)
	}
	switch {
	case c.mode.closed.Load():
		return ErrClosed
	case err != nil:
		return fmt.Errorf("tiered: not connected: %w", err)
	}
	c.announcer.Await(ctx)
	return nil
}

// DropTenant invalidates everything cached for one tenant, without a scan.
func (c *Client) DropTenant(ctx context.Context, tenant string) error {
	bump, err := c.service.tenantBump(tenant)
	if err != nil || c.txs.hold(ctx, owner{}, bump) {
		return err
	}
	return c.service.writes.Write(ctx, "", bump)
}

// SetMode is the switch for an incident. In every mode writes still invalidate, and loads stay shared and capped.
func (c *Client) SetMode(mode Mode) {
	if mode < ModeNormal || mode > ModeBypass {
		c.log.Always(slog.LevelError, "SetMode ignores an unknown mode", slog.Int("mode", int(mode)))
		return
	}
	old := Mode(c.mode.set.Swap(int32(mode)))
	// Hits do not look at the mode: there are no copies, because none is kept while it is not normal.
	if mode != ModeNormal {
		c.tier.Drop(keys.Everything)
	}
	if old != mode {
		c.log.Always(slog.LevelInfo, "mode changed", slog.String("from", old.String()), slog.String("to", mode.String()))
	}
}
