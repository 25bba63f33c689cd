package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// fault breaks something, and returns when it has mended it.
type fault struct {
	name   string
	inject func(context.Context, *rand.Rand) error
}

// lane injects its faults into one target, one at a time. Lanes run side by side.
type lane struct {
	target string
	rest   time.Duration // between faults, on average
	faults []fault
}

// only takes out the faults of other names, unless name is empty.
func (l lane) only(name string) lane {
	l.faults = slices.DeleteFunc(l.faults, func(f fault) bool { return name != "" && f.name != name })
	return l
}

// run deals the faults like cards, so that a short round meets as many kinds as it can.
func (l lane) run(ctx, injecting context.Context, rng *rand.Rand, c *checker) error {
	for {
		for _, i := range rng.Perm(len(l.faults)) {
			if !tasks.Sleep(injecting, between(rng, l.rest/2, l.rest*3/2)) {
				return ctx.Err()
			}
			f, from := l.faults[i], mono.Now()
			if err := f.inject(ctx, rng); err != nil {
				return fmt.Errorf("inject %q into %s: %w", f.name, l.target, err)
			}
			c.injected(f.name, "("+l.target+")", from)
		}
	}
}

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)))
}

// linger lets a fault last, sometimes for less than MaxStaleness and mostly for more.
func linger(ctx context.Context, rng *rand.Rand) {
	tasks.Sleep(ctx, between(rng, maxStaleness/4, 4*maxStaleness))
}

// lasting is a fault that begin starts, and its result ends.
func lasting(name string, begin func(*rand.Rand) (end func())) fault {
	return fault{name, func(ctx context.Context, rng *rand.Rand) error {
		defer begin(rng)()
		linger(ctx, rng)
		return nil
	}}
}

func (s *sender) lane(addrs []string) lane {
	p := s.proxy
	// scope is every server, or one.
	scope := func(rng *rand.Rand) []string {
		if i := rng.IntN(2 * len(addrs)); i < len(addrs) {
			return addrs[i : i+1]
		}
		return nil
	}
	script := func(rng *rand.Rand) func(testbed.Command) bool {
		names := []string{"mget", "lease", "fill", "write", "token", "publish", "getex", "register", "acknowledge", "release"}
		return testbed.Is(names[rng.IntN(len(names))])
	}
	l := lane{instanceName(s.id), time.Second, []fault{
		lasting("delay", func(rng *rand.Rand) func() { return p.Delay(between(rng, 0, redisTimeout*3/2), scope(rng)...) }),
		lasting("blackhole", func(rng *rand.Rand) func() { return p.Blackhole(scope(rng)...) }),
		lasting("refused connections", func(rng *rand.Rand) func() { return p.Refuse(scope(rng)...) }),
		lasting("cut connections", func(rng *rand.Rand) func() { p.Cut(scope(rng)...); return func() { p.Cut() } }),
		lasting("late requests", func(rng *rand.Rand) func() { return p.HoldRequests(script(rng)).Release }),
		lasting("late replies", func(rng *rand.Rand) func() { return p.HoldReplies(script(rng)).Release }),
		lasting("closed idle connections", func(*rand.Rand) func() { p.CloseIdle(); return p.CloseIdle }),
		lasting("slow dials", func(rng *rand.Rand) func() {
			defer p.CloseIdle() // or nobody would dial
			return p.SlowDials(between(rng, 0, 2*maxStaleness), scope(rng)...)
		}),
		{brokenInFlight, s.breakInFlight},
	}}
	if s.id == noInstance {
		l.rest *= 4 // every worker waits for this one sender
	}
	return l
}

const (
	brokenInFlight = "connections broken with bytes on their way"
	lateMessages   = "late messages"
)

// breakInFlight breaks the connections a few times, each as a script is sent. Those scripts reach Redis afterwards.
func (s *sender) breakInFlight(ctx context.Context, rng *rand.Rand) error {
	const breaks = 6
	writesSession := func(c testbed.Command) bool {
		return c.Script() == "write" && slices.ContainsFunc(c, func(word string) bool { return strings.HasPrefix(word, service+":session") })
	}
	anyScript := func(c testbed.Command) bool { return c.Script() != "" }
	match := []func(testbed.Command) bool{writesSession, writesSession, testbed.Is("token"), anyScript}[rng.IntN(4)]
	var arriving sync.WaitGroup
	defer arriving.Wait()
	for range breaks {
		inFlight, lateBy := s.proxy.BreakInFlight(match), between(rng, maxStaleness/4, 2*maxStaleness)
		arriving.Go(func() {
			tasks.Sleep(ctx, lateBy)
			inFlight.Release()
		})
		tasks.Sleep(ctx, between(rng, 0, maxStaleness/4))
	}
	return nil
}

func (in *instance) lane(addrs []string) lane {
	p, l := in.proxy, in.sender.lane(addrs)
	l.faults = slices.Concat(l.faults, in.replicas.faults(), []fault{
		lasting("cut subscription", func(*rand.Rand) func() { p.CutSubscriptions(); return p.CutSubscriptions }),
		lasting("deaf subscription", func(*rand.Rand) func() { return p.Deafen() }),
		lasting(lateMessages, func(*rand.Rand) func() { return p.HoldMessages().Release }),
		lasting("mode switch", in.switchMode),
	})
	return l
}

func (in *instance) switchMode(rng *rand.Rand) (back func()) {
	mode, from := []tiered.Mode{tiered.ModeNoLocal, tiered.ModeBypass}[rng.IntN(2)], mono.Now()
	in.client.SetMode(mode)
	return func() {
		in.client.SetMode(tiered.ModeNormal)
		if mode == tiered.ModeBypass {
			in.checker.allow(window{limit: FenceUnreachable, from: from, to: mono.Now(), instance: in.id})
		}
	}
}

func (o *origin) lane() lane {
	ailing := func(name string, change func(*health)) fault {
		h := healthy
		change(&h)
		return lasting(name, func(*rand.Rand) func() {
			o.health.Store(&h)
			return func() { o.health.Store(&healthy) }
		})
	}
	return lane{"the origin", time.Second, []fault{
		ailing("slow loaders", func(h *health) { h.slow, h.slowBy = 0.05, 3*maxWait }),
		ailing("failing loaders", func(h *health) { h.failing, h.panicky = 0.3, 0.01 }),
		ailing("stuck loaders", func(h *health) { h.wedged = 0.005 }),
		ailing("lagging replica", func(h *health) { h.lag = worstLag }),
	}}
}
