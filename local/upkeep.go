package local

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	sweepEvery = time.Second
	// sweepCopies is about how many copies one sweep looks at. A larger tier takes several.
	sweepCopies = 1 << 17
	// batch is how many copies or buckets a long job handles before it lets others have Tier.mu.
	batch = 512
)

// upkeep runs until the tier is closed.
func (t *Tier) upkeep(closing context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for shard := 0; ; {
		select {
		case <-closing.Done():
			return
		case <-ticker.C:
			shard = t.sweep(shard, mono.Now())
		case <-t.misfit:
			t.replaceStore()
		}
	}
}

// sweep releases the copies that have ended, from this shard of the index on. It returns the shard to go on with.
func (t *Tier) sweep(shard int, now mono.Time) int {
	for left, budget := len(t.index), sweepCopies; left > 0 && budget > 0; left-- {
		ended, looked := t.index[shard].ended(now)
		t.inBatches(ended, t.release)
		shard, budget = (shard+1)%len(t.index), budget-looked
	}
	t.mu.Lock()
	t.releaseDepartures()
	resized := t.resize()
	t.mu.Unlock()
	t.fill(resized)
	return shard
}

func (t *Tier) inBatches(copies []*header, do func(*header)) {
	for some := range slices.Chunk(copies, batch) {
		t.mu.Lock()
		for _, c := range some {
			do(c)
		}
		t.mu.Unlock()
	}
}

func (t *Tier) askForStore() {
	select {
	case t.misfit <- struct{}{}:
	default:
	}
}

// replaceStore moves the copies to a ristretto of the right size, since one cannot be resized. They are served
// meanwhile. They keep their ranks; those of other keys are lost.
func (t *Tier) replaceStore() {
	t.mu.Lock()
	old := t.store
	if !t.storeMisfits() {
		t.mu.Unlock()
		return
	}
	t.releaseDepartures()
	t.setStore(old.era^eraMask, t.copies)
	t.moving = true
	t.mu.Unlock()
	old.close()
	for i := range t.index {
		shard := &t.index[i]
		shard.mu.Lock()
		copies := slices.Collect(shard.each)
		shard.mu.Unlock()
		t.inBatches(copies, func(c *header) {
			if c.place() == inStore && !t.store.knows(c) {
				rank, _ := t.ranks.update(c)
				t.offer(c, rank)
			}
		})
	}
	t.mu.Lock()
	t.moving = false
	t.mu.Unlock()
}

// resize needs t.mu. If the table no longer suits the number of copies, it returns a new one, which is already in use
// and is for the caller to fill.
func (t *Tier) resize() *table {
	old := t.table.Load()
	if old.suits(t.copies) {
		return nil
	}
	old.takeOver(math.MaxInt)
	resized := newTable(t.copies)
	resized.older.Store(old)
	t.table.Store(resized)
	return resized
}

func (t *Tier) fill(resized *table) {
	for more := resized != nil; more; {
		t.mu.Lock()
		more = resized.takeOver(batch)
		t.mu.Unlock()
	}
}
