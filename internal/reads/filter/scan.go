package filter

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/local"
)

const resyncGap = time.Second

// Run scans until ctx ends.
func (f *Filter) Run(ctx context.Context) {
	for failures := 0; f.awaitSync(ctx); {
		began := mono.Now()
		next, err := f.scan(ctx)
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			f.opts.Log.Warn("ListKeys failed; it will run again", f.opts.Subject, err)
			failures++
		}
		pause := pauseAfter(mono.Since(began), failures)
		if !tasks.Sleep(ctx, min(pause, f.opts.Every)) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(mono.Until(next)):
		case <-f.rescan:
			// Every instance is asked at the same moment.
			tasks.Sleep(ctx, rand.N(pause))
		}
	}
}

// awaitSync reports false once ctx has ended. Sync fails on a server that is unfit, which an administrator can mend.
func (f *Filter) awaitSync(ctx context.Context) bool {
	for f.opts.Sync(ctx) != nil {
		if !tasks.Sleep(ctx, resyncGap) {
			return false
		}
	}
	return ctx.Err() == nil
}

// scan replaces the Bloom filter, and returns when to do so again.
func (f *Filter) scan(ctx context.Context) (next mono.Time, err error) {
	ticket, past := f.beginScan()
	marks, err := f.opts.List(ctx, f.opts.needsPrimary(past))
	room := len(marks)/4 + 1024
	built := bloom.NewWithEstimates(uint(len(marks)+room), falsePositives)
	for _, m := range marks {
		built.Add(markBytes(m))
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.scanning = false; err != nil {
		return 0, err
	}
	// The scan may have missed any row that was written lately, or while it ran.
	for _, m := range slices.Concat(f.older, f.recent) {
		if !built.TestAndAdd(markBytes(m)) {
			room--
		}
	}
	if room <= 0 {
		f.opts.Log.Log(slog.LevelWarn, "far more keys are written than ListKeys yields, so its filter stops fewer reads", f.opts.Subject)
	}
	past.heardSince = max(past.heardSince, f.heardSince)
	f.bloom, f.ticket, f.room, f.expires = built, ticket, room, f.opts.expiry(past)
	return f.opts.nextScan(past, rand.Float64()), nil
}

func (f *Filter) beginScan() (local.Ticket, history) {
	tier := f.opts.Tier
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scanning = true
	select {
	case <-f.rescan:
	default:
	}
	now := mono.Now()
	ticket := tier.Ticket(now)
	past := history{began: now, heardSince: max(f.heardSince, tier.LastDrop(keys.Everything))}
	if past.bumpedAt = tier.LastDrop(f.opts.Cache); f.opts.Grouped {
		past.bumpedAt = tier.LastGroupDrop()
	}
	return ticket, past
}
