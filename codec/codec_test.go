package codec_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"math/big"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type order struct {
	ID    int64
	Lines []struct{ SKU string }
	Notes map[string]string
	Total big.Int // its marshalers have pointer receivers
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func noise(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

// open returns a new instance's cache, whose origin holds value under every key.
func open[V any](t *testing.T, server testbed.Redis, c tiered.Codec, value V) *tiered.Cache[int, V] {
	client := must(tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}),
		tiered.Options{Service: "test", RedisTimeout: time.Minute, MaxStaleness: time.Hour, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { client.Close() })
	if err := client.WaitConnected(t.Context()); err != nil {
		t.Fatal(err)
	}
	return must(tiered.NewCache(client, tiered.CacheOptions[int, V]{
		Name: "value", Codec: c, Admit: tiered.AdmitAll, TTL: time.Hour, LocalTTL: time.Hour,
		Load: func(context.Context, int) (V, error) { return value, nil },
	}))
}

func expect[V any](t *testing.T, cache *tiered.Cache[int, V], source tiered.Source, want V) {
	t.Helper()
	got, err := cache.GetEntry(t.Context(), 1)
	if err != nil || got.Source != source || !reflect.DeepEqual(got.Value, want) {
		t.Fatalf("got %.40v from %v, %v; want %.40v from %v", got.Value, got.Source, err, want, source)
	}
}

// survives checks value in every tier, with the codec alone and inside Zstd.
func survives[V any](t *testing.T, name string, c tiered.Codec, value V) {
	for suffix, c := range map[string]tiered.Codec{"": c, " in zstd": must(codec.Zstd(c, 0))} {
		t.Run(name+suffix, func(t *testing.T) {
			server := testbed.RunEmbedded(t)
			expect(t, open(t, server, c, value), tiered.SourceOrigin, value)
			other := open(t, server, c, value)
			expect(t, other, tiered.SourceRedis, value)
			testbed.Eventually(t, "a local copy", func() bool { return must(other.GetEntry(t.Context(), 1)).Source == tiered.SourceLocal })
			expect(t, other, tiered.SourceLocal, value)
		})
	}
}

func TestValuesSurviveEveryTier(t *testing.T) {
	type name string
	for label, c := range map[string]tiered.Codec{"bytes": codec.Bytes(), "msgpack": codec.MessagePack()} {
		survives(t, label+"/empty slice", c, []byte{})
		survives(t, label+"/empty string", c, "")
		survives(t, label+"/binary", c, noise(4096))
		survives(t, label+"/compressible", c, bytes.Repeat([]byte{0, 0xff, '\r', '\n'}, 50_000))
		survives(t, label+"/invalid UTF-8", c, name("\xff\x00\xfe"))
		survives(t, label+"/named slice", c, json.RawMessage(`{}`))
		survives(t, label+"/a record's header", c, "nc1|0|0|0|0|0||0|0;0,n,")
		survives(t, label+"/a zstd frame", c, must(must(codec.Zstd(nil, 0)).Marshal(strings.Repeat("a", 1000))))
	}
	full := order{ID: 1<<63 - 1, Lines: []struct{ SKU string }{{"a"}, {"b"}}, Notes: map[string]string{"gift": "yes"}, Total: *big.NewInt(7)}
	for label, c := range map[string]tiered.Codec{"json": nil, "msgpack": codec.MessagePack()} {
		survives(t, label+"/struct", c, full)
		survives(t, label+"/pointer", c, &full)
		survives(t, label+"/nil pointer", c, (*order)(nil))
		survives(t, label+"/nil interface", c, any(nil))
		survives(t, label+"/zero", c, 0)
		survives(t, label+"/false", c, false)
	}
}

// unnamed is a codec as users write them, which a fingerprint cannot tell from another.
type unnamed struct{ tiered.Codec }

func TestAnotherCodecsRecordIsMissedOrRepaired(t *testing.T) {
	value := map[string]int{strings.Repeat("key", 100): 1}
	codecs := map[string]tiered.Codec{"json": fastjson.Codec(), "msgpack": codec.MessagePack(), "zstd": must(codec.Zstd(nil, 0))}
	for from, before := range codecs {
		for to, after := range codecs {
			if from == to {
				continue
			}
			t.Run(from+" to "+to, func(t *testing.T) {
				for want, pair := range [][2]tiered.Codec{{before, after}, {unnamed{before}, unnamed{after}}} {
					server := testbed.RunEmbedded(t)
					expect(t, open(t, server, pair[0], value), tiered.SourceOrigin, value)
					changed := open(t, server, pair[1], value)
					expect(t, changed, tiered.SourceOrigin, value)
					if got := changed.Stats().DecodeErrors; got != uint64(want) {
						t.Errorf("%d decode errors, want %d", got, want)
					}
					expect(t, open(t, server, pair[1], value), tiered.SourceRedis, value)
				}
			})
		}
	}
}

func TestBytesRefusesOtherTypes(t *testing.T) {
	for _, v := range []any{nil, 7, []int{1}, new(int), (*[]byte)(nil), [2]byte{}} {
		if _, err := codec.Bytes().Marshal(v); err == nil {
			t.Errorf("encoded a %T", v)
		}
		if err := codec.Bytes().Unmarshal([]byte("x"), v); err == nil {
			t.Errorf("decoded into a %T", v)
		}
	}
	if _, err := must(codec.Zstd(codec.Bytes(), 0)).Marshal(7); err == nil || !strings.Contains(err.Error(), "cannot encode a int") {
		t.Errorf("through Zstd: %v", err)
	}
}

// refusesCheaply fails unless decoding is an error that takes little memory.
func refusesCheaply(t *testing.T, name string, c tiered.Codec, data []byte, into any) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := c.Unmarshal(data, into)
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; err == nil || took > 16<<20 {
		t.Errorf("%s: got %v, having allocated %d bytes", name, err, took)
	}
}

func TestMessagePackRefusesForeignBytes(t *testing.T) {
	for name, c := range map[string]struct {
		data string
		into any
	}{
		"nothing":           {"", new(int)},
		"JSON":              {`{"a":1}`, new(int)},
		"truncated":         {"\x92\x01", new([]int)},
		"a claimed array":   {"\xdd\x01\x00\x00\x00", new([]int64)},
		"a claimed map":     {"\xdf\x01\x00\x00\x00", new(map[string]any)},
		"a claimed string":  {"\xdb\x10\x00\x00\x00", new(string)},
		"deep nesting":      {strings.Repeat("\x91", 10_001) + "\x00", new(any)},
		"an unhashable key": {"\x81\x90\x00", new(map[any]any)},
		"another Go type":   {"\xa1a", new(int)},
	} {
		refusesCheaply(t, name, codec.MessagePack(), []byte(c.data), c.into)
	}
}

func TestZstdRefusesBombsAndForeignBytes(t *testing.T) {
	const limit = 1 << 20
	roomy, capped := must(codec.Zstd(codec.Bytes(), 0)), must(codec.Zstd(codec.Bytes(), limit))
	zeros := make([]byte, 32*limit)
	// A stream does not say beforehand how long it is.
	var stream bytes.Buffer
	w := must(zstd.NewWriter(&stream, zstd.WithWindowSize(1<<16)))
	must(w.Write(zeros))
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	fits := must(roomy.Marshal(zeros[:limit]))
	flipped := must(roomy.Marshal(append(noise(1000), zeros[:1000]...)))
	flipped[500] ^= 1
	for name, data := range map[string][]byte{
		"a bomb":                   must(roomy.Marshal(zeros)),
		"a bomb of unknown length": stream.Bytes(),
		"many frames":              bytes.Repeat(fits, 32),
		"one byte over":            must(roomy.Marshal(zeros[:limit+1])),
		"truncated":                fits[:len(fits)-1],
		"corrupt":                  flipped,
		"nothing":                  nil,
		"JSON":                     []byte(`{"a":1}`),
	} {
		refusesCheaply(t, name, capped, data, new([]byte))
	}
	if err := capped.Unmarshal(fits, new([]byte)); err != nil {
		t.Errorf("exactly at the cap: %v", err)
	}
}

func TestZstdReadsWhatItWroteAtAnyCap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1024, 5000).Draw(t, "cap")
		size := rapid.OneOf(rapid.IntRange(0, 2*limit), rapid.IntRange(limit-1, limit+1)).Draw(t, "size")
		c, want := must(codec.Zstd(codec.Bytes(), limit)), strings.Repeat("a", size)
		stored, got := must(c.Marshal(want)), ""
		if err := c.Unmarshal(stored, &got); err != nil || got != want {
			t.Fatalf("got %d bytes, %v", len(got), err)
		}
		if shrinks := size >= 100 && size <= limit; len(stored) > size+4 || shrinks && len(stored) >= size {
			t.Fatalf("stored %d bytes", len(stored))
		}
	})
}

func TestZstdRefusesABadCap(t *testing.T) {
	for _, limit := range []int{-1, 1023} {
		if _, err := codec.Zstd(nil, limit); err == nil || !strings.Contains(err.Error(), "maxBytes") {
			t.Errorf("%d: got %v", limit, err)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	c := must(codec.Zstd(codec.MessagePack(), 0))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 20 {
				want, got := strings.Repeat(rand.Text(), 100), ""
				if err := c.Unmarshal(must(c.Marshal(want)), &got); err != nil || got != want {
					t.Errorf("got %.26s, %v; want %.26s", got, err, want)
				}
			}
		})
	}
	group.Wait()
}
