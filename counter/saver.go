package counter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

// A lease is renewed this often in its length, and an instance that is shutting down looks at another's ten times as often.
const renewals = 5

// saver moves batches from Redis to the database.
//
// One instance saves at a time, under a lease that needs no clock in Redis: the holder keeps raising a beat, and
// another takes over once it has seen the beat stand still for a lease's length. No count rests on the lease. Two that
// both think they hold it are given the same batch, whose ID the database takes once.
type saver[K comparable] struct {
	member   *member
	spelling spelling[K]
	save     func(context.Context, Batch[K]) error
	every    time.Duration
	bound    int
	pace     timing

	wake, finishing, stopped chan struct{}

	// Only run touches these.
	beat   string    // as last seen
	beatAt time.Time // when it was first seen
	saved  string    // the ID of a batch that Redis may not know to be saved

	anyAside bool      // Redis may hold batches that are set aside
	retryAt  time.Time // none of those is offered before this
}

func newSaver[K comparable](m *member, s spelling[K], opts Options[K], pace timing) *saver[K] {
	return &saver[K]{
		member: m, spelling: s, save: opts.Save, every: opts.SaveEvery, bound: opts.MaxKeys, pace: pace, anyAside: true,
		wake: make(chan struct{}, 1), finishing: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// hurry asks for a round now, unless the last one failed.
func (s *saver[K]) hurry() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// finish asks for a last round, and waits for it.
func (s *saver[K]) finish(ctx context.Context) {
	close(s.finishing)
	select {
	case <-s.stopped:
	case <-ctx.Done():
	}
}

func (s *saver[K]) run(ctx context.Context) {
	defer close(s.stopped)
	for wait, wake := s.every, s.wake; ; {
		eager := false
		select {
		case <-ctx.Done():
			return
		case <-s.finishing:
			s.lastRound(ctx)
			return
		case <-wake:
			eager = true
		case <-time.After(wait):
		}
		outcome, err := s.round(ctx, eager, 1)
		if err != nil && ctx.Err() == nil {
			s.member.report.warn("a counter is not being saved, and its counts wait in Redis", err)
		}
		if wait, wake = s.every, s.wake; err != nil {
			wake = nil
		}
		if err != nil || outcome == busy {
			wait = min(wait, s.pace.lease)
		}
	}
}

// lastRound waits a while for another saver, which may be shutting down too, and may have sealed before our last send.
func (s *saver[K]) lastRound(ctx context.Context) {
	for began := time.Now(); ; {
		// The first time round the hash may start in the middle.
		outcome, err := s.round(ctx, true, 2)
		if err != nil && ctx.Err() == nil {
			s.member.report.warn("a counter has shut down unsaved, and its counts wait in Redis", err)
		}
		if err != nil || outcome != busy || time.Since(began) > 2*s.pace.lease || !tasks.Sleep(ctx, s.pace.lease/renewals/10) {
			return
		}
	}
}

// round saves batch after batch until it has been round the hash so many times. Unless eager, it does nothing if
// another instance has saved since the last round, so the fleet saves about once per SaveEvery whatever its size.
func (s *saver[K]) round(ctx context.Context, eager bool, laps int) (outcome string, err error) {
	if err := s.retryAside(ctx); err != nil {
		return "", err
	}
	for done := 0; done < laps*s.classes() && err == nil; {
		var t turn
		if t, err = s.turn(ctx, request{want: take}, eager); err != nil || t.outcome == idle || t.outcome == busy {
			return t.outcome, err
		}
		if t.id != "" {
			err = s.offer(ctx, t)
		}
		if err != nil && ctx.Err() == nil {
			err = s.setAside(ctx, t, err)
		}
		if t.outcome == last {
			done++
		}
	}
	// After a failure too: another instance may reach the database where this one cannot.
	t, releaseErr := s.turn(ctx, request{want: release}, eager)
	return t.outcome, errors.Join(err, releaseErr)
}

func (s *saver[K]) turn(ctx context.Context, q request, eager bool) (t turn, err error) {
	report := s.member.report
	q.saved = s.saved
	if !eager {
		q.since = s.beat
	}
	if time.Since(s.beatAt) >= s.pace.lease {
		q.stalled = s.beat
	}
	ask := func(m *membership) (err error) {
		q.offered, q.now = m.offered, m.now()
		if t, err = s.member.store.turn(ctx, m.token, q); err == nil {
			m.offered = t.offered
		}
		return err
	}
	for err = s.member.do(ctx, ask); err == nil && t.outcome == undone; err = s.member.do(ctx, ask) {
		report.repeats.Add(1)
		report.alarm("Redis has gone back, as by a failover or a restore, to before it gave out a batch; "+
			"its adds may be counted twice", slog.Int64("batches", q.offered-t.offered))
	}
	if err != nil {
		return turn{}, err
	}
	s.saved, s.anyAside = "", t.aside > 0
	if q.want != retry && t.beat != s.beat { // the take that follows a retry must still see that another has saved
		s.beat, s.beatAt = t.beat, time.Now()
	}
	report.unsaved.Store(t.unsaved)
	report.aside.Store(t.aside)
	return t, nil
}

// offer calls Save, and renews the lease until it returns or its time is up. A Save that ignores its context thus
// loses the batch to another instance, and is not called again here until it returns.
func (s *saver[K]) offer(ctx context.Context, t turn) error {
	saving, cancel := context.WithTimeout(ctx, s.pace.save)
	defer cancel()
	done := guard.Go("Save", func() error {
		batch, err := s.read(t)
		if err != nil {
			return err
		}
		return s.save(saving, batch)
	})
	for {
		select {
		case err := <-done:
			if err != nil {
				s.member.report.saveErrors.Add(1)
				keys := t.keys()
				return fmt.Errorf("batch %s, of %d keys such as %q: %w", t.id, len(keys), keys[:min(len(keys), fewKeys)], err)
			}
			s.member.report.saves.Add(1)
			s.saved = t.id
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(s.pace.lease / renewals):
			if saving.Err() == nil {
				// A renewal that fails costs at most the lease.
				_ = s.member.do(saving, func(m *membership) error {
					_, _, err := s.member.store.run(saving, renewScript, m.token)
					return err
				})
			}
		}
	}
}

// read fails for the whole batch if it cannot read one key, so that it stays for an instance that can.
func (s *saver[K]) read(t turn) (Batch[K], error) {
	batch, r := Batch[K]{ID: t.id, Deltas: make(map[K]int64, len(t.pairs)/2)}, reply{words: t.pairs}
	for len(r.words) > 0 {
		spelled := r.text()
		key, err := s.spelling.read(spelled)
		if err != nil {
			return batch, fmt.Errorf("cannot read the key %q; give a counter a new Name when its key type changes: %w", spelled, err)
		}
		batch.Deltas[key] = r.number()
	}
	return batch, r.err
}
