package tiered_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// These are for profiling. The figures in the docs come from bench/peers.

type row struct {
	ID, Version int64
	Text        string
}

const benchKeys = 10_000

func benchCache(b *testing.B, admit tiered.Admission) *tiered.Cache[int64, row] {
	rdb := testbed.Connect(b, testbed.RunServer(b), testbed.ClientOptions{})
	client, err := tiered.New(rdb, tiered.Options{Service: "bench"})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { client.Close() })
	rows, err := tiered.NewCache(client, tiered.CacheOptions[int64, row]{
		Name: "row", Admit: admit, TTL: time.Hour, LocalTTL: time.Hour,
		Load:    func(_ context.Context, id int64) (row, error) { return row{id, 1, strings.Repeat("x", 170)}, nil },
		Version: func(r row) int64 { return r.Version },
	})
	if err != nil {
		b.Fatal(err)
	}
	if err := rows.Warm(b.Context(), func(yield func(int64) bool) {
		for id := int64(0); id < benchKeys && yield(id); id++ {
		}
	}); err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	b.ResetTimer()
	return rows
}

func spread(b *testing.B, perCore int, op func(id int64) error) {
	var started atomic.Int64
	b.SetParallelism(perCore)
	b.RunParallel(func(pb *testing.PB) {
		for id := started.Add(151); pb.Next(); id++ {
			if err := op(id % benchKeys); err != nil {
				b.Error(err)
			}
		}
	})
}

func BenchmarkLocalHit(b *testing.B) {
	rows, ctx := benchCache(b, tiered.AdmitAll), context.Background()
	for b.Loop() {
		if _, err := rows.Get(ctx, 7); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkRedisHit(b *testing.B) {
	for name, perCore := range map[string]int{"few": 1, "many": 32} {
		b.Run(name, func(b *testing.B) {
			rows := benchCache(b, tiered.AdmitNone)
			spread(b, perCore, func(id int64) error { _, err := rows.Get(context.Background(), id); return err })
		})
	}
}

func BenchmarkInvalidate(b *testing.B) {
	rows := benchCache(b, tiered.AdmitHot)
	spread(b, 32, func(id int64) error { return rows.Invalidate(context.Background(), id, 2) })
}
