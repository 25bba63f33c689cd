package tiered

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/remote"
)

// Two reads share a record's reply. One gets no answer for a token, and falls back on the value that it saw before.
func TestEarlierValueStaysOutOfASharedDecoding(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer func() { _ = rdb.Close() }()
	client, err := New(rdb, Options{Service: "shop", RedisTimeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	c, err := NewCache(client, CacheOptions[int, string]{Name: "word"})
	if err != nil {
		t.Fatal(err)
	}
	if err := c.Set(t.Context(), 1, "new"); err != nil {
		t.Fatal(err)
	}
	q, unlucky, other := &request[int, string]{ctx: t.Context()}, new(read[int, string]), new(read[int, string])
	c.reader.begin(q, 1)
	both := []*read[int, string]{unlucky, other}
	for _, r := range both {
		if err := c.beginRead(q, r, 1); err != nil {
			t.Fatal(err)
		}
	}
	c.reader.records.ask(q, both, reads.Fetch)

	unlucky.answer.kind, unlucky.state = reads.Unanswered, reads.State{Step: reads.ServeExpired, Value: remote.Value{Bytes: `"old"`}}
	c.reader.serve(q, unlucky)
	var e reads.Event
	other.answer.describe(&other.query, &e)
	c.reader.tell(q, other, &e)
	if unlucky.entry.Value != "old" || other.entry.Value != "new" {
		t.Errorf("got %q and %q, want old and new", unlucky.entry.Value, other.entry.Value)
	}
}
