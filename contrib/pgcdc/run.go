package pgcdc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/nearcache/nearcache/contrib/pgcdc/internal/pace"
)

const (
	retryEvery = time.Second // also how often a standby asks for the slot
	lagWarning = 5 * time.Second
)

// run is the state of one call of Run.
type run struct {
	*Follower
	pace     pace.Pace
	db       database
	sink     *sink
	receipts *receipts
	recoder  *recoder // set once the server has failed to convert a row

	checked bool   // the checks have passed once
	refused string // the error that ended the last stream, if the server sent it
}

var (
	errStandby = errors.New("another follower holds the slot")
	errAgain   = errors.New("the stream is to start again at once")
)

func (r *run) loop(ctx context.Context) error {
	for {
		err := r.follow(ctx)
		_, unfit := errors.AsType[*SetupError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case !r.checked && unfit:
			return err
		case !r.checked && hasCode(err, badLogin, badPassword, noDatabase, notAllowed):
			return fmt.Errorf("pgcdc: %w", err)
		case errors.Is(err, errAgain):
			continue
		case errors.Is(err, errStandby) || hasCode(err, objectInUse):
			r.sink.refusals.forget()
			r.status.connected(false)
		default:
			r.status.disconnected()
			r.status.report(postgresFault, err)
		}
		if sleep(ctx, retryEvery) != nil {
			return nil
		}
	}
}

// follow takes the slot, and reads from it until something fails.
func (r *run) follow(ctx context.Context) error {
	found, err := r.look(ctx, 0)
	if err != nil {
		return err
	}
	if !r.checked {
		if err := found.err(); err != nil {
			return err
		}
		r.checked = true
		for _, warning := range found.warnings {
			r.opts.Logger.Warn(warning)
		}
	}
	if slot := found.server.Slot; slot.Active {
		r.status.rewind(slot.end())
		r.status.reached(point{position: slot.Confirmed}, slot.end())
		return errStandby
	}
	s, err := dialStream(ctx, r.postgres, newDecoder(r.db, r.rules, r.status, r.recoder))
	if err != nil {
		return err
	}
	err = r.stream(ctx, s, found)
	s.close()
	return r.mend(ctx, s, err)
}

func (r *run) stream(ctx context.Context, s *stream, found *survey) error {
	if prefix := receiptPrefix(r.rules, s.history, r.opts.Slot); r.receipts == nil || r.receipts.prefix != prefix {
		r.receipts = newReceipts(r.rdb, prefix, r.opts.RedisTimeout)
	}
	r.status.rewind(s.end)
	if err := r.prepareSlot(ctx, found); err != nil {
		return err
	}
	if err := s.start(ctx, r.opts); err != nil {
		return err
	}
	var known atomic.Pointer[shapes] // the tables as the caches know them; nil until the receipts have been read
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.read(ctx) })
	group.Go(func() error { return r.watch(ctx, s, &known) })
	group.Go(func() error {
		if err := r.resume(ctx, s.released.get(), found.shapes); err != nil {
			return err
		}
		known.Store(&found.shapes)
		group.Go(func() error { return r.release(ctx, s, &known) })
		return r.apply(ctx, s)
	})
	return group.Wait()
}

// mend answers the cause of a stream's end, where trying again would not.
func (r *run) mend(ctx context.Context, s *stream, cause error) error {
	refusal := cmp.Or(s.refusal, &pgconn.PgError{})
	repeated := refusal.Message == r.refused
	r.refused = refusal.Message
	if s.refusal == nil && !errors.Is(cause, errDoubt) {
		return cause
	}
	r.awaitFree(ctx, s.conn.PID())
	switch {
	case s.refusal == nil:
		r.status.update(func(s *Stats) { s.Replays++ })
		r.opts.Logger.Warn("Redis may have lost writes that it had confirmed; reading the log again from the slot", "cause", cause)
		return errAgain
	case hasCode(refusal, badBytes, untranslatable) && r.recoder == nil:
		r.recoder = &recoder{r.db, s.conn.ParameterStatus("server_encoding")}
		r.opts.Logger.Info("a row has no spelling in UTF-8; from now on only keys are converted", "encoding", r.recoder.encoding)
		return errAgain
	case hasCode(refusal, undefinedObject, wrongState):
		// The log holds changes from a time when the publication did not exist. PostgreSQL cannot send them.
		return errors.Join(refusal, r.dropSlot(ctx))
	case repeated && slices.ContainsFunc(unsendable, func(class string) bool { return strings.HasPrefix(refusal.Code, class) }):
		r.status.update(func(s *Stats) { s.Unmapped++ })
		r.opts.Logger.Error("PostgreSQL cannot send a change, so every cache is to be cleared", "error", refusal)
		return errors.Join(refusal, r.dropSlot(ctx))
	}
	return cause
}

// unsendable is the classes of error that a row itself can cause, such as one whose text passes 1 GB: bad data, a limit,
// and an internal error.
var unsendable = []string{"22", "54", "XX"}

// apply is the path of every change: wait until readers can see it, tell Redis, and only then count it as applied.
func (r *run) apply(ctx context.Context, s *stream) error {
	at := point{position: s.applied.get()}
	for {
		b, err := gather(ctx, s.steps)
		if err != nil {
			return err
		}
		next := time.Now().Add(batchEvery)
		if b.changes > 0 {
			r.status.began(b)
			if err := r.db.awaitVisible(ctx, b.xids); err != nil {
				return err
			}
			if err := r.sink.confirm(ctx, b.writes); err != nil {
				return err
			}
		}
		r.sink.settle(ctx) // the server's keepalives bring this round while no row changes
		at = at.after(b)
		r.status.finished(b)
		r.status.reached(at, s.end)
		s.applied.advance(b.position)
		if b.changes > 0 && len(s.steps) < batchSteps/2 {
			time.Sleep(time.Until(next))
		}
	}
}

// look surveys the database. It fails only for what stops every rule; a fault in one table must not hold up the rest.
func (r *run) look(ctx context.Context, applied pglogrepl.LSN) (*survey, error) {
	found, err := r.survey(ctx, r.db)
	if err != nil {
		return nil, err
	}
	slot := found.server.Slot
	heldBack := max(int64(applied)-int64(slot.Confirmed), 0)
	r.status.measured(max(slot.Lag-heldBack, 0), slot.Retained)
	if found.blocked {
		return nil, found.err()
	}
	if r.checked {
		r.status.report(setupFault, found.err())
	}
	return found, nil
}

// watch looks for what the log does not tell. Its failure also ends the stream when the server shuts down, which
// would otherwise wait for this follower, and so for Redis.
func (r *run) watch(ctx context.Context, s *stream, known *atomic.Pointer[shapes]) error {
	for {
		if err := sleep(ctx, r.pace.WatchEvery); err != nil {
			return err
		}
		found, err := r.look(ctx, s.applied.get())
		if err != nil {
			return err
		}
		if was := known.Load(); was != nil {
			known.Store(r.clearReshaped(ctx, *was, found.shapes))
		}
		if stats := r.Stats(); stats.Lag > lagWarning {
			r.status.warn("invalidations are late", "lag", stats.Lag.Round(time.Second), "lag_bytes", stats.LagBytes)
		}
	}
}

// clearReshaped clears the caches of tables that were altered, rewritten or swapped, that gained or lost a partition,
// or that were out of the publication for a time. Each can change what readers get, with no row in the log.
// It returns the shapes that the caches then know.
func (r *run) clearReshaped(ctx context.Context, was, now shapes) *shapes {
	known := slices.Clone(was)
	for i, changed := range r.rules {
		if now[i] == was[i] {
			continue
		}
		if r.sink.send(ctx, clearAll([]*rule{changed})) != nil {
			break // the next look tries again
		}
		known[i] = now[i]
		r.opts.Logger.Info("cleared a cache, since its table changed with no row in the log", "table", changed.tableName(), "cache", changed.cache.name)
	}
	return &known
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// poll calls try, at first without a pause to speak of, until it is done or fails.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if done, err := try(); done || err != nil {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}
