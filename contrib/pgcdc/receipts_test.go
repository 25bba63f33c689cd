package pgcdc

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// A service's ACL covers only the keys that start as its records do.
func TestReceiptsSpellAServiceAsItsRecordsDo(t *testing.T) {
	server, rdb := runRedis(t)
	id := cacheID{service: "a%b:c{d}e#f g*é", name: "c"}
	rules := []*rule{{cache: id}}
	s, err := openSink(rdb, Options{Logger: slog.New(slog.DiscardHandler), RedisTimeout: time.Minute}, rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	if err := s.caches[id].Delete(t.Context(), tiered.KeyOf("1")); err != nil {
		t.Fatal(err)
	}
	if service, _, _ := strings.Cut(receiptPrefix(rules, "1.1", "slot"), ":"); !server.Exists(service + ":c:1") {
		t.Errorf("receipts start with %q, and Redis has %q", service, server.Keys())
	}
}

func TestAPanicInAHookIsAnErrorOfTheReceipts(t *testing.T) {
	_, err := within(t.Context(), time.Minute, func(context.Context) (int, error) { panic("a bug in the hook") })
	if err == nil || !strings.Contains(err.Error(), "a bug in the hook") {
		t.Errorf("got %v", err)
	}
}
