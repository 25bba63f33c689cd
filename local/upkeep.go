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
	// sweepBuckets hold about 100,000 copies. A larger tier takes several sweeps.
	sweepBuckets = 1 << 15
	// batch is how many copies or buckets a long job handles before it lets others have Tier.mu.
	batch = 512
)

// upkeep runs until the tier is closed.
func (t *Tier) upkeep(closing context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-closing.Done():
			return
		case <-ticker.C:
			t.Sweep(mono.Now())
		case <-t.misfit:
			t.replaceStore()
		}
	}
}

// Sweep releases the copies that have expired or been dropped, which ristretto would keep for their past. The tier calls it
// each second; so does a simulation, by its own clock.
func (t *Tier) Sweep(now mono.Time) {
	for left := min(len(t.table.Load().buckets), sweepBuckets); left > 0; left -= batch {
		t.mu.Lock()
		for range min(left, batch) {
			t.sweepBucket(now)
		}
		t.unlock()
	}
	t.mu.Lock()
	if t.store != nil {
		t.findRoom() // shared bases come and go
		t.settleEvictions(now)
	}
	resized := t.resize()
	t.unlock()
	t.fill(resized)
}

// sweepBucket needs t.mu.
func (t *Tier) sweepBucket(now mono.Time) {
	buckets := t.table.Load().buckets
	t.hand = (t.hand + 1) % len(buckets)
	for way := range ways {
		if c := buckets[t.hand].copies[way].Load(); c != nil {
			t.releaseIfEnded(c, now)
		}
	}
}

func (t *Tier) askForStore() {
	select {
	case t.misfit <- struct{}{}:
	default:
	}
}

// replaceStore moves the copies to a ristretto of the right size, since one cannot be resized. They are served meanwhile.
// Ristretto's counts and the ghosts are lost.
func (t *Tier) replaceStore() {
	t.mu.Lock()
	if !t.storeMisfits() {
		t.mu.Unlock()
		return
	}
	old := t.store
	t.setStore(t.copies)
	t.store.load, t.moving = old.load, true
	t.unlock()

	for some := range slices.Chunk(old.close(), batch) {
		t.mu.Lock()
		for _, c := range some {
			if c.place() == inStore { // not released meanwhile
				t.move(c, inStore)
			}
		}
		t.unlock()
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
