package tiered

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/remote"
)

// Codec turns values into the bytes that Redis holds. Marshal gets a V. Unmarshal gets a *V, and may keep data.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// values encodes, decodes and copies one cache's values.
type values[K comparable, V any] struct {
	kit  *value.Kit[V]
	opts *CacheOptions[K, V]
	keys *keyspace[K]
	log  *logs.Logger

	copied bool // each caller gets a copy of a value that others may get too
}

func newValues[K comparable, V any](kit *value.Kit[V], opts *CacheOptions[K, V], ks *keyspace[K], log *logs.Logger) *values[K, V] {
	return &values[K, V]{kit, opts, ks, log, opts.Clone != nil || !opts.Shared && kit.Mutable()}
}

func (vs *values[K, V]) decode(bytes string) (V, error) { return vs.kit.Decode(bytes) }

// encode returns what Set stores for v, or an error if v would not come back whole.
func (vs *values[K, V]) encode(key K, v V) (remote.Payload, error) {
	stored, _, err := vs.roundTrip(key, v)
	if err != nil {
		return remote.Payload{}, err
	}
	return stored, nil
}

// roundTrip takes v through the codec and back. The payload is zero after any error but a *value.Loss.
func (vs *values[K, V]) roundTrip(key K, v V) (stored remote.Payload, back V, err error) {
	if stored, err = vs.payload(key, v); err != nil {
		return remote.Payload{}, back, err
	}
	if back, err = vs.decode(stored.Bytes); err != nil {
		return remote.Payload{}, back, vs.keys.Errorf("cannot decode a value that was just encoded: %w", err)
	}
	if err = vs.kit.Compare(v, back); err != nil {
		err = vs.keys.Errorf("%w", err)
	}
	return stored, back, err
}

// digest returns what to store for a loaded value, and what its callers get. That is the decoded value, so that a miss
// and a hit give the same; or, with an error that has been logged, the value as it was loaded.
func (vs *values[K, V]) digest(key K, v V) (remote.Payload, decoded[V], error) {
	stored, back, err := vs.roundTrip(key, v)
	if err == nil {
		return stored, alone(back), nil
	}
	if _, lost := errors.AsType[*value.Loss](err); lost {
		vs.log.Log(slog.LevelError, "a loaded value stays out of Redis, and is returned as it is", vs.keys.Subject(), slog.Any("error", err))
	} else {
		stored = remote.Payload{}
		vs.log.Warn("a loaded value cannot be cached, and is returned as it is; change its type or the Codec, or name the field in Omit",
			vs.keys.Subject(), err)
	}
	d := decoded[V]{asLoaded: true}
	d.Held, d.cost = vs.kit.HoldLoaded(v, stored.Bytes)
	return stored, d, err
}

// payload returns what to store for v. Its Life is below a millisecond if it is not to be cached.
func (vs *values[K, V]) payload(key K, v V) (remote.Payload, error) {
	bytes, err := vs.kit.Encode(v)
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
		if stored.Life = min(vs.opts.TTLFor(key, v), longest); stored.Life != 0 {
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

// same reports whether two decoded values are alike. Encodings alone would fail a map that the codec does not sort.
func (vs *values[K, V]) same(a, b V) bool {
	if value.Same(a, b) {
		return true
	}
	first, errA := vs.kit.Encode(a)
	second, errB := vs.kit.Encode(b)
	return cmp.Or(errA, errB) == nil && string(first) == string(second)
}

// intact returns a check that a shared value is still as it was decoded.
func (vs *values[K, V]) intact(shared V, bytes string) func() bool {
	bytes = strings.Clone(bytes) // its reply's memory is used again
	return func() bool {
		fresh, err := vs.decode(bytes)
		return err == nil && vs.same(shared, fresh)
	}
}

// decoded is a value as it came from the codec. It is shared at most once, and before any caller has it.
type decoded[V any] struct {
	value.Held[V]
	cost     int64
	common   bool // several callers may get it
	keepable bool // it has been measured
	asLoaded bool // it did not survive the codec, so it is the loader's value, and stays out of Redis
}

// alone is a value that was decoded for one caller.
func alone[V any](v V) decoded[V] { return decoded[V]{Held: value.Held[V]{Value: v}} }

// share readies a value for several callers, and for becoming a local copy if keep is true.
func (vs *values[K, V]) share(d decoded[V], bytes string, keep bool) decoded[V] {
	byKit := vs.copied && vs.opts.Clone == nil
	if !d.asLoaded && (byKit || keep && vs.opts.Cost == nil) {
		d.Held, d.cost = vs.kit.Hold(d.Value, bytes, byKit)
	}
	d.common, d.keepable = true, keep
	if !keep || vs.opts.Cost == nil {
		return d
	}
	if err := guard.Call("Cost", func() { d.cost = vs.opts.Cost(d.Value) }); err != nil {
		vs.log.Warn("a value gets no local copy", vs.keys.Subject(), err)
		d.keepable = false
	}
	return d
}

// handOut returns the value that one caller gets.
func (vs *values[K, V]) handOut(d *decoded[V]) V {
	if !d.common {
		return d.Value
	}
	return vs.clone(&d.Held)
}

// clone returns one caller's own of a value that others may get too.
func (vs *values[K, V]) clone(held *value.Held[V]) V {
	switch {
	case !vs.copied:
		return held.Value
	case vs.opts.Clone != nil:
		return vs.opts.Clone(held.Value)
	}
	return vs.kit.Copy(held)
}

// decodeShared decodes once for all the reads that got the same reply. The first says whether it may be kept.
func (vs *values[K, V]) decodeShared(memo *link.Memo, bytes string, keep bool) (decoded[V], error) {
	if memo == nil {
		return vs.decodeFor(bytes, false, keep)
	}
	type result struct {
		decoded[V]
		err error
	}
	r := link.Once(memo, func() (r result) {
		r.decoded, r.err = vs.decodeFor(bytes, true, keep)
		return r
	})
	if r.err == nil && keep && !r.keepable {
		return vs.decodeFor(bytes, false, true) // other callers have that value already, so it is too late to measure it
	}
	return r.decoded, r.err
}

func (vs *values[K, V]) decodeFor(bytes string, several, keep bool) (decoded[V], error) {
	v, err := vs.decode(bytes)
	if err != nil || !several && !keep {
		return alone(v), err
	}
	return vs.share(alone(v), bytes, keep), nil
}
