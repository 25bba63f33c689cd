package remote

import (
	"context"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
)

// Lease is Read, but also makes missing tokens, and takes the lease of each record that has nothing new to offer.
// A lease that comes too late, or without its tokens, is freed, or other instances would wait for nothing.
func (s *Store) Lease(ctx context.Context, patience, life time.Duration, queries []*Query) {
	var ops []link.Op
	tokens := tokenOps{}
	refs := make([]Ref, len(queries)) // the queries are the caller's again by the time that a late reply comes
	for i, q := range queries {
		mode := ""
		if q.Discard {
			mode = "discard"
		} else if q.HeedsBackoff {
			mode = "backoff"
		}
		refs[i] = Ref{Key: q.Key, Schema: q.Schema}
		ops = append(ops, link.Op{Verb: leaseScript, Key: q.Key, Args: []string{q.Schema, q.Rejected, mode, random(), millis(life)}})
		tokens.need(q.Tokens, life)
	}
	ops, at := tokens.appendTo(ops, "ensure")
	replies := make([]link.Reply, len(ops))
	s.link.DoOrLate(ctx, link.Lease, patience, ops, replies, func(late []link.Reply) { s.free(refs, late) })

	var useless []Ref
	var theirs []link.Reply
	for i, q := range queries {
		q.setLease(replies[i])
		for _, token := range q.Tokens {
			q.addToken(&replies[at[token]])
		}
		if q.requireTokens(); q.Granted && q.Err != nil {
			useless, theirs = append(useless, refs[i]), append(theirs, replies[i])
		}
	}
	if len(useless) > 0 {
		s.link.Go(func() { s.free(useless, theirs) })
	}
}

func (q *Query) setLease(reply link.Reply) {
	granted := strings.HasPrefix(reply.Text, "G")
	if reply.Text != "" {
		reply.Text = reply.Text[1:]
	}
	q.setRecord(&reply)
	q.Granted = granted
}

// free gives back the leases that replies granted.
func (s *Store) free(refs []Ref, replies []link.Reply) {
	var fills []*Fill
	for i, ref := range refs {
		q := &Query{Ref: ref}
		if q.setLease(replies[i]); q.Granted {
			fills = append(fills, &Fill{Query: q, Failed: true})
		}
	}
	if len(fills) > 0 {
		s.Fill(fills)
	}
}
