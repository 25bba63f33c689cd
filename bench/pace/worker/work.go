package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/tiered"
)

const keys = 10_000

type row struct {
	ID, Version int64
	Text        string
}

// timer does some work for a while, and returns its rate.
type timer func(time.Duration) (float64, error)

var works = map[string]func(*process) (timer, error){
	"local hit, one key":                     reads(tiered.AdmitAll, 1, 1, 1000),
	"local hit, 10,000 keys":                 reads(tiered.AdmitAll, keys, 1, 1000),
	"Redis hit, 1 goroutine":                 reads(tiered.AdmitNone, keys, 1, 1),
	"Redis hit, 2 goroutines":                reads(tiered.AdmitNone, keys, 2, 1),
	"Redis hit, 8 goroutines":                reads(tiered.AdmitNone, keys, 8, 1),
	"Redis hit, 64 goroutines":               reads(tiered.AdmitNone, keys, 64, 1),
	"write, 1 goroutine":                     writes(1),
	"write, 64 goroutines":                   writes(64),
	"write until heard elsewhere, 1 s ÷ p99": propagation,
}

// process is one build's side of a comparison.
type process struct {
	addr    string
	timeout time.Duration
	closers []io.Closer
}

func (p *process) close() {
	for _, c := range slices.Backward(p.closers) {
		c.Close()
	}
}

// open returns an instance that has read so many keys.
func (p *process) open(admit tiered.Admission, keys int64) (*tiered.Client, *tiered.Cache[int64, row], error) {
	rdb := redis.NewClient(&redis.Options{Addr: p.addr})
	client, err := tiered.New(rdb, tiered.Options{
		Service: "pace" + strconv.Itoa(os.Getpid()), Logger: slog.New(slog.DiscardHandler), RedisTimeout: p.timeout,
	})
	if err != nil {
		return nil, nil, err
	}
	p.closers = append(p.closers, rdb, client)
	rows, err := tiered.NewCache(client, tiered.CacheOptions[int64, row]{
		Name: "row", Admit: admit, TTL: time.Hour, LocalTTL: time.Hour,
		Load:    func(_ context.Context, id int64) (row, error) { return row{id, 1, strings.Repeat("x", 170)}, nil },
		Version: func(r row) int64 { return r.Version },
	})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return client, rows, errors.Join(client.WaitConnected(ctx), rows.Warm(ctx, func(yield func(int64) bool) {
		for id := int64(0); id < keys && yield(id); id++ {
		}
	}))
}

// flatOut has each goroutine call step, which does so many operations, with a number that nobody near it has.
func flatOut(goroutines int, operations int64, step func(from int64) error) timer {
	var turns int64
	return func(length time.Duration) (float64, error) {
		var all errgroup.Group
		var over atomic.Bool
		var done atomic.Int64
		began := time.Now()
		time.AfterFunc(length, func() { over.Store(true) })
		turns++
		for g := range int64(goroutines) {
			all.Go(func() (err error) {
				var n int64
				for ; err == nil && (n == 0 || !over.Load()); n += operations {
					err = step(151*g + 997*turns + n)
				}
				done.Add(n)
				return err
			})
		}
		err := all.Wait()
		return float64(done.Load()) / time.Since(began).Seconds(), err
	}
}

func reads(admit tiered.Admission, keys int64, goroutines int, perStep int64) func(*process) (timer, error) {
	return func(p *process) (timer, error) {
		_, rows, err := p.open(admit, keys)
		ctx := context.Background()
		work := flatOut(goroutines, perStep, func(from int64) error {
			for id, left := from%keys, perStep; left > 0; left-- {
				if r, err := rows.Get(ctx, id); err != nil || r.ID != id {
					return errors.Join(errors.New("a read failed"), err)
				}
				if id++; id == keys {
					id = 0
				}
			}
			return nil
		})
		return func(length time.Duration) (float64, error) {
			rate, err := work(length)
			if int64(rows.Stats().Misses) > keys+keys/100 {
				err = errors.New("reads that should have hit have loaded")
			}
			return rate, err
		}, err
	}
}

func writes(goroutines int) func(*process) (timer, error) {
	return func(p *process) (timer, error) {
		_, rows, err := p.open(tiered.AdmitHot, keys)
		return flatOut(goroutines, 1, func(n int64) error { return rows.Invalidate(context.Background(), n%keys, 2) }), err
	}
}

// propagation times a write until another instance has dropped the key, which it does before it calls Heard.
func propagation(p *process) (timer, error) {
	_, rows, errWriter := p.open(tiered.AdmitAll, 1)
	reader, _, errReader := p.open(tiered.AdmitAll, 1)
	if err := errors.Join(errWriter, errReader); err != nil {
		return nil, err
	}
	heard := make(chan time.Time, 1)
	reader.Observe(tiered.Hooks{Heard: func(time.Duration) {
		select {
		case heard <- time.Now():
		default:
		}
	}})
	return func(length time.Duration) (float64, error) {
		var delays []float64
		for start := time.Now(); len(delays) == 0 || time.Since(start) < length; {
			began := time.Now()
			if err := rows.Invalidate(context.Background(), 0, 2); err != nil {
				return 0, err
			}
			select {
			case at := <-heard:
				delays = append(delays, at.Sub(began).Seconds())
			case <-time.After(time.Minute):
				return 0, errors.New("a write was not heard of in a minute")
			}
		}
		slices.Sort(delays)
		return 1 / delays[(len(delays)-1)*99/100], nil
	}, nil
}
