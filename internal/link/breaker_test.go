package link

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestErrandOutOfTimeLeavesTheVerdictToTheWatch(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"}) // never dialed
	defer func() { _ = rdb.Close() }()
	l, err := New(rdb, Options{Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	over, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	s, waiting := l.single, new(batch)

	s.watch.batches[waiting] = struct{}{}
	if s.report(s.newErrand(over, Beat), over.Err()); s.failures.Load() != 0 {
		t.Error("it counted while the watch was timing a read")
	}
	delete(s.watch.batches, waiting)
	if s.report(s.newErrand(over, Beat), over.Err()); s.failures.Load() != 1 {
		t.Error("it did not count with nobody else to judge")
	}
}
