package counter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis serves nobody else during a script, so a send has keys of at most this weight.
const sendWeight = 1000

// sender moves sums from the table to Redis. Sends are numbered, and one is repeated unchanged until Redis confirms it.
type sender[K comparable] struct {
	member    *member
	table     *table[K]
	makeRoom  func() // asks for a save
	pace      timing
	wake      chan struct{}
	stopped   chan struct{}
	confirmed atomic.Uint64 // the number of the last send that Redis has confirmed

	// The send under way, which only run touches until it has stopped.
	cells []*cell[K]
	pairs []string

	mu      sync.Mutex // guards next and failure
	next    *pass
	failure error // of the last pass
}

// pass is an attempt to send all that was waiting when it began.
type pass struct {
	done chan struct{}
	err  error
}

func newSender[K comparable](m *member, t *table[K], makeRoom func(), pace timing) *sender[K] {
	return &sender[K]{
		member: m, table: t, makeRoom: makeRoom, pace: pace,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), next: &pass{done: make(chan struct{})},
	}
}

func (s *sender[K]) run(ctx context.Context) {
	defer close(s.stopped)
	tick, quiet := time.NewTicker(s.pace.send), time.NewTimer(s.pace.check)
	defer tick.Stop()
	defer quiet.Stop()
	for wake := s.wake; ; {
		select {
		case <-ctx.Done():
			return
		case <-quiet.C:
			if len(s.cells) == 0 {
				_ = s.check(ctx) // it is counted, and nothing waits for it
			}
			quiet.Reset(s.pace.check)
			continue
		case <-tick.C:
		case <-wake:
		}
		before := s.confirmed.Load()
		if wake = s.wake; s.runPass(ctx) != nil {
			wake = nil // those who wait in Sync must not hammer a Redis that is in trouble
		}
		if s.confirmed.Load() != before {
			quiet.Reset(s.pace.check)
		}
	}
}

func (s *sender[K]) runPass(ctx context.Context) error {
	s.mu.Lock()
	p := s.next
	s.next = &pass{done: make(chan struct{})}
	s.mu.Unlock()

	p.err = s.sendAll(ctx)
	if errors.Is(p.err, ErrFull) || errors.Is(p.err, ErrOverflow) {
		s.makeRoom()
	}
	if p.err != nil && ctx.Err() == nil {
		s.member.report.warn("Redis is not taking a counter's adds, which wait in memory", p.err)
	}
	s.mu.Lock()
	s.failure = p.err
	s.mu.Unlock()
	close(p.done)
	return p.err
}

func (s *sender[K]) sendAll(ctx context.Context) (overflow error) {
	for left := s.table.length(); len(s.cells) > 0 || left > 0; {
		if len(s.cells) == 0 {
			if left -= s.gather(left); len(s.cells) == 0 {
				break
			}
		}
		r, err := s.deliver(ctx)
		if err != nil {
			return err
		}
		s.confirmed.Add(1)
		s.member.report.sends.Add(1)
		for at, c := range s.cells {
			_, refused := slices.BinarySearch(r.refused, at)
			if s.table.settle(c, refused); refused {
				overflow = fmt.Errorf("in Redis, key %q waits for a save: %w", c.spelled, ErrOverflow)
			}
		}
		s.cells, s.pairs = nil, nil
	}
	return overflow
}

// gather makes the next send out of at most so many cells, and returns how many it took.
func (s *sender[K]) gather(most int) (taken int) {
	for load := 0; taken < most && load < sendWeight; taken++ {
		if c, delta := s.table.take(s.confirmed.Load()+1, len(s.cells)); c != nil {
			s.cells, s.pairs = append(s.cells, c), append(s.pairs, c.spelled, strconv.FormatInt(delta, 10))
			load += weight(c.spelled)
		}
	}
	return taken
}

// deliver returns once Redis has the send under way.
func (s *sender[K]) deliver(ctx context.Context) (receipt, error) {
	for {
		if r, err := s.exchange(ctx); err != nil || r.seq == s.confirmed.Load()+1 {
			return r, err
		}
	}
}

// check sends nothing, to see that Redis still has what it confirmed. No send may be under way.
func (s *sender[K]) check(ctx context.Context) error {
	_, err := s.exchange(ctx)
	return err
}

func (s *sender[K]) exchange(ctx context.Context) (receipt, error) {
	var answer sent
	report := s.member.report
	err := s.member.do(ctx, func(m *membership) (err error) {
		if answer, err = s.member.store.send(ctx, m.token, m.now(), m.seq, s.confirmed.Load()+1, s.table.bound, s.pairs); err != nil {
			return err
		}
		// The lost sends are not repeated: they may have been saved before Redis went back.
		if answer.seq < m.seq {
			report.losses.Add(1)
			report.alarm("Redis has gone back, as by a failover or a restore, and lost adds that it had confirmed",
				slog.Time("since", answer.seen))
		}
		m.seq = answer.seq
		report.unsaved.Store(answer.unsaved)
		return nil
	})
	return answer.receipt, err
}

// sync waits for a pass that begins after the call, and succeeds.
func (s *sender[K]) sync(ctx context.Context) error {
	for s.table.waiting() > 0 {
		s.mu.Lock()
		p := s.next
		s.mu.Unlock()
		select {
		case s.wake <- struct{}{}:
		default:
		}
		select {
		case <-p.done:
			if p.err == nil || errors.Is(p.err, redis.ErrClosed) {
				return p.err
			}
		case <-s.stopped:
			if s.table.waiting() > 0 {
				return ErrClosed
			}
		case <-ctx.Done():
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.failure != nil {
				return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), s.failure)
			}
			return ctx.Err()
		}
	}
	return nil
}

// unconfirmed counts the keys that were left when run stopped, and spells a few.
func (s *sender[K]) unconfirmed() (count int, first []string) {
	for _, c := range s.table.cells.Range {
		c.lock()
		if c.sum != 0 || c.flying {
			if count++; count <= fewKeys {
				first = append(first, c.spelled)
			}
		}
		c.unlock()
	}
	return count, first
}
