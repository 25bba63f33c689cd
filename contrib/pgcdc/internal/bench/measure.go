package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/tiered"
)

const (
	probeEvery = 20 * time.Millisecond
	update     = "UPDATE products SET price = price + 1, version = version + 1 WHERE id = "
)

type measurement struct {
	rate               float64
	updates, confirmed uint64 // the probes' included
	catchUp            time.Duration
	delays             []time.Duration // sorted
}

func (s settings) probes() int { return int(s.duration / probeEvery) }

// measure runs pgbench at a rate, or with 0 as fast as it can, and probes meanwhile.
func (r *rig) measure(ctx context.Context, rate float64) (*measurement, error) {
	m := &measurement{delays: make([]time.Duration, r.probes())}
	before := r.follower.Stats().Changes
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := r.pgbench(rate, m); err != nil {
			return err
		}
		ended := time.Now()
		m.updates += uint64(len(m.delays))
		defer func() { m.catchUp = time.Since(ended) }()
		return await(ctx, func() (bool, error) {
			m.confirmed = r.follower.Stats().Changes - before
			return m.confirmed >= m.updates, nil
		})
	})
	// Probes keep to a schedule and do not wait for each other, so a stall counts once for each that it delays.
	began := time.Now()
	for i := 0; i < len(m.delays) && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * probeEvery)))
		r.lastRow++
		row := r.lastRow
		group.Go(func() (err error) {
			m.delays[i], err = r.probe(ctx, row)
			return err
		})
	}
	err := group.Wait()
	slices.Sort(m.delays)
	return m, err
}

var pgbenchSummary = regexp.MustCompile(`(?s)actually processed: (\d+).*tps = ([\d.]+)`)

func (r *rig) pgbench(rate float64, m *measurement) error {
	args := []string{"--no-vacuum", "--protocol=prepared", "--file=-", "--jobs=2", fmt.Sprint("--client=", r.clients), fmt.Sprint("--time=", r.duration.Seconds())}
	if rate > 0 {
		args = append(args, fmt.Sprint("--rate=", rate))
	}
	cmd := r.pg.Command("pgbench", args...)
	cmd.Stdin = strings.NewReader(fmt.Sprintf("\\set id random(1, %d)\n%s:id;\n", r.rows, update))
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("pgbench: %w: %s", err, output)
	}
	summary := pgbenchSummary.FindStringSubmatch(string(output))
	if summary == nil {
		return fmt.Errorf("pgbench printed no summary: %s", output)
	}
	if m.updates, err = strconv.ParseUint(summary[1], 10, 64); err != nil {
		return err
	}
	m.rate, err = strconv.ParseFloat(summary[2], 64)
	return err
}

// probe times one row, from before its COMMIT is sent until a read finds it in neither tier.
func (r *rig) probe(ctx context.Context, row int) (time.Duration, error) {
	if err := await(ctx, func() (bool, error) {
		entry, err := r.cache.GetEntry(ctx, row)
		return entry.Source == tiered.SourceLocal, err
	}); err != nil {
		return 0, err
	}
	tx, err := r.pool.Begin(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if _, err := tx.Exec(ctx, update+"$1", row); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := tx.Commit(ctx); err != nil {
		return 0, err
	}
	// It looks after each message. Probes that polled would starve a follower that has fallen behind.
	for patience := time.After(longestWait); ; {
		heard, asked := *r.heard.Load(), time.Now()
		if entry, err := r.cache.GetEntry(ctx, row); err != nil || entry.Source == tiered.SourceOrigin {
			return asked.Sub(began), err
		}
		select {
		case <-heard:
		case <-time.After(time.Second): // a flush drops copies without a message
		case <-patience:
			return 0, errGaveUp
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}
