package main

import (
	"maps"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

// These tests are of what has no other copy: values that were Set in a cache with no loader, and unsaved counts.

var sessionCaches = []string{
	"session", "session-tenant", "session-version", "session-schema", "session-struct",
	"session-fastjson", "session-msgpack", "session-zstd", "session-bytes", "session-protobuf",
}

func (p pair) sessions(t *testing.T) {
	t.Run("outlive their writer", p.outliveTheirWriter)
	for _, cache := range []string{"session", "session-tenant", "session-version"} {
		for _, w := range allWrites(cache) {
			t.Run(cache+"/"+w.name(), func(t *testing.T) { p.endsSession(t, cache, w) })
		}
	}
	t.Run("the higher version stays", p.higherVersionStays)
}

// outliveTheirWriter is an upgrade with no overlap: one build stores and shuts down, and then the other starts.
func (p pair) outliveTheirWriter(t *testing.T) {
	before := p.start(t, p.writer)
	var keys []Key
	for _, cache := range sessionCaches {
		key := p.newKey(cache)
		before.write(t, Write{Key: key, Op: "Set", Row: oldRow})
		keys = append(keys, key)
	}
	check(t, before.stop())
	after := p.start(t, p.reader)
	for _, key := range keys {
		after.want(t, key, oldRow, tiered.SourceRedis)
	}
}

// set has one peer store a row, and both find it in Redis and keep a local copy.
func (p pair) set(t *testing.T, by *process, key Key, row Row) {
	t.Helper()
	by.write(t, Write{Key: key, Op: "Set", Row: row})
	for _, reader := range []*process{p.a, p.b} {
		reader.settle(t)
		reader.want(t, key, row, tiered.SourceRedis)
		reader.want(t, key, row, tiered.SourceLocal)
	}
}

// endsSession shows that a's write ends what b has Set, spares what it does not cover, and lets b Set the key again.
func (p pair) endsSession(t *testing.T, cache string, w write) {
	key := p.newKey(cache)
	spared := p.sparedBy(w, key, "session-schema")
	for _, k := range append(spared, key) {
		p.set(t, p.b, k, oldRow)
	}
	p.apply(t, key, w)
	left := noRow
	if w.op == "Set" {
		left = newRow
	}
	for _, reader := range []*process{p.a, p.b} {
		if got := reader.read(t, key, noRow); got.Row != left {
			t.Fatalf("after the write: got %+v, want %+v", got, left)
		}
	}
	for _, k := range spared {
		p.b.want(t, k, oldRow, tiered.SourceLocal)
	}
	p.set(t, p.b, key, Row{"again", 1, newRow.Version + 1})
}

func (p pair) higherVersionStays(t *testing.T) {
	key := p.newKey("session-version")
	p.set(t, p.a, key, newRow)
	p.b.write(t, Write{Key: key, Op: "Set", Row: oldRow})
	for _, reader := range []*process{p.a, p.b} {
		reader.settle(t)
		if got := reader.read(t, key, noRow); got.Row != newRow {
			t.Fatalf("got %+v, want %+v", got, newRow)
		}
	}
}

// counts shows that b saves, exactly once, what a left in Redis: a sealed batch that the database has already taken,
// and sums that are in no batch yet.
func (p pair) counts(t *testing.T, name string) {
	adds := map[int]int64{1: 1<<53 + 1, 2: -3}
	added, saved, taken := map[int]int64{}, map[int]int64{}, map[string]bool{}
	for _, by := range []*process{p.a, p.a, p.b} {
		var got Counted
		finish(t, by.rpc.Go("Peer.Count", Count{Counter: name, Adds: adds, Unheard: by == p.a}, &got, nil))
		for id, n := range adds {
			added[id] += n
		}
		if !maps.Equal(got.Pending, added) || len(got.Batches) == 0 {
			t.Fatalf("got %+v, want %v pending, and a batch", got, added)
		}
		for _, batch := range got.Batches {
			if taken[batch.ID] {
				continue
			}
			taken[batch.ID] = true
			for id, delta := range batch.Deltas {
				saved[id] += delta
			}
		}
	}
	if !maps.Equal(saved, added) {
		t.Fatalf("the database has %v, want %v", saved, added)
	}
}
