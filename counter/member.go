package counter

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Redis forgets a member that it has not heard from for this long, so that crashed instances do not pile up.
const memberLife = 7 * 24 * time.Hour

// member is this instance's entry in the counter's hash. Redis takes no send from an instance that has none, so the
// entry both keeps a retry from counting twice and shows when Redis has lost data.
type member struct {
	store  *store
	report *report

	joining *semaphore.Weighted // lets the sender and the saver share one entry
	current atomic.Pointer[membership]

	onSilence atomic.Pointer[context.CancelFunc] // if set, it is called when Redis does not answer
}

// membership lasts from a join until Redis loses the entry.
type membership struct {
	token     string
	redisTime time.Time
	joined    time.Time

	seq     uint64 // the last send that Redis should have; only the sender uses it
	offered int64  // the number of the last batch that Redis gave out; only the saver uses it
}

// now is Redis's time. Some servers refuse TIME in a script, and an instance's wall clock may be anywhere.
func (m *membership) now() time.Time { return m.redisTime.Add(time.Since(m.joined)) }

func newMember(s *store, r *report) *member {
	return &member{store: s, report: r, joining: semaphore.NewWeighted(1)}
}

// token is empty until the instance has joined.
func (m *member) token() string {
	if current := m.current.Load(); current != nil {
		return current.token
	}
	return ""
}

// do runs a command as a member, joining first if need be, and again if Redis has lost the entry.
func (m *member) do(ctx context.Context, command func(*membership) error) error {
	err := m.try(ctx, command)
	if errors.Is(err, errUnknown) {
		err = m.try(ctx, command)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errRedisFull) {
		m.report.redisErrors.Add(1)
	}
	if giveUp := m.onSilence.Load(); giveUp != nil && (errors.Is(err, errSilent) || os.IsTimeout(err)) {
		(*giveUp)()
	}
	return err
}

func (m *member) try(ctx context.Context, command func(*membership) error) error {
	current, err := m.join(ctx)
	if err != nil {
		return err
	}
	if err = command(current); errors.Is(err, errUnknown) && m.current.CompareAndSwap(current, nil) {
		m.report.losses.Add(1)
		m.report.alarm("Redis has lost a counter's data, as by eviction, a flush, a restart or a failover; " +
			"unsaved adds may be lost or counted twice")
	}
	return err
}

func (m *member) join(ctx context.Context) (*membership, error) {
	if err := m.joining.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.joining.Release(1)
	if current := m.current.Load(); current != nil {
		return current, nil
	}
	now, err := m.store.time(ctx)
	if err != nil {
		return nil, err
	}
	// Each attempt has a token of its own, so one that arrives late makes an entry that nobody uses.
	fresh := &membership{token: rand.Text(), redisTime: now, joined: time.Now()}
	if _, _, err := m.store.run(ctx, joinScript, fresh.token, seconds(now)); err != nil {
		return nil, err
	}
	m.current.Store(fresh)
	return fresh, nil
}

// leave only tidies up: an entry that stays is forgotten in time.
func (m *member) leave(ctx context.Context) { _, _, _ = m.store.run(ctx, leaveScript, m.token()) }
