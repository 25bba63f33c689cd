package tiered

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/deep"
	"github.com/nearcache/nearcache/internal/heapsize"
	"github.com/nearcache/nearcache/internal/jsonvalue"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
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

	sparesInput bool // decoding neither changes nor keeps the bytes
}

func sparesInput[V any](codec Codec) bool {
	if codec == nil {
		return jsonvalue.SparesInput(reflect.TypeFor[V]())
	}
	copier, ok := codec.(interface{ CopiesInput() bool })
	return ok && copier.CopiesInput()
}

func (vs *values[K, V]) marshal(value V) (_ []byte, err error) {
	defer guard.Recover("encoding", &err)
	if vs.opts.Codec == nil {
		return jsonvalue.Marshal(&value) // by address, to find a MarshalJSON with a pointer receiver
	}
	return vs.opts.Codec.Marshal(value)
}

// decode gives users' code its own copy of bytes, to change or keep.
func (vs *values[K, V]) decode(bytes string) (_ V, err error) {
	defer guard.Recover("decoding", &err)
	data := unsafe.Slice(unsafe.StringData(bytes), len(bytes))
	if !vs.sparesInput {
		data = []byte(bytes)
	}
	var value V // a result on the heap would make the defer a slow one
	switch {
	case vs.opts.Codec != nil:
		err = vs.opts.Codec.Unmarshal(data, &value)
	case vs.sparesInput:
		err = jsonvalue.Decode(bytes, &value)
	default:
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// cost is the heap that a decoded value holds. Nobody else may have the value yet.
func (vs *values[K, V]) cost(value V, bytes string) (cost int64, err error) {
	defer guard.Recover("Cost", &err)
	if vs.opts.Cost != nil {
		return vs.opts.Cost(value), nil
	}
	return heapsize.Decoded(&value, vs.opts.Codec, len(bytes), func() (V, error) { return vs.decode(bytes) }), nil
}

// encode returns what to store for value. Its Life is below a millisecond if it is not to be cached.
func (vs *values[K, V]) encode(key K, value V) (remote.Payload, error) {
	bytes, err := vs.marshal(value)
	if err != nil {
		return remote.Payload{}, vs.keys.Errorf("cannot encode a value: %w", err)
	}
	stored := remote.Payload{Bytes: string(bytes)}
	if len(bytes) > vs.opts.MaxValueBytes {
		vs.log.Log(slog.LevelWarn, "a value above MaxValueBytes is not cached", vs.keys.Subject(), slog.Int("bytes", len(bytes)))
		return stored, nil
	}
	if vs.opts.TTLFor != nil {
		asked := mono.Now()
		if stored.Life = min(vs.opts.TTLFor(key, value), longest); stored.Life != 0 {
			stored.EndBy(asked.Add(max(stored.Life, 0)))
			return stored, nil
		}
	}
	stored.Life = max(time.Duration(float64(vs.opts.TTL)*(1+vs.opts.Jitter*(2*rand.Float64()-1))), shortest)
	stored.Grace = max(vs.opts.StaleWhileRevalidate, vs.opts.StaleIfError)
	return stored, nil
}

func (vs *values[K, V]) notFound() remote.Payload {
	return remote.Payload{NotFound: true, Life: vs.opts.NotFoundTTL}
}

func (vs *values[K, V]) clone(value V) V {
	if vs.opts.Clone == nil {
		return value
	}
	return vs.opts.Clone(value)
}

// same reports whether two decoded values are alike. Encodings alone would fail a map that the codec does not sort.
func (vs *values[K, V]) same(a, b V) bool {
	if deep.Same(a, b) {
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

// decoded is a value as it came from the codec. It is measured at most once, and before any caller has it.
type decoded[V any] struct {
	value    V
	cost     int64
	keepable bool // it has been measured
}

// measured is for a value that may become a local copy.
func (vs *values[K, V]) measured(value V, bytes string) decoded[V] {
	cost, err := vs.cost(value, bytes)
	if err != nil {
		vs.log.Warn("a value gets no local copy", vs.keys.Subject(), err)
	}
	return decoded[V]{value, cost, err == nil}
}

// decodeShared decodes once for all the reads that got the same reply. The first says whether it is measured.
func (vs *values[K, V]) decodeShared(memo *link.Memo, bytes string, measure bool) (decoded[V], error) {
	if memo == nil {
		return vs.decodeAlone(bytes, measure)
	}
	type result struct {
		decoded[V]
		err error
	}
	r := link.Once(memo, func() (r result) {
		r.decoded, r.err = vs.decodeAlone(bytes, measure)
		return r
	})
	if r.err == nil && measure && !r.keepable {
		return vs.decodeAlone(bytes, true) // other callers have that value already, so it is too late to measure it
	}
	return r.decoded, r.err
}

func (vs *values[K, V]) decodeAlone(bytes string, measure bool) (d decoded[V], err error) {
	if d.value, err = vs.decode(bytes); err == nil && measure {
		d = vs.measured(d.value, bytes)
	}
	return d, err
}
