package hits_test

// A Redis hit gives back the memory of its record. Nothing that outlives the read may point there.

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nearcache/nearcache/codec"
	"github.com/nearcache/nearcache/codec/fastjson"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func pageOf(key int) string { return strings.Repeat(fmt.Sprint("page ", key, " "), 1<<(key%14)) }

func TestValuesOutliveTheirRecords(t *testing.T) {
	const keys = 28
	for name, c := range map[string]tiered.Codec{"default": nil, "fastjson": fastjson.Codec(), "bytes": codec.Bytes()} {
		t.Run(name, func(t *testing.T) {
			pages := must(tiered.NewCache(tieredtest.New(t, tiered.Options{}), tiered.CacheOptions[int, string]{
				Name: "page", Codec: c, Admit: tiered.AdmitNone,
				Load: func(_ context.Context, key int) (string, error) { return pageOf(key), nil },
			}))
			var readers sync.WaitGroup
			for range 8 { // which share some replies
				readers.Go(func() {
					var kept []map[int]string
					for key := range 2 * keys {
						one, next := key%keys, (key+1)%keys
						kept = append(kept, map[int]string{one: must(pages.Get(t.Context(), one))}, must(pages.GetMany(t.Context(), []int{one, next})))
					}
					for _, got := range kept {
						for key, page := range got {
							if page != pageOf(key) {
								t.Errorf("page %d has become %.20q", key, page)
							}
						}
					}
				})
			}
			readers.Wait()
			if stats := pages.Stats(); stats.DecodeErrors > 0 || stats.RedisHits < 8*keys {
				t.Errorf("%d Redis hits, and %d records that could not be decoded", stats.RedisHits, stats.DecodeErrors)
			}
		})
	}
}
