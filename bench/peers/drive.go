package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// many is how many goroutines a busy service has in the cache at once.
const many = 64

// A worker does a little work each time that it is called, and says how many operations that was.
type worker func() (int, error)

func workers(n int, build func(i int) worker) []worker {
	all := make([]worker, n)
	for i := range all {
		all[i] = build(i)
	}
	return all
}

func parallel(n int, work func(i int) error) error {
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}

// forEach does the work for each id below n, highest first.
func forEach(n, goroutines int, work func(id int) error) error {
	var taken atomic.Int64
	return parallel(goroutines, func(int) (err error) {
		for id := n - int(taken.Add(1)); id >= 0 && err == nil; id = n - int(taken.Add(1)) {
			err = work(id)
		}
		return err
	})
}

// A tally is what one round got done.
type tally struct{ ops, seconds float64 }

func (t tally) rate() float64 { return t.ops / t.seconds }

// flatOut calls each worker over and over, on a goroutine of its own, for d and at least once.
func flatOut(d time.Duration, crew []worker) (tally, error) {
	var stop atomic.Bool
	var total atomic.Int64
	began := time.Now()
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	err := parallel(len(crew), func(i int) error {
		for done := 0; ; {
			n, err := crew[i]()
			if done += n; err != nil || stop.Load() {
				total.Add(int64(done))
				return err
			}
		}
	})
	return tally{float64(total.Load()), time.Since(began).Seconds()}, err
}

// paced calls the workers in turn, perSecond times a second in all. One that falls behind catches up.
func paced(d time.Duration, perSecond int, crew []worker) (tally, error) {
	began, gap := time.Now(), time.Second/time.Duration(perSecond)
	return flatOut(d, workers(len(crew), func(i int) worker {
		due := time.Duration(i) * gap
		return func() (int, error) {
			time.Sleep(due - time.Since(began))
			due += time.Duration(len(crew)) * gap
			return crew[i]()
		}
	}))
}

// beside is paced, while other work goes on.
func beside(d time.Duration, perSecond int, crew []worker, other func() (tally, error)) (done, otherDone tally, err error) {
	var group errgroup.Group
	group.Go(func() (err error) {
		otherDone, err = other()
		return err
	})
	done, err = paced(d, perSecond, crew)
	err = errors.Join(err, group.Wait())
	return done, otherDone, err
}

// reader reads ids round and round, size at a call, and checks that it got their rows, which must not change.
func reader(in *instance, o *origin, ids []int, size int) worker {
	type batch struct {
		keys     []string
		versions int64
	}
	var batches []batch
	// A request's key is never the very string that a cache holds, which would compare equal without being read.
	spelled := map[int]string{}
	for chunk := range slices.Chunk(ids, size) {
		b := batch{keys: make([]string, len(chunk))}
		for i, id := range chunk {
			if spelled[id] == "" {
				spelled[id] = strings.Clone(o.keys[id])
			}
			b.keys[i] = spelled[id]
			b.versions += o.versions[id].Load()
		}
		batches = append(batches, b)
	}
	cursor := new(struct {
		at int
		_  [120]byte // keeps other workers' cursors off its cache line
	})
	return func() (int, error) {
		b := &batches[cursor.at]
		if cursor.at++; cursor.at == len(batches) {
			cursor.at = 0
		}
		versions, err := in.read(b.keys)
		if err == nil && versions != b.versions {
			err = fmt.Errorf("wrong values: the versions of %q add up to %d, not %d", b.keys, versions, b.versions)
		}
		return len(b.keys), err
	}
}

// An entrant is one row of a table. Each round gives one sample of each of its figures.
type entrant struct {
	name  string
	round func() ([]sample, error)
	// goal is for the first entrant's first figure, divided by this one's.
	goal *goal
}

// compare gives the entrants turns, on each number of cores, and reports each beside the first.
func (r *rig) compare(entrants ...entrant) error {
	for _, cores := range r.cores {
		runtime.GOMAXPROCS(cores)
		rows := make([]row, len(entrants))
		for round := range 1 + r.rounds {
			if round == 0 && r.cold {
				continue
			}
			for turn := range entrants {
				i := (round + turn) % len(entrants)
				runtime.GC() // nobody pays for another's garbage
				var samples []sample
				var err error
				pprof.Do(ctx, pprof.Labels("timed", entrants[i].name), func(context.Context) { samples, err = entrants[i].round() })
				if err != nil {
					return fmt.Errorf("%s: %w", entrants[i].name, err)
				}
				if round > 0 { // the first only warms up
					rows[i].add(samples...)
				}
			}
		}
		for i, e := range entrants {
			if i > 0 {
				rows[i].add(sample{ratio, rows[0].Figures[0].Median / rows[i].Figures[0].Median, e.goal})
			}
			if err := r.report(cores, e.name, rows[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// measure is compare for a trial of nearcache alone.
func (r *rig) measure(round func() ([]sample, error)) error { return r.compare(entrant{round: round}) }

func (r *rig) report(cores int, subject string, measured row) error {
	for i, f := range measured.Figures {
		if f.Goal == nil || !f.Goal.required {
			continue
		} else if !f.met() {
			return fmt.Errorf("%s did other work than the case names: %s %s, not %s", subject, f.Name, f.format(f.Median), f.target())
		}
		measured.Figures[i].Goal = nil
	}
	measured.Table, measured.Case, measured.Subject = r.table, r.caseName(cores), subject
	r.results.Rows = append(r.results.Rows, measured)
	return nil
}
