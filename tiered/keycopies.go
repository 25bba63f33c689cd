package tiered

import (
	"cmp"
	"errors"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/keycopy"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// keyCopies answers the reads of hot keys from their key copies, in a cache that has Copies.
type keyCopies[K comparable, V any] struct {
	reader *reader[K, V]
	picker keycopy.Picker
	filler keycopy.Filler
}

func newKeyCopies[K comparable, V any](rd *reader[K, V]) *keyCopies[K, V] {
	s := rd.service
	return &keyCopies[K, V]{reader: rd, picker: keycopy.Picker{Shards: s.link}, filler: keycopy.Filler{
		Store: s.store, Tasks: rd.tasks, Versioned: rd.opts.Version != nil, Life: s.opts.MaxStaleness, Patience: s.link.Timeout(link.Write),
	}}
}

// fetch is a window's Fetch. Reads that no copy answers go on to their records, and copies that were empty are filled.
func (kc *keyCopies[K, V]) fetch(q *request[K, V], window []*read[K, V]) {
	rd, began := kc.reader, mono.Now()
	copies, until := rd.service.census.ToRead(&rd.keys.Cache, began)
	trying, queries := kc.pick(q, window, copies, began)
	if len(trying) > 0 {
		kc.ask(q, queries)
	}
	empty := 0
	for i, r := range trying {
		if query := queries[i]; query.Err == nil && kc.serve(q, r, query) {
			trying[empty], queries[empty] = r, query
			empty++
		}
	}
	if nextStep(window) == reads.Fetch {
		rd.ask(q, window, reads.Fetch)
	}
	var wants []keycopy.Want
	for i, r := range trying[:empty] {
		if r.state.Step == reads.ServeFresh {
			wants = append(wants, keycopy.Want{Copy: queries[i].Ref, Record: r.query.Ref, Rejected: queries[i].Value.ID})
		}
	}
	if len(wants) > 0 {
		kc.filler.Start(wants, until)
	}
}

// pick gives a ticket and a query to each read that may try a copy. A key that is not hot would seldom find one.
func (kc *keyCopies[K, V]) pick(q *request[K, V], window []*read[K, V], copies int, now mono.Time) (trying []*read[K, V], queries []*remote.Query) {
	rd := kc.reader
	if copies == 0 || q.warm || q.silent || q.WaitUntil != 0 || q.ctx.Err() != nil || rd.mode.current() == ModeBypass {
		return nil, nil
	}
	ticket := rd.tier.Ticket(now)
	for _, r := range window {
		if !r.admitted || q.tx != nil && q.tx.covers(r.query.Key, r.namespaces) {
			continue
		}
		if ref, ok := kc.picker.Pick(r.query.Key, r.namespaces, copies, now); ok && !rd.service.writes.CoversCopy(r.query.Key, ref.Key, r.namespaces) {
			r.ticket, ref.Schema = ticket, rd.schema
			trying, queries = append(trying, r), append(queries, &remote.Query{Ref: ref})
		}
	}
	return trying, queries
}

// ask leaves half of the call's patience for the records. It never asks a replica.
func (kc *keyCopies[K, V]) ask(q *request[K, V], queries []*remote.Query) {
	rd, began := kc.reader, mono.Now()
	ctx, end := rd.service.hooks.start(q.ctx, Operation{OperationRead, rd.keys.Name, len(queries)})
	rd.service.store.Read(ctx, rd.records.redisPatience(q)/2, queries)
	var failure error
	for _, query := range queries {
		failure = cmp.Or(failure, query.Err)
	}
	if end(failure); failure != nil && q.ctx.Err() == nil {
		rd.counts.redisErrors.Add(1)
		rd.log.Warn("a read went without its key copy", rd.keys.Subject(), failure)
	}
	q.silent = !rd.service.link.Sharded() && errors.Is(failure, link.ErrTimeout)
	q.spent += mono.Since(began)
}

// serve ends a read with a copy's value if it can, and otherwise leaves it as it was. It reports whether the copy is empty.
func (kc *keyCopies[K, V]) serve(q *request[K, V], r *read[K, V], query *remote.Query) (empty bool) {
	e := reads.Event{Kind: reads.Answered, Now: mono.Now(), Record: query.View}
	held := &e.Record.Value
	if !e.Record.Valid(e.Now) || e.Now >= held.Expires {
		return !e.Record.Leased(e.Now)
	}
	if q.Accepts(held.Version, held.NotFound) {
		r.query.View, r.answer = query.View, answer{kind: reads.Answered, heard: true}
		if kc.reader.tell(q, r, &e); r.state.Step != reads.ServeFresh { // it cannot be decoded
			r.state, r.err = reads.State{}, nil
		}
	}
	return false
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
