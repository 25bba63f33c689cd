package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/tiered"
)

// wantValuesToLast reads values of one size at once, and only then looks at them.
func wantValuesToLast[V any](f *fleet, codec tiered.Codec, valueOf func(text string) V) {
	f.t.Helper()
	const keys, readers, reads = 20, 4, 50
	in, ctx := f.instances[0], f.t.Context()
	want := func(key int) V { return valueOf(strings.Repeat(fmt.Sprintf("%03d", key), 100)) }
	opts := lasting(tiered.CacheOptions[int, V]{
		Name: fmt.Sprint(len(in.client.Stats().Caches)), Codec: codec,
		Load: func(_ context.Context, key int) (V, error) { return want(key), nil },
	})
	opts.Admit = tiered.AdmitNone
	cache := newCache(in, opts)
	var got [readers][]map[int]V
	var reading sync.WaitGroup
	for reader := range readers {
		reading.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(reader)))
			for range reads {
				key := random.IntN(keys)
				one, errOne := cache.Get(ctx, key)
				many, errMany := cache.GetMany(ctx, []int{key, random.IntN(keys)})
				if errOne != nil || errMany != nil {
					f.t.Error(errOne, errMany)
				}
				got[reader] = append(got[reader], map[int]V{key: one}, many)
			}
		})
	}
	reading.Wait()
	for _, results := range got {
		for _, values := range results {
			for key, value := range values {
				if !reflect.DeepEqual(value, want(key)) {
					f.t.Fatalf("key %d has become %v", key, value)
				}
			}
		}
	}
	if hits := cache.Stats().RedisHits; hits < readers*reads {
		f.t.Errorf("only %d reads were Redis hits", hits)
	}
}

func TestAValueOutlivesTheReplyThatBroughtIt(t *testing.T) {
	onEach(t, 1, func(_ *testing.T, f *fleet) {
		for _, codec := range []tiered.Codec{nil, fastjson.Codec()} {
			wantValuesToLast(f, codec, func(text string) map[string]string { return map[string]string{text: text} })
			wantValuesToLast(f, codec, func(text string) json.RawMessage { return json.RawMessage(`"` + text + `"`) })
		}
		wantValuesToLast(f, verbatim{}, func(text string) []byte { return []byte(text) })
	})
}
