package tiered

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/logs"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/remote"
)

// Codec turns values into the bytes that Redis holds. Marshal gets a V. Unmarshal gets a *V, and may keep data.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// values encodes and decodes one cache's values.
type values[K comparable, V any] struct {
	opts *CacheOptions[K, V]
	keys *keyspace[K]
	log  *logs.Logger
}

func (vs *values[K, V]) marshal(value V) ([]byte, error) {
	if vs.opts.Codec == nil {
		return json.Marshal(&value) // by address, to find a MarshalJSON with a pointer receiver
	}
	return vs.opts.Codec.Marshal(value)
}

func (vs *values[K, V]) decode(bytes string) (value V, err error) {
	if vs.opts.Codec == nil { // encoding/json neither keeps nor changes its input, so readers can share one reply
		err = json.Unmarshal(unsafe.Slice(unsafe.StringData(bytes), len(bytes)), &value)
	} else {
		err = vs.opts.Codec.Unmarshal([]byte(bytes), &value)
	}
	return value, err
}

// encode returns what to store for value. Its Life is below a millisecond if it is not to be cached.
func (vs *values[K, V]) encode(key K, value V) (remote.Value, error) {
	bytes, err := vs.marshal(value)
	if err != nil {
		return remote.Value{}, vs.keys.Errorf("cannot encode a value: %w", err)
	}
	stored := remote.Value{Bytes: string(bytes)}
	if len(bytes) > vs.opts.MaxValueBytes {
		vs.log.Log(slog.LevelWarn, "a value above MaxValueBytes is not cached", vs.keys.Subject(), slog.Int("bytes", len(bytes)))
		return stored, nil
	}
	if vs.opts.TTLFor != nil {
		asked := mono.Now()
		if stored.Life = min(vs.opts.TTLFor(key, value), longest); stored.Life != 0 {
			stored.EndBy(asked.Add(max(stored.Life, 0)).Raw())
			return stored, nil
		}
	}
	stored.Life = max(time.Duration(float64(vs.opts.TTL)*(1+vs.opts.Jitter*(2*rand.Float64()-1))), shortest)
	stored.Grace = max(vs.opts.StaleWhileRevalidate, vs.opts.StaleIfError)
	return stored, nil
}

func (vs *values[K, V]) notFound() remote.Value {
	return remote.Value{NotFound: true, Life: vs.opts.NotFoundTTL}
}

func (vs *values[K, V]) clone(value V) V {
	if vs.opts.Clone == nil {
		return value
	}
	return vs.opts.Clone(value)
}

// same reports whether two decoded values are alike. DeepEqual alone would fail a NaN, and encodings alone a map
// that the codec does not sort.
func (vs *values[K, V]) same(a, b V) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	first, errA := vs.marshal(a)
	second, errB := vs.marshal(b)
	return cmp.Or(errA, errB) == nil && string(first) == string(second)
}

// intact returns a check that a shared value is still as it was decoded.
func (vs *values[K, V]) intact(shared V, bytes string) func() bool {
	return func() bool {
		fresh, err := vs.decode(bytes)
		return err == nil && vs.same(shared, fresh)
	}
}
