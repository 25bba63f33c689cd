package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	retryEvery = time.Second // also how often a standby asks for the slot
	lagWarning = 5 * time.Second
)

// run is the state of one call of Run.
type run struct {
	*Follower
	db     database
	sink   *sink
	shapes map[*rule]string // of each rule's tables, as the caches last knew them; nil until the checks have passed
}

var errStandby = errors.New("another follower holds the slot")

func (r *run) loop(ctx context.Context) error {
	defer r.status.disconnected()
	for {
		err := r.follow(ctx)
		_, unfit := errors.AsType[*SetupError](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case r.shapes == nil && unfit:
			return err
		case r.shapes == nil && hasCode(err, badLogin, badPassword, noDatabase, notAllowed):
			return fmt.Errorf("pgcdc: %w", err)
		case errors.Is(err, errStandby) || hasCode(err, objectInUse):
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
	found, err := r.look(ctx)
	if err != nil {
		return err
	}
	if r.shapes == nil {
		if err := found.err(); err != nil {
			return err
		}
		r.shapes = found.shapes
		if found.server.Unlimited {
			r.opts.Logger.Warn("max_slot_wal_keep_size is not set: if no follower runs, the slot will fill the server's disk")
		}
	}
	from, err := r.prepareSlot(ctx, found.server.Slot)
	if err != nil {
		return err
	}
	s, err := openStream(ctx, r.postgres, r.opts, from, newDecoder(r.db, r.rules, r.opts.Logger))
	if err != nil {
		return err
	}
	r.status.connected(true)

	group, together := errgroup.WithContext(ctx)
	group.Go(func() error { return s.read(together) })
	group.Go(func() error { return r.apply(together, s) })
	group.Go(func() error { return r.watch(together) })
	err = group.Wait()
	s.close()
	if hasCode(err, undefinedObject) {
		// The log holds changes from a time when the publication did not exist. PostgreSQL cannot get past them.
		return errors.Join(err, r.dropSlot(ctx))
	}
	return err
}

// apply is the path of every change: wait until readers can see it, tell Redis, and only then let the slot advance.
func (r *run) apply(ctx context.Context, s *stream) error {
	for {
		b, err := gather(ctx, s.steps)
		if err != nil {
			return err
		}
		if b.changes > 0 {
			next := time.Now().Add(batchEvery)
			r.status.began(b)
			if err := r.db.awaitVisible(ctx, b.xids); err != nil {
				return err
			}
			if err := r.sink.confirm(ctx, b.writes); err != nil {
				return err
			}
			r.status.finished(b)
			s.advance(b.position)
			if len(s.steps) < batchSteps/2 {
				time.Sleep(time.Until(next))
			}
		}
		s.advance(b.position)
	}
}

// look surveys the database. It fails only for what stops every rule; a fault in one table must not hold up the rest.
func (r *run) look(ctx context.Context) (*survey, error) {
	found, err := r.survey(ctx, r.db)
	if err != nil {
		return nil, err
	}
	r.status.update(func(s *Stats) { s.LagBytes, s.RetainedBytes = found.server.Slot.Lag, found.server.Slot.Retained })
	if found.blocked {
		return nil, found.err()
	}
	if r.shapes != nil {
		r.status.report(setupFault, found.err())
	}
	return found, nil
}

// watch looks for what the log does not tell. Its failure also ends the stream when the server shuts down, which
// would otherwise wait for this follower, and so for Redis.
func (r *run) watch(ctx context.Context) error {
	for {
		if err := sleep(ctx, r.watchEvery); err != nil {
			return err
		}
		found, err := r.look(ctx)
		if err != nil {
			return err
		}
		r.clearReshaped(ctx, found.shapes)
		if stats := r.Stats(); stats.Lag > lagWarning {
			r.status.warn("invalidations are late", "lag", stats.Lag.Round(time.Second), "lag_bytes", stats.LagBytes)
		}
	}
}

// clearReshaped clears the caches of tables that were altered, rewritten or swapped, that gained or lost a partition,
// or that were out of the publication for a time. Each can change what readers get, with no row in the log.
func (r *run) clearReshaped(ctx context.Context, shapes map[*rule]string) {
	for changed, shape := range shapes {
		if shape == r.shapes[changed] {
			continue
		}
		if r.sink.send(ctx, clearAll([]*rule{changed})) != nil {
			return // the next look tries again
		}
		r.shapes[changed] = shape
		r.opts.Logger.Info("cleared a cache, since its table changed shape", "table", changed.tableName(), "cache", changed.cache.name)
	}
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
