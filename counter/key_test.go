package counter_test

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func typed[K comparable](w *world, name string, save func(context.Context, counter.Batch[K]) error) *counter.Counter[K] {
	c, err := counter.New(w.admin, counter.Options[K]{Service: "shop", Name: name, Save: save, SaveEvery: never, Logger: slog.New(slog.DiscardHandler)})
	must(w, err)
	w.Cleanup(c.Kill)
	return c
}

// travel has one instance add keys, and another, which has never seen them, save them.
func travel[K comparable](w *world, keys ...K) {
	w.Helper()
	db, want := newDatabase[K](w.T), map[K]int64{}
	adder := typed(w, "keys", db.fail)
	for i, key := range keys {
		want[key] = int64(i + 1)
		must(w, adder.Add(key, int64(i+1)))
	}
	must(w, adder.Sync(patient(w)))
	must(w, typed(w, "keys", db.save).Shutdown(patient(w)))
	db.want(want)
}

type colour uint8

func (colour) MarshalText() ([]byte, error) { return []byte("unknown"), nil }

type oneWay struct{ n int }

func (o oneWay) MarshalText() ([]byte, error) { return []byte{byte(o.n)}, nil }

type hourly struct {
	time.Time
	tenant string
	_      int
	ids    [2]int8
	on     bool
}

func TestAnyInstanceReadsKeysBack(t *testing.T) {
	onEach(t, func(w *world) {
		travel(w, "", "#", "#batch", "@x", "+a", "=a", "a:b", "%3A", "%", "{tag}", "a b+c", "caf\xe9", "\x00\n|", "日本", strings.Repeat("x", 8<<10))
		travel[int64](w, 0, -1, 1<<63-1, -1<<63)
		travel[uint64](w, 0, 1<<64-1)
		travel(w, colour(1), colour(2))
		travel(w, [4]byte{0, 1, 254, 255})
		travel(w, struct{}{})
		travel(w, [2]string{"a:", "b"}, [2]string{"a", ":b"}, [2]string{})
		travel(w, netip.MustParseAddr("2001:db8::1"), netip.Addr{})
		hour := time.Now().UTC().Truncate(time.Hour)
		travel(w, struct{ time.Time }{hour})
		travel(w, hourly{Time: hour, tenant: "a", ids: [2]int8{-128, 127}, on: true}, hourly{Time: hour, tenant: "b"})
	})
}

func refuses[K comparable](w *world, want string) {
	w.Helper()
	_, err := counter.New(w.admin, counter.Options[K]{Service: "shop", Name: "n", Save: newDatabase[K](w.T).save})
	if err == nil || !strings.Contains(err.Error(), want) {
		w.Errorf("got %v, want %q in it", err, want)
	}
}

func TestKeysThatCannotComeBackAreRefused(t *testing.T) {
	w := newWorld(t, testbed.RunEmbedded(t))
	refuses[*string](w, "a *string cannot be read back")
	refuses[*time.Time](w, "a *time.Time cannot")
	refuses[oneWay](w, "needs UnmarshalText")
	refuses[error](w, "key type error")
	refuses[struct {
		id    int
		share [1]float64
	}](w, "a float64 cannot")

	if err := w.start().Add(strings.Repeat("x", 8<<10+1), 1); err == nil || !strings.Contains(err.Error(), "8193 bytes") {
		t.Errorf("a long key: %v", err)
	}
	times := typed(w, "times", newDatabase[time.Time](t).save)
	if err := times.Add(time.Now().In(time.FixedZone("", 90*60)), 1); err == nil || !strings.Contains(err.Error(), "UTC") {
		t.Errorf("a time in a zone: %v", err)
	}
	if err := times.Add(time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC), 1); err == nil || !strings.Contains(err.Error(), "cannot spell") {
		t.Errorf("a time with no text: %v", err)
	}
}

func TestABatchOfAnotherKeyTypeStays(t *testing.T) {
	w := newWorld(t, testbed.RunEmbedded(t))
	for _, key := range []string{"seven", "007"} {
		in := w.start()
		in.add("7", 1)
		in.send(key, 1)
		numbers := newDatabase[int](t)
		other := typed(w, w.name, numbers.save)
		must(t, other.Shutdown(patient(t)))
		if numbers.offered() != 0 || other.Stats().SaveErrors != 1 {
			t.Fatalf("with %q, %d batches were offered", key, numbers.offered())
		}
		in.shutdown()
	}
	w.db.want(totals{"7": 2, "seven": 1, "007": 1})
}

func TestAddOwnsItsKey(t *testing.T) {
	type nested struct{ names [1]struct{ name string } }
	w := newWorld(t, testbed.RunEmbedded(t))
	db := newDatabase[nested](t)
	plain, deep := w.start(onSyncOnly), typed(w, "deep", db.save)
	key := func(name string) (k nested) { k.names[0].name = name; return k }
	buffer := make([]byte, 3)
	for _, name := range []string{"ann", "bob", "ann"} {
		copy(buffer, name)
		lent := unsafe.String(&buffer[0], len(buffer))
		plain.add(lent, 1)
		must(t, deep.Add(key(lent), 1))
		copy(buffer, "???")
	}
	if plain.Known() != 2 || deep.Known() != 2 {
		t.Errorf("%d and %d keys are known", plain.Known(), deep.Known())
	}
	plain.shutdown()
	must(t, deep.Shutdown(patient(t)))
	w.db.want(totals{"ann": 2, "bob": 1})
	if got := db.totals(); !maps.Equal(got, map[nested]int64{key("ann"): 2, key("bob"): 1}) {
		t.Errorf("got %v", got)
	}
}
