package remote

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var errContended = errors.New("the record kept changing")

// Pin follows Read, for a reader that will build a value from what it got. It gives each record a generation and its tokens,
// where they lack, for life at least. Each view then shows its value and the states that stood with it.
//
// A query that cannot be pinned keeps its answer, and shows no generation.
func (s *Store) Pin(ctx context.Context, patience, life time.Duration, queries []*Query) {
	now := mono.Now()
	var lacking []*Query
	for _, q := range queries {
		if q.Err == nil && q.generation.at(now).until == 0 {
			q.generation, lacking = note{}, append(lacking, q)
		}
	}
	s.keepGenerations(ctx, now.Add(patience), now.Add(life), lacking)
	s.ensureTokens(ctx, link.Lease, now.Add(patience), life, queries)
}

// keepGenerations sees that each query's record has a generation which lasts until a given time. It returns why not, for
// those where that failed.
func (s *Store) keepGenerations(ctx context.Context, giveUp, until mono.Time, queries []*Query) (failures map[*Query]error) {
	failures = map[*Query]error{}
	for try := 0; len(queries) > 0 && try < maxSwaps; try++ {
		now := mono.Now()
		swaps, ops, replies := make([]swap, len(queries)), make([]link.Op, len(queries)), make([]link.Reply, len(queries))
		for i, q := range queries {
			swaps[i] = q.withGeneration(now, until)
			ops[i] = swaps[i].op(pinScript, q.Key, &q.View, now)
		}
		s.link.Do(ctx, link.Lease, mono.Until(giveUp), ops, replies)
		var again []*Query
		for i, q := range queries {
			reply := &replies[i]
			switch made := swapped(reply); {
			case made:
				q.replaceRecord(swaps[i].left(&ops[i], reply.Text, q.text))
			case reply.Err != nil:
				failures[q] = reply.Err
			default:
				q.replaceRecord(reply.Text)
				if q.generation.until < until {
					again = append(again, q)
				}
			}
		}
		queries = again
	}
	for _, q := range queries {
		failures[q] = errContended
	}
	return failures
}

// withGeneration changes nothing else. It asks for half as long again, so that the next dependents need no swap.
func (v *View) withGeneration(now, until mono.Time) swap {
	// Even the times that have run out stay: they tell a late write that a later one has come.
	next := swap{Record: v.Record}
	next.Value, next.intents, next.generation = Value{}, v.intents.at(now), v.generation.at(now)
	if next.generation.text == "" {
		next.generation.text, next.begets = random(), true
	}
	next.generation.until = until.Add(until.Sub(now)/2 + spareLife)
	s := scanner{text: v.text, clock: v.clock}
	s.begin(new(Record))
	if !s.bad {
		next.kept = span{from: s.at, to: toTheEnd}
	}
	return next
}

// left is the record that withGeneration's swap has made of an old one. at is the text of its reply.
func (sw *swap) left(op *link.Op, at, old string) string {
	record := op.Args[1]
	if sw.begets {
		record += at
	}
	if sw.kept.to == toTheEnd {
		record += old[sw.kept.from:]
	}
	return record
}

// replaceRecord keeps what q knows of its tokens, and its clock.
func (q *Query) replaceRecord(text string) {
	q.Record, q.text, q.Memo = Record{}, text, nil
	q.parse(text, q.Schema, q.SetSchema, q.clock)
	q.Absent = q.isEmpty()
}

// isEmpty reports whether there is no record, or one that is there only for its generation.
func (v *View) isEmpty() bool {
	return v.text == "" || v.generation.text != "" && v.intents.until == 0 && strings.HasPrefix(v.text, untouched) &&
		strings.HasSuffix(v.text, v.generation.text)
}

// GenerationBorn is about when the record's generation was made, or zero.
func (v *View) GenerationBorn() mono.Time {
	if v.generation.text == "" {
		return 0
	}
	return madeAt(v.generation.text, v.clock)
}
