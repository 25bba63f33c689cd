package tiered

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/tasks"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

const (
	writeChunk    = 256
	closePatience = 2 * time.Second
	// A bump cannot know every cache that shares its namespace, so Redis remembers it for at least this long.
	minBumpHold = time.Minute
)

// service is the write path to one service's caches, which a Client and a Writer share.
type service struct {
	opts   Options
	prefix string
	log    *logger
	link   *link.Link
	store  *remote.Store
	bus    *pubsub.Bus
	outbox *outbox
	hooks  watchers[*Hooks]
	drop   func(local.Mark) // on this instance

	writing     *tasks.Group
	longestHold atomic.Int64 // of the caches known here
}

// write is a change to Redis, and the local copies that it covers.
type write struct {
	remote.Write
	mark local.Mark
}

func newService(rdb redis.UniversalClient, opts Options, drop func(local.Mark)) (*service, error) {
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("tiered: Options.%w", err)
	}
	s := &service{opts: opts, prefix: escape(opts.Service) + ":", drop: drop, writing: tasks.NewGroup()}
	s.log = &logger{out: opts.Logger.With("service", opts.Service), next: map[[2]string]mono.Raw{}}
	var err error
	s.link, err = link.New(rdb, link.Options{Timeout: opts.RedisTimeout, ProbeKey: s.prefix + "#probe", Breaker: s.logBreaker})
	if err != nil {
		return nil, fmt.Errorf("tiered: %w", err)
	}
	s.store = remote.New(s.link)
	s.bus = pubsub.New(s.link, s.prefix+"#bus", s.logDenied)
	s.outbox = newOutbox(s)
	s.noteHold(minBumpHold)
	return s, nil
}

func (s *service) logBreaker(addr string, cause error) {
	if cause != nil {
		s.log.warn("Redis does not answer; its keys are read from the origin", slog.String("shard", addr), cause)
	} else {
		s.log.log(slog.LevelInfo, "Redis answers again", slog.String("shard", addr))
	}
}

func (s *service) logDenied(channel string, cause error) {
	s.log.warn("Redis forbids the bus, so other instances see a write only after MaxStaleness; grant it, "+
		"leaving out the channel for a user with allchannels, with ACL SETUSER <user> &"+channel+" +subscribe +publish", slog.String("channel", channel), cause)
}

func (s *service) noteHold(hold time.Duration) {
	for {
		if known := s.longestHold.Load(); known >= int64(hold) || s.longestHold.CompareAndSwap(known, int64(hold)) {
			return
		}
	}
}

func (s *service) bump(token string, mark local.Mark) write {
	return write{remote.Write{Key: token, Bump: true, Hold: time.Duration(s.longestHold.Load())}, mark}
}

func (s *service) dropTenant(ctx context.Context, tenant string) error {
	if tenant == "" {
		return fmt.Errorf("%w: DropTenant was given an empty string", ErrNoTenant)
	}
	token := s.tenantToken(tenant)
	return s.write(ctx, "", []write{s.bump(token, local.GroupMark(token))}, nil)
}

// write applies writes in chunks. prepare, if any, may ask Redis something first, within the same time.
func (s *service) write(ctx context.Context, cache string, writes []write, prepare func(context.Context, time.Duration)) (err error) {
	if !s.writing.Enter() {
		return ErrClosed
	}
	defer s.writing.Leave()
	ctx, end := s.start(ctx, Operation{OperationWrite, cache, len(writes)})
	defer func() { end(err) }()

	// The commit has happened, so a context that is already over does not hold the write back.
	limit := s.link.Timeout(link.Write)
	callerUntil := mono.Now().Raw() + longest
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
		callerUntil = mono.Now().Raw() + time.Until(deadline)
	}
	ctx = context.WithoutCancel(ctx)

	var cause error
	dropped := false
	for chunk := range slices.Chunk(writes, writeChunk) {
		if cause != nil { // one wait is enough: the outbox takes the rest
			dropped = !s.postpone(chunk) || dropped
			continue
		}
		began := mono.Now().Raw()
		patience := min(limit, callerUntil-began)
		if s.link.Sharded() || prepare != nil {
			s.link.AwaitRouting(ctx, link.Write, patience)
			if prepare != nil {
				prepare(ctx, patience-(mono.Now().Raw()-began))
			}
			patience -= mono.Now().Raw() - began
		}
		cause = s.send(ctx, patience, chunk, func(failed []write) { dropped = !s.postpone(failed) })
	}
	switch {
	case dropped:
		return fmt.Errorf("%w: %w", ErrDropped, cause)
	case cause != nil:
		return fmt.Errorf("%w: %w", ErrDeferred, cause)
	}
	return nil
}

// postpone hands writes to the outbox, and reports whether all fitted. The drop comes second: a read whose ticket
// survives it must find that Redis is not to be trusted.
func (s *service) postpone(writes []write) bool {
	fitted := s.outbox.add(writes)
	for _, w := range writes {
		s.drop(w.mark)
	}
	return fitted
}

// send is one attempt at the three steps of a write: tombstone, drop, publish. Tombstones that Redis did not
// confirm go to failed, and a publish that it did not confirm goes to the outbox.
func (s *service) send(ctx context.Context, patience time.Duration, writes []write, failed func([]write)) error {
	until := mono.Now().Raw() + patience
	tombstones, marks := make([]remote.Write, len(writes)), make([]uint64, len(writes))
	for i, w := range writes {
		tombstones[i], marks[i] = w.Write, uint64(w.mark)
	}
	var publish []link.Op
	if !s.link.Sharded() { // one server runs both in order
		publish = append(publish, s.bus.Op(marks))
	}
	errs, published := s.store.Write(ctx, patience, tombstones, publish...)

	var cause error
	var unconfirmed []write
	landed := make([]uint64, 0, len(writes))
	for i, w := range writes {
		if errs[i] == nil {
			s.drop(w.mark)
		} else {
			cause, unconfirmed = errs[i], append(unconfirmed, write{tombstones[i], w.mark})
		}
		if errs[i] == nil || tombstones[i].Begun() {
			landed = append(landed, marks[i])
		}
	}
	if cause != nil {
		failed(unconfirmed)
	}

	var err error
	if len(published) > 0 {
		err = s.bus.Confirm(published[0])
	} else {
		err = s.bus.Publish(ctx, until-mono.Now().Raw(), marks)
	}
	if err != nil {
		s.outbox.announce(landed)
	}
	if cause == nil {
		return err
	}
	return cause
}

// flush stops writes, and gives those that are under way or deferred closePatience to reach Redis.
func (s *service) flush() error {
	until := mono.Now().Raw() + closePatience
	s.writing.Stop(closePatience)
	if left := s.outbox.close(until); left > 0 {
		err := fmt.Errorf("%w: closed with %d writes that Redis has not confirmed", ErrDropped, left)
		s.log.log(slog.LevelError, "writes were lost at Close; what they cover is stale until its TTL", slog.Attr{}, slog.Int("writes", left))
		return err
	}
	return nil
}

var errNilClient = errors.New("tiered: the client is nil")
