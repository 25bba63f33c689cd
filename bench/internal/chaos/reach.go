package chaos

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

const (
	// repairTime is how long after reaching the new primary a writer must have its writes back in force.
	repairTime = 2 * maxStaleness
	// A round trip or a timer that takes longer than heldUp shows a slow network or a stalled process.
	heldUp = redisTimeout / 2
	// contactGrain is how close together a sender's commands to one server are noted.
	contactGrain = 5 * time.Millisecond
)

// span is a stretch of time.
type span struct{ from, to mono.Time }

// reach is when one sender could get at the servers. It is taken from the wire, not from what nearcache says.
type reach struct {
	mu       sync.Mutex             // guards what follows
	contacts map[string][]mono.Time // by server, in order
	failures []span                 // round trips
	delays   []span
	ended    moment // it was killed, or began to shut down
}

// watch must come before rdb's first use.
func (r *reach) watch(rdb redis.UniversalClient, proxy *testbed.Proxy, addrs []string) {
	r.contacts = map[string][]mono.Time{}
	// Handshakes and probes do not count, nor does the counter, which has a client of its own.
	counts := testbed.Is("mget", "lease", "fill", "write", "token", "publish", "witness", "pulse")
	for _, addr := range addrs {
		proxy.Watch(func(c testbed.Command) {
			if counts(c) {
				r.contact(addr)
			}
		}, addr)
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(r) })
	} else {
		rdb.AddHook(r)
	}
}

func (r *reach) contact(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seen, now := r.contacts[addr], mono.Now(); len(seen) == 0 || now.Sub(seen[len(seen)-1]) >= contactGrain {
		r.contacts[addr] = append(seen, now)
	}
}

func (r *reach) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *reach) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *reach) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		from := mono.Now()
		err := next(ctx, cmds)
		trip := span{from, mono.Now()}
		switch {
		case cmds[0].Name() == "client": // a handshake's, which some servers refuse
		case slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Name() == "wait" }): // which is slow when a replica is
		case thwarted(err) || slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return thwarted(cmd.Err()) }):
			r.note(&r.failures, trip)
		case trip.to.Sub(from) > heldUp:
			r.note(&r.delays, trip)
		}
		return err
	}
}

// thwarted reports whether err shows that the primary was out of reach.
func thwarted(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return err != nil
	}
	return slices.ContainsFunc([]string{"READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "UNBLOCKED"},
		func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

func (r *reach) note(in *[]span, s span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*in = append(*in, s)
}

// firstContact is never if there was none from a given time on.
func (r *reach) firstContact(server string, since mono.Time) mono.Time {
	if i, _ := slices.BinarySearch(r.contacts[server], since); i < len(r.contacts[server]) {
		return r.contacts[server][i]
	}
	return never
}

// repairDue is repairTime after the sender reached the server that took over. A failed round trip starts that
// time again at the next contact; it stands still during slow round trips, and stalls. All else must have stopped.
func (r *reach) repairDue(server string, since mono.Time, stalls []span) mono.Time {
	pauses := slices.SortedFunc(slices.Values(slices.Concat(r.delays, stalls)), func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for {
		reached := r.firstContact(server, since)
		if reached == never {
			return never
		}
		due, counted := reached.Add(repairTime), reached
		for _, p := range pauses {
			if p.from < due && p.to > counted {
				due, counted = due+p.to-max(p.from, counted), p.to
			}
		}
		since = reached
		for _, f := range r.failures {
			if f.from < due {
				since = max(since, f.to)
			}
		}
		if since == reached {
			return due
		}
	}
}

// watchStalls notes when the whole process stood still.
func (c *checker) watchStalls(ctx context.Context) {
	const tick = 5 * time.Millisecond
	for from := mono.Now(); tasks.Sleep(ctx, tick); {
		now := mono.Now()
		if now.Sub(from) > heldUp {
			c.mu.Lock()
			c.stalls = append(c.stalls, span{from, now})
			c.mu.Unlock()
		}
		from = now
	}
}
