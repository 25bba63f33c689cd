package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
)

// Count is one life of a counter: it starts, adds, and shuts down.
type Count struct {
	Counter string
	Adds    map[int]int64 // by ID; it names every key that the counter may hold
	// Unheard makes each Save fail after its commit, so that the counts stay in Redis.
	Unheard bool
}

// Counted is what that life saw.
type Counted struct {
	Pending map[int]int64 // after its adds
	Batches []counter.Batch[int]
}

type counterKey struct {
	ID     int
	Region string
	Live   bool
	Digest [2]byte
}

// Count runs a counter, whose name says which type of key it has.
func (p *Peer) Count(c Count, result *Counted) error {
	switch c.Counter {
	case "int":
		return count(p.counters, c, result, func(id int) int64 { return -int64(id) })
	case "string":
		return count(p.counters, c, result, awkwardKey)
	case "struct":
		return count(p.counters, c, result, func(id int) counterKey { return counterKey{id, awkward, true, [2]byte{0xab, 1}} })
	case "text":
		return count(p.counters, c, result, newAddr)
	}
	return errors.New("no such counter: " + c.Counter)
}

func count[K comparable](rdb redis.UniversalClient, c Count, result *Counted, key func(id int) K) error {
	ids := map[K]int{}
	for id := range c.Adds {
		ids[key(id)] = id
	}
	save := func(_ context.Context, batch counter.Batch[K]) error {
		deltas := map[int]int64{}
		for k, delta := range batch.Deltas {
			deltas[ids[k]] += delta // a key that was misread counts for ID 0
		}
		result.Batches = append(result.Batches, counter.Batch[int]{ID: batch.ID, Deltas: deltas})
		if c.Unheard {
			return errors.New("the database's reply was lost")
		}
		return nil
	}
	// Only Shutdown saves.
	counts, err := counter.New(rdb, counter.Options[K]{
		Service: service, Name: c.Counter, Save: save, SaveEvery: time.Hour, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for id, n := range c.Adds {
		err = errors.Join(err, counts.Add(key(id), n))
	}
	err = errors.Join(err, counts.Sync(ctx))
	result.Pending = map[int]int64{}
	for id := range c.Adds {
		pending, bad := counts.Pending(ctx, key(id))
		result.Pending[id], err = pending, errors.Join(err, bad)
	}
	return errors.Join(err, counts.Shutdown(ctx))
}
