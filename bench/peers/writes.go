package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

var (
	p99 = metric{"p99", "µs"}
	p50 = metric{"p50", "µs"}
)

func writeTrials() []trial {
	return []trial{
		{"Invalidate, 64 goroutines", "invalidate/64", oneAndTwo, invalidations},
		{"Until another instance drops the old value", "propagation", oneAndTwo, propagation},
	}
}

// writers commit to the rows from first up to end and invalidate them. Each has rows of its own.
func writers(in *instance, o *origin, first, end, n int) []worker {
	return workers(n, func(i int) worker {
		ids, at := share(end-first, i, n), 0
		return func() (int, error) {
			id := first + ids[at%len(ids)]
			at++
			return 1, in.invalidate(o.keys[id], o.commit(id))
		}
	})
}

// writeRound measures writes as fast as they go.
func (r *rig) writeRound(crew []worker) func() ([]sample, error) {
	return func() ([]sample, error) {
		before := r.usage()
		done, err := flatOut(r.round, crew)
		used := r.usage().since(before)
		if err == nil && used.publishes == 0 {
			err = errors.New("nothing was published")
		}
		return []sample{writeRate.of(done.rate()), redisCPUPerWrite.of(used.cpuMicros / done.ops)}, err
	}
}

func invalidations(r *rig) error {
	rows := r.scaled(hitKeys)
	return r.enter([]contender{
		nearcache(tiered.AdmitAll),
		{"go-redis DEL then PUBLISH", openPublisher(false), atLeast(1)},
		{"the same in one pipeline", openPublisher(true), nil},
	}, func(c contender) (func() ([]sample, error), error) {
		in, o, err := r.warmed(c, rows, valueSizes[0], 1)
		return r.writeRound(writers(in, o, 0, rows, many)), err
	})
}

// openPublisher is cache-aside that announces its deletions. Like nearcache, it listens to its own channel.
func openPublisher(pipelined bool) func(*rig, setup) (*instance, error) {
	return func(r *rig, s setup) (*instance, error) {
		rdb, channel := r.goRedis(nil), s.origin.keys[0]
		subscription := rdb.Subscribe(ctx, channel)
		r.onClose(func() { subscription.Close() })
		_, err := subscription.Receive(ctx)
		go func() {
			for range subscription.Channel() {
			}
		}()
		send := func(to redis.Cmdable, key string) error {
			return errors.Join(to.Del(ctx, key).Err(), to.Publish(ctx, channel, key).Err())
		}
		in := cacheAside(rdb, s)
		in.invalidate = func(key string, _ int64) error {
			if !pipelined {
				return send(rdb, key)
			}
			_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error { return send(p, key) })
			return err
		}
		return in, err
	}
}

func propagation(r *rig) error {
	return r.enter([]contender{
		nearcache(tiered.AdmitAll),
		{"rueidisaside", openRueidisAside, atMost(1.25)},
	}, func(c contender) (func() ([]sample, error), error) {
		w := &watch{origin: r.origin(1, sized(valueSizes[0])), heard: make(chan struct{}, 1)}
		s := setup{origin: w.origin, localBytes: 64 << 20}
		var writerErr, readerErr error
		w.writer, writerErr = c.open(r, s)
		s.heard = w.wake
		w.reader, readerErr = c.open(r, s)
		return func() ([]sample, error) {
			var micros []float64
			_, err := flatOut(5*r.round, []worker{func() (int, error) {
				delay, err := w.write()
				micros = append(micros, 1e6*delay.Seconds())
				return 1, err
			}})
			return []sample{p99.of(quantile(micros, 0.99)), p50.of(quantile(micros, 0.5))}, err
		}, errors.Join(writerErr, readerErr)
	})
}

// A watch times one row's writes from one instance to another. The reader looks when its library has heard
// something: one that polled would starve the listener of a core.
type watch struct {
	origin         *origin
	writer, reader *instance
	heard          chan struct{}
}

func (w *watch) wake() {
	select {
	case w.heard <- struct{}{}:
	default:
	}
}

// write returns the time from the start of a write to the start of the first read that does not get the old value.
func (w *watch) write() (time.Duration, error) {
	if err := w.holdCopy(); err != nil {
		return 0, err
	}
	version, written := w.origin.commit(0), make(chan error, 1)
	var began time.Time
	go func() {
		began = time.Now()
		written <- w.writer.invalidate(w.origin.keys[0], version)
	}()
	for patience := time.After(time.Minute); ; {
		select {
		case <-patience:
			return 0, errors.Join(fmt.Errorf("version %d was not heard of in a minute", version), <-written)
		case <-w.heard:
		}
		asked := time.Now()
		if got, err := w.reader.read(w.origin.keys); err != nil || got == version {
			err = errors.Join(err, <-written)
			return asked.Sub(began), err
		}
	}
}

// holdCopy reads until the reader answers locally, and forgets what its own fill made it hear.
func (w *watch) holdCopy() error {
	for range 100 {
		before := w.reader.fetches()
		if _, err := w.reader.read(w.origin.keys); err != nil {
			return err
		}
		if w.reader.fetches() == before {
			select {
			case <-w.heard:
			default:
			}
			return nil
		}
	}
	return errors.New("the reader keeps no local copy")
}
