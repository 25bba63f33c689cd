package tiered_test

import (
	"context"
	"log"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

type Product struct {
	Name    string
	Cents   int
	Version int64
}

// exampleShop is what the examples run on: a Redis in this process, and a table of products.
type exampleShop struct {
	redis   *miniredis.Miniredis
	rdb     *redis.Client
	options tiered.Options
	clients []*tiered.Client

	mu    sync.Mutex // guards table
	table map[int]Product
}

func newShop() (context.Context, *exampleShop) {
	server := orExit(miniredis.Run())
	return context.Background(), &exampleShop{
		redis: server,
		rdb:   redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: time.Minute}),
		// The long times keep a stall of the machine from changing which tier answers.
		options: tiered.Options{Service: "shop", RedisTimeout: time.Minute, MaxStaleness: time.Hour, Logger: slog.New(slog.DiscardHandler)},
		table:   map[int]Product{1: {"kettle", 4900, 1}, 2: {"teapot", 2500, 1}, 3: {"mug", 900, 1}},
	}
}

// instance starts one more instance of the service.
func (s *exampleShop) instance() *tiered.Client {
	client := orExit(tiered.New(s.rdb, s.options))
	exitOn(client.WaitConnected(context.Background()))
	s.clients = append(s.clients, client)
	return client
}

func (s *exampleShop) close() {
	for _, client := range s.clients {
		exitOn(client.Close())
	}
	s.rdb.Close()
	s.redis.Close()
}

func (s *exampleShop) productOptions() tiered.CacheOptions[int, Product] {
	return tiered.CacheOptions[int, Product]{
		Name:     "product",
		LoadMany: s.loadMany,
		Version:  func(p Product) int64 { return p.Version },
		TTL:      time.Hour, LocalTTL: time.Hour, FenceTTL: time.Hour,
	}
}

func (s *exampleShop) loadMany(_ context.Context, ids []int) (map[int]Product, error) {
	found := s.rows()
	maps.DeleteFunc(found, func(id int, _ Product) bool { return !slices.Contains(ids, id) })
	return found, nil
}

func (s *exampleShop) rows() map[int]Product {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.table)
}

func (s *exampleShop) save(id int, p Product) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table[id] = p
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func orExit[T any](value T, err error) T {
	exitOn(err)
	return value
}

// waitUntil polls for what time or background work brings about.
func waitUntil(holds func() bool) {
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			log.Fatal("waited a minute in vain")
		}
	}
}
