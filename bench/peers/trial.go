package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// ctx has no deadline, which is the cheapest context for every contender.
var ctx = context.Background()

var (
	oneAndTwo = []int{1, 2}
	two       = []int{2}
)

// A trial is one set-up. Measuring it on some number of cores is a case.
type trial struct {
	table, name string
	cores       []int
	run         func(*rig) error
}

func (t trial) caseName(cores int) string { return fmt.Sprintf("%s/%dcpu", t.name, cores) }

func choose(c config) (chosen []trial) {
	for _, t := range slices.Concat(hitTrials(), keyedTrials(), writeTrials(), callTrials(), mixedTrials(), traceTrials(c.traces), hitRatioTrials(), growthTrials(), memoryTrials(), admissionTrials(), busTrials()) {
		t.cores = slices.DeleteFunc(slices.Clone(t.cores), func(cores int) bool { return !c.only.MatchString(t.caseName(cores)) })
		if len(t.cores) > 0 {
			chosen = append(chosen, t)
		}
	}
	return chosen
}

// A rig is what a trial runs on: a Redis of its own, and all that must be closed after it.
type rig struct {
	config
	trial
	server   *testbed.Server
	results  *results
	distance distance // of go-redis clients from the server
	cold     bool     // each round starts anew, and warms itself up
	origins  int
	closers  []func()
	fault    error // of a request for usage
}

// runTrials goes on after a trial fails, and returns what the others measured.
func runTrials(c config, trials []trial, progress io.Writer) (*results, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	all := &results{Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, CPUs: runtime.NumCPU(), Rounds: c.rounds, Round: c.round.String(), Shrink: c.shrink}
	var failures error
	for i, t := range trials {
		server, err := testbed.StartServer()
		if err != nil {
			return all, errors.Join(failures, err)
		}
		fmt.Fprintf(progress, "%d/%d %s", i+1, len(trials), t.name)
		began := time.Now()
		r := &rig{config: c, trial: t, server: server, results: all}
		runtime.GOMAXPROCS(slices.Max(t.cores))
		err = r.briefly(func() error {
			r.onClose(server.Close)
			all.Redis = server.Admin().InfoMap(ctx, "server").Item("Server", "redis_version")
			return t.run(r)
		})
		if err = errors.Join(err, r.fault); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", t.name, err))
		}
		fmt.Fprintf(progress, " %.1fs\n", time.Since(began).Seconds())
	}
	return all, failures
}

// briefly closes whatever work opens.
func (r *rig) briefly(work func() error) error {
	older := len(r.closers)
	defer func() {
		for _, closer := range slices.Backward(r.closers[older:]) {
			closer()
		}
		r.closers = slices.Delete(r.closers, older, len(r.closers))
	}()
	return work()
}

func (r *rig) onClose(closer func()) { r.closers = append(r.closers, closer) }

// scaled applies -shrink to a count, and leaves enough for each of many goroutines to have its own.
func (r *rig) scaled(n int) int { return max(n/r.shrink, min(n, many)) }

// scaledBytes applies -shrink to local memory, and leaves enough for the tables.
func (r *rig) scaledBytes(n int64) int64 { return max(n/int64(r.shrink), 1<<20) }

func byteSize(n int) string {
	if n < 1000 {
		return strconv.Itoa(n) + "B"
	}
	return strconv.Itoa(n/1000) + "KB"
}

func count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return strconv.Itoa(n/1000) + "k"
}

// tenfold makes a trial of nearcache alone at its usual size, and one at ten times that.
func tenfold(table, name string, usual int, run func(r *rig, size int) error) (trials []trial) {
	for _, size := range []int{usual, 10 * usual} {
		trials = append(trials, trial{table, fmt.Sprintf(name, count(size)), two, func(r *rig) error { return run(r, size) }})
	}
	return trials
}
