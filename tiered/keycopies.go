package tiered

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/keycopy"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// keyCopies is the first source of the Fetch step, for the hot keys of a cache that has Copies.
type keyCopies[K comparable, V any] struct {
	*parts[K, V]
	records *records[K, V]
	picker  keycopy.Picker
	filler  keycopy.Filler
}

func newKeyCopies[K comparable, V any](rd *reader[K, V]) *keyCopies[K, V] {
	s := rd.service
	return &keyCopies[K, V]{parts: rd.parts, records: rd.records, picker: keycopy.Picker{Shards: s.link}, filler: keycopy.Filler{
		Store: s.store, Tasks: rd.tasks, Versioned: rd.opts.Version != nil, Life: s.opts.MaxStaleness, Patience: s.link.Timeout(link.Write),
	}}
}

// copiesFound is what the key copies of a window held.
type copiesFound[K comparable, V any] struct {
	at    mono.Time
	hits  []*read[K, V] // each has its answer
	empty []emptyCopy[K, V]
	until mono.Time // when the description that names these copies expires
}

type emptyCopy[K comparable, V any] struct {
	read *read[K, V]
	copy *remote.Query
}

// ask tries one copy for each read that may have one.
func (kc *keyCopies[K, V]) ask(q *request[K, V], window []*read[K, V]) (found copiesFound[K, V]) {
	began := mono.Now()
	copies, until := kc.service.census.ToRead(&kc.keys.Cache, began)
	trying, queries := kc.pick(q, window, copies, began)
	if len(trying) == 0 {
		return found
	}
	kc.send(q, trying, queries)
	found.at, found.until = mono.Now(), until
	for i, r := range trying {
		switch query := queries[i]; {
		case q.Hit(&query.View, found.at):
			r.query.View, r.answer = query.View, answer{kind: reads.Copied, heard: true}
			found.hits = append(found.hits, r)
		case query.Err == nil && !q.Fresh(&query.View, found.at) && !query.Leased(found.at):
			found.empty = append(found.empty, emptyCopy[K, V]{r, query})
		}
	}
	return found
}

// refill follows the Fetch step. It fills the empty copies of the records that had a hit.
func (kc *keyCopies[K, V]) refill(found *copiesFound[K, V]) {
	var wants []keycopy.Want
	for _, e := range found.empty {
		if e.read.state.Step == reads.ServeFresh {
			wants = append(wants, keycopy.Want{Copy: e.copy.Ref, Record: e.read.query.Ref, Rejected: e.copy.Value.ID})
		}
	}
	if len(wants) > 0 {
		kc.filler.Start(wants, found.until)
	}
}

// pick gives a ticket and a query to each read that may try a copy. A key that is not hot would seldom find one.
func (kc *keyCopies[K, V]) pick(q *request[K, V], window []*read[K, V], copies int, now mono.Time) (trying []*read[K, V], queries []*remote.Query) {
	if copies == 0 || q.warm || q.silent || q.WaitUntil != 0 || q.ctx.Err() != nil || kc.mode.current() == ModeBypass {
		return nil, nil
	}
	ticket := kc.tier.Ticket(now)
	for _, r := range window {
		if !r.state.Hot && kc.opts.Admit != AdmitAll || q.tx != nil && q.tx.covers(r.query.Key, r.namespaces) {
			continue
		}
		if ref, ok := kc.picker.Pick(r.query.Key, r.namespaces, copies, now); ok && !kc.service.writes.CoversCopy(r.query.Key, ref.Key, r.namespaces) {
			kc.schema.want(&ref)
			r.ticket = ticket
			trying, queries = append(trying, r), append(queries, &remote.Query{Ref: ref})
		}
	}
	return trying, queries
}

// send leaves half of the call's patience for the records. It never asks a replica.
func (kc *keyCopies[K, V]) send(q *request[K, V], trying []*read[K, V], queries []*remote.Query) {
	began := mono.Now()
	ctx, end := kc.service.hooks.start(q.ctx, Operation{OperationRead, kc.keys.Name, len(queries)})
	patience := kc.records.redisPatience(q) / 2
	kc.service.store.Read(ctx, patience, queries)
	kc.verify(ctx, began, patience, q, trying, queries)
	var failure error
	for _, query := range queries {
		failure = cmp.Or(failure, query.Err)
	}
	if end(failure); failure != nil && q.ctx.Err() == nil {
		kc.counts.redisErrors.Add(1)
		kc.log.Warn("a read went without its key copy", kc.keys.Subject(), failure)
	}
	q.silent = !kc.service.link.Sharded() && errors.Is(failure, link.ErrTimeout)
	q.spent += mono.Since(began)
}

// verify checks the dependencies of the copies that have any, which are those of their records' values.
func (kc *keyCopies[K, V]) verify(ctx context.Context, began mono.Time, patience time.Duration, q *request[K, V], trying []*read[K, V], queries []*remote.Query) {
	var dependent []*read[K, V]
	var copies []*remote.Query
	for i, query := range queries {
		if query.Value.Dependencies != "" && q.Hit(&query.View, began) {
			dependent, copies = append(dependent, trying[i]), append(copies, query)
		}
	}
	if len(copies) > 0 {
		kc.records.verify(ctx, patience-mono.Since(began), q, dependent, copies)
	}
}

// copyDeferred reports whether the outbox has a write to any of a record's key copies.
func (s *service) copyDeferred(record string) bool {
	copies, _ := s.census.ToWrite(record, false, mono.Now())
	for i := 1; i <= copies; i++ {
		if s.writes.CoversCopy(record, keys.Copy(record, i, s.link.Sharded()), nil) {
			return true
		}
	}
	return false
}
