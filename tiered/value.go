package tiered

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/remote"
)

// Codec turns values into the bytes that Redis holds. Marshal gets a V. Unmarshal gets a *V, and may keep data.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

func (c *Cache[K, V]) marshal(value V) ([]byte, error) {
	if c.opts.Codec == nil {
		return json.Marshal(&value) // by address, to find a MarshalJSON with a pointer receiver
	}
	return c.opts.Codec.Marshal(value)
}

func (c *Cache[K, V]) decode(bytes string) (value V, err error) {
	if c.opts.Codec == nil { // encoding/json neither keeps nor changes its input, so readers can share one reply
		err = json.Unmarshal(unsafe.Slice(unsafe.StringData(bytes), len(bytes)), &value)
	} else {
		err = c.opts.Codec.Unmarshal([]byte(bytes), &value)
	}
	return value, err
}

// encode returns what to store for value. Its Life is below a millisecond if it is not to be cached.
func (c *Cache[K, V]) encode(key K, value V) (remote.Value, error) {
	bytes, err := c.marshal(value)
	if err != nil {
		return remote.Value{}, c.keys.Errorf("cannot encode a value: %w", err)
	}
	stored := remote.Value{Bytes: string(bytes)}
	if len(bytes) > c.opts.MaxValueBytes {
		c.client.log.Log(slog.LevelWarn, "a value above MaxValueBytes is not cached", c.keys.Subject(), slog.Int("bytes", len(bytes)))
		return stored, nil
	}
	if c.opts.TTLFor != nil {
		asked := mono.Now().Raw()
		if stored.Life = min(c.opts.TTLFor(key, value), longest); stored.Life != 0 {
			stored.EndBy(asked + max(stored.Life, 0))
			return stored, nil
		}
	}
	stored.Life = max(time.Duration(float64(c.opts.TTL)*(1+c.opts.Jitter*(2*rand.Float64()-1))), shortest)
	stored.Grace = max(c.opts.StaleWhileRevalidate, c.opts.StaleIfError)
	return stored, nil
}

func (c *Cache[K, V]) notFound() remote.Value {
	return remote.Value{NotFound: true, Life: c.opts.NotFoundTTL}
}

func (c *Cache[K, V]) clone(value V) V {
	if c.opts.Clone == nil {
		return value
	}
	return c.opts.Clone(value)
}

// same reports whether two decoded values are alike. DeepEqual alone would fail a NaN, and encodings alone a map
// that the codec does not sort.
func (c *Cache[K, V]) same(a, b V) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	first, errA := c.marshal(a)
	second, errB := c.marshal(b)
	return cmp.Or(errA, errB) == nil && string(first) == string(second)
}
