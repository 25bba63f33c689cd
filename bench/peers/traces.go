package main

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

const traceTable = "Traces: 8 instances, 0.1% writes"

var fullHeap = metric{"heap of a full instance", "MiB"}

func traceTrials(paths []string) (trials []trial) {
	for _, c := range []struct{ size, mib int }{{2000, 8}, {200, 4}} {
		for _, path := range paths {
			name := fmt.Sprintf("trace/%s/%s/%dMiB", traceName(path), byteSize(c.size), c.mib)
			trials = append(trials, trial{traceTable, name, two, func(r *rig) error {
				return replayOnFleets(r, path, c.size, r.scaledBytes(int64(c.mib)<<20))
			}})
		}
	}
	return trials
}

// The contenders that the headline compares.
const (
	ourDefaults, ourTuned = "nearcache, defaults", "nearcache, tuned"
	asideDefaults         = "rueidisaside, defaults"
)

// replayOnFleets gives each contender a new fleet in each round, and takes that through the whole trace, from cold and without a
// pause. So all do the same work, none gains by having seen it before, and no copy ages while another contender has its turn.
func replayOnFleets(r *rig, path string, size int, localBytes int64) error {
	keys, err := readTrace(path)
	if err != nil {
		return err
	}
	ids, rows := number(keys[:r.scaled(len(keys))])
	warming := len(ids) / 6 // the start of the trace is not timed
	r.cold = true
	return r.enter([]contender{
		{ourDefaults, openNearcache(cacheOptions{}), nil},
		fast(contender{ourTuned, nearcache(tiered.AdmitAll).open, nil}),
		{asideDefaults, standard(openRueidisAside), nil},
		fast(contender{"rueidisaside, tuned", openLeanRueidisAside(0), nil}),
		fast(contender{"rueidisaside, tuned, 20 µs flush delay", openLeanRueidisAside(20 * time.Microsecond), nil}),
		fast(contender{"go-redis client-side cache", openClientSideCache, nil}),
	}, func(c contender) (func() ([]sample, error), error) {
		o := r.origin(rows, sized(size))
		s, heap, err := newFleet(o).prepare(r, c, localBytes)
		return func() (samples []sample, _ error) {
			err := r.briefly(func() (err error) {
				f := newFleet(o)
				if err := f.open(r, c, s); err != nil {
					return err
				}
				if _, err := f.replay(ids, 0, warming); err != nil {
					return err
				}
				samples, err = f.measure(func() (tally, error) { return f.replay(ids, warming, len(ids)) })
				return err
			})
			return append(samples, fullHeap.of(heap/(1<<20))), err
		}, err
	})
}

// replay deals ids[from:to] out in their order, a few at a time, to whichever goroutine of the fleet is free.
func (f *fleet) replay(ids []int, from, to int) (tally, error) {
	var taken, reads atomic.Int64
	began := time.Now()
	err := parallel(many, func(i int) error {
		for {
			at := from + int(taken.Add(request)) - request
			if at >= to {
				return nil
			}
			n, err := f.serve(f.instances[i%len(f.instances)], ids[at:min(at+request, to)], at)
			if reads.Add(int64(n)); err != nil {
				return err
			}
		}
	})
	return tally{float64(reads.Load()), time.Since(began).Seconds()}, err
}

// number gives each distinct key an id below rows.
func number(keys []string) (ids []int, rows int) {
	known := map[string]int{}
	for _, key := range keys {
		if _, ok := known[key]; !ok {
			known[key] = len(known)
		}
		ids = append(ids, known[key])
	}
	return ids, len(known)
}

func traceName(path string) string { return strings.TrimSuffix(filepath.Base(path), ".txt.gz") }

func readTrace(path string) (keys []string, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		keys = append(keys, lines.Text())
	}
	if len(keys) == 0 && lines.Err() == nil {
		return nil, errors.New("it has no keys")
	}
	return keys, lines.Err()
}
