package counter

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// Timing shortens or lengthens a counter's waits. A zero field keeps its default.
type Timing struct{ Send, Check, Sweep, Call, Lease, Save time.Duration }

// NewTimed is New with other waits.
func NewTimed[K comparable](rdb redis.UniversalClient, opts Options[K], t Timing) (*Counter[K], error) {
	pace := defaultTiming
	for to, d := range map[*time.Duration]time.Duration{
		&pace.send: t.Send, &pace.check: t.Check, &pace.sweep: t.Sweep, &pace.call: t.Call, &pace.lease: t.Lease, &pace.save: t.Save,
	} {
		if d != 0 {
			*to = d
		}
	}
	return start(rdb, opts, pace)
}

// Hurry starts a round of saves, unless the last one failed.
func (c *Counter[K]) Hurry() { c.saver.hurry() }

// Kill stops the instance where it is, with no last word to Redis.
func (c *Counter[K]) Kill() {
	if c.ending.CompareAndSwap(false, true) {
		c.stop()
		c.running.Wait()
		close(c.ended)
	}
	<-c.ended
}

// Known is the number of keys in memory.
func (c *Counter[K]) Known() int { return c.table.cells.Size() }

// Crowd has the next send give a key its extra lanes.
func (c *Counter[K]) Crowd(key K) {
	cell, _ := c.table.cells.Load(key)
	cell.collisions.Store(crowded)
}
