package remote

import (
	"cmp"
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/link"
)

// Lease is Read, but also makes missing tokens, and takes the lease of each record that has nothing new to offer.
// A lease that comes too late, or without its tokens, is freed, or other instances would wait for nothing.
func (s *Store) Lease(ctx context.Context, patience, life time.Duration, queries []*Query) {
	own := make([]Query, len(queries))
	for i, q := range queries {
		own[i] = *q
	}
	answered, gone := make(chan struct{}), make(chan struct{})
	s.link.Go(func() {
		s.lease(life, own)
		select {
		case answered <- struct{}{}:
			s.free(own, func(q *Query) bool { return q.Err != nil })
		case <-gone:
			s.free(own, func(*Query) bool { return true })
		}
	})
	select {
	case <-answered:
		for i, q := range queries {
			q.View = own[i].View
		}
		return
	case <-ctx.Done():
	case <-time.After(patience):
	}
	close(gone)
	for _, q := range queries {
		q.View = View{Err: cmp.Or(ctx.Err(), link.ErrTimeout)}
	}
}

func (s *Store) lease(life time.Duration, queries []Query) {
	var ops []link.Op
	tokens := tokenOps{}
	for i := range queries {
		q, mode := &queries[i], ""
		if q.Discard {
			mode = "discard"
		} else if q.Polite {
			mode = "polite"
		}
		ops = append(ops, link.Op{Verb: leaseScript, Key: q.Key, Args: []string{q.Schema, q.Rejected, mode, random(), millis(life)}})
		tokens.need(q.Tokens, life)
	}
	ops, at := tokens.appendTo(ops, "ensure")
	replies := make([]link.Reply, len(ops))
	s.link.Do(context.Background(), link.Lease, s.link.Timeout(link.Lease), ops, replies)
	for i := range queries {
		q := &queries[i]
		reply, granted := replies[i], false
		if reply.Text != "" {
			granted, reply.Text = reply.Text[0] == 'G', reply.Text[1:]
		}
		q.setRecord(&reply)
		for _, token := range q.Tokens {
			q.addToken(&replies[at[token]])
		}
		q.Granted = granted
		q.requireTokens()
	}
}

func (s *Store) free(queries []Query, unused func(*Query) bool) {
	var fills []*Fill
	for i := range queries {
		if q := &queries[i]; q.Granted && unused(q) {
			fills = append(fills, &Fill{Query: q, Failed: true})
		}
	}
	if len(fills) > 0 {
		s.Fill(fills)
	}
}
