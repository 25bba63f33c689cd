package counts

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
)

// fleet is what one way runs on.
type fleet struct {
	Config
	prefix  string
	clients []*redis.Client // one for each instance
	db      *database
}

// way starts an add for each instance. end returns every key's total, and leaves nothing in Redis.
type way struct {
	name  string
	start func(*fleet) (adds []func(key int) error, end func(context.Context) ([]int64, error), err error)
}

var ways = []way{{"database", writeThrough}, {"incrby", increment}, {"counter", writeBehind}}

func writeThrough(f *fleet) (adds []func(int) error, end func(context.Context) ([]int64, error), err error) {
	for range f.clients {
		adds = append(adds, f.db.update)
	}
	return adds, f.db.totals, nil
}

// increment never saves, which flatters it.
func increment(f *fleet) (adds []func(int) error, end func(context.Context) ([]int64, error), err error) {
	names := make([]string, f.Keys)
	for key := range names {
		names[key] = f.prefix + ":views:" + strconv.Itoa(key)
	}
	for _, rdb := range f.clients {
		adds = append(adds, func(key int) error { return rdb.IncrBy(context.Background(), names[key], 1).Err() })
	}
	return adds, func(ctx context.Context) ([]int64, error) {
		values, err := f.clients[0].MGet(ctx, names...).Result()
		totals := make([]int64, f.Keys)
		for key, value := range values {
			text, _ := value.(string)
			totals[key], _ = strconv.ParseInt(text, 10, 64) // what is missing counts as 0
		}
		return totals, errors.Join(err, f.clients[0].Del(ctx, names...).Err())
	}, nil
}

func writeBehind(f *fleet) (adds []func(int) error, end func(context.Context) ([]int64, error), err error) {
	var counters []*counter.Counter[int]
	for _, rdb := range f.clients {
		c, err := counter.New(rdb, counter.Options[int]{Service: f.prefix, Name: "views", Save: f.db.save, SaveEvery: f.SaveEvery})
		if err != nil {
			return nil, nil, err
		}
		counters, adds = append(counters, c), append(adds, func(key int) error { return c.Add(key, 1) })
	}
	return adds, func(ctx context.Context) (_ []int64, err error) {
		for _, c := range counters {
			err = errors.Join(err, c.Shutdown(ctx))
		}
		totals, _ := f.db.totals(ctx)
		return totals, err
	}, nil
}

// database takes OriginLatency for a transaction, of one row or many, and holds a row's lock for that long.
type database struct {
	latency      time.Duration
	rows         []row
	batches      sync.Map // the IDs that have been saved
	transactions atomic.Int64
}

type row struct {
	sync.Mutex
	total atomic.Int64
}

func newDatabase(cfg Config) *database {
	return &database{latency: cfg.OriginLatency, rows: make([]row, cfg.Keys)}
}

func (d *database) commit() {
	d.transactions.Add(1)
	time.Sleep(d.latency)
}

func (d *database) update(key int) error {
	d.rows[key].Lock()
	defer d.rows[key].Unlock()
	d.rows[key].total.Add(1)
	d.commit()
	return nil
}

func (d *database) save(_ context.Context, batch counter.Batch[int]) error {
	if _, saved := d.batches.LoadOrStore(batch.ID, true); !saved {
		for key, delta := range batch.Deltas {
			d.rows[key].total.Add(delta)
		}
	}
	d.commit()
	return nil
}

func (d *database) totals(context.Context) ([]int64, error) {
	totals := make([]int64, len(d.rows))
	for key := range totals {
		totals[key] = d.rows[key].total.Load()
	}
	return totals, nil
}
