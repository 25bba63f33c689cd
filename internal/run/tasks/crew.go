package tasks

import (
	"context"
	"sync/atomic"
)

// Crew runs a Group's short jobs on goroutines that it keeps. A new goroutine has to grow its stack, which for a trip
// through go-redis costs as much as the trip.
type Crew struct {
	group *Group
	jobs  chan func()
	spare atomic.Int32 // how many more may wait for a job
}

// NewCrew keeps at most so many goroutines idle, until g stops.
func NewCrew(g *Group, idle int32) *Crew {
	c := &Crew{group: g, jobs: make(chan func())}
	c.spare.Store(idle)
	return c
}

// Go is Group.Go. It never waits for a goroutine to be free.
func (c *Crew) Go(job func()) bool {
	select {
	case c.jobs <- job:
		return true
	default:
	}
	return c.group.Go(func(ctx context.Context) {
		for next := job; next != nil; next = c.next(ctx) {
			next()
		}
	})
}

func (c *Crew) next(ctx context.Context) func() {
	defer c.spare.Add(1)
	if c.spare.Add(-1) < 0 {
		return nil
	}
	select {
	case job := <-c.jobs:
		return job
	case <-ctx.Done():
		return nil
	}
}
