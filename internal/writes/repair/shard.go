package repair

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	// maxStrays is how many wait for a heartbeat. More are repeated at once.
	maxStrays = 1024
	// glanceFor is how long an idle sender goes without advancing its witness. It is well within shallow.
	glanceFor = 10 * time.Second
	// replicaPatience is how long a sender that shuts down waits for replicas.
	replicaPatience = 500 * time.Millisecond
)

// shard is a sender's witness and journal on one primary, and on whichever replicas take over from it.
type shard struct {
	watch      *Watch
	witnessKey string
	pulseKey   string
	parser     witnessParser
	retire     context.CancelFunc
	kick       chan struct{} // asks for a heartbeat now
	tried      chan struct{} // closed after the first heartbeat, even one that failed

	heard uint64 // Watch.heard at the last heartbeat, whose goroutine alone uses it

	beating chan struct{} // holds a token during a heartbeat, and guards the next three
	pulse   pulse
	pulseAt mono.Time
	scouts  scouts

	mu      sync.Mutex // guards what follows
	journal journal[remote.Write]
	signs   signs
	sawLeft sighting
	strays  []remote.Write // confirmed, but with no witness after them
	wroteAt mono.Time
	retired bool
}

// sighting is the trip on which a sender first saw a recent shutdown in the pulse. A server that has the trip has that too.
type sighting struct{ number, born uint64 }

// lostBy reports whether the same witness has since gone back to before the sighting. Eviction makes another witness.
func (at sighting) lostBy(t trip, seen witness) bool {
	return seen.born == at.born && t.before.has(at.number) && !seen.numbers.has(at.number)
}

func (w *Watch) newShard(pulseKey string) *shard {
	s := &shard{watch: w, pulseKey: pulseKey, kick: make(chan struct{}, 1), tried: make(chan struct{}), beating: make(chan struct{}, 1)}
	s.witnessKey = w.opts.Keys.Own("witness:") + random() + strings.TrimPrefix(pulseKey, w.opts.Keys.Own("pulse"))
	s.journal.horizon = w.horizon
	ctx, cancel := context.WithCancel(w.tasks.Context())
	s.retire = func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.retired = true
	}
	w.tasks.Go(func(context.Context) { s.heartbeat(ctx) })
	return s
}

func (s *shard) beatNow() { nudge(s.kick) }

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *shard) heartbeat(ctx context.Context) {
	w, tried := s.watch, sync.OnceFunc(func() { close(s.tried) })
	for idle := false; ; {
		began, gap := mono.Now(), w.idleGap
		if !idle || !s.glance(ctx) {
			_, idle = s.beat(ctx, beating)
		}
		if !idle {
			gap = min(w.busyGap, worriedGap)
		} else if s.hasWrites() {
			gap = w.busyGap
		}
		nudge(w.listDue)
		tried()
		select {
		case <-ctx.Done():
			return
		case <-s.kick:
			idle = false
		case <-time.After(mono.Until(began.Add(gap))):
		}
	}
}

// glance reports whether reading the pulse, with no script, will do for a heartbeat: nobody has written since the last
// one, and the pulse has only gone on.
func (s *shard) glance(ctx context.Context) bool {
	before := s.heard
	if s.heard = s.watch.heard.Load(); s.heard != before || s.hasWrites() {
		return false
	}
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return false
	}
	if !s.pulseAt.Within(glanceFor, mono.Now()) {
		return false
	}
	var reply [1]link.Reply
	l := s.watch.opts.Link
	l.Do(ctx, link.Beat, l.Timeout(link.Beat), []link.Op{{Verb: getEx, Key: s.pulseKey}}, reply[:])
	is, ok := parsePulse(reply[0].Text + "|") // the server has told nothing else
	if ok = ok && is.follows(s.pulse); ok {
		s.pulse = is
	}
	return ok
}

// beat advances the pulse and the witness, and acts on what they show.
func (s *shard) beat(ctx context.Context, mode string) (is pulse, ok bool) {
	select {
	case s.beating <- struct{}{}:
		defer func() { <-s.beating }()
	case <-ctx.Done():
		return is, false
	}
	w, began, t := s.watch, mono.Now(), s.begin()
	ops := []link.Op{pulseOp(s.pulseKey, w.id, mode, w.caches.longestLife()), t.op(s.witnessKey)}
	var replies [2]link.Reply
	w.opts.Link.Do(ctx, link.Beat, w.opts.Link.Timeout(link.Beat), ops, replies[:])
	seen, witnessed := s.end(t, replies[1], nil)
	is, ok = parsePulse(replies[0].Text)

	s.mu.Lock()
	signs, strays := s.signs, s.strays
	if s.strays = nil; ok {
		s.signs = noSigns
	}
	if ok && witnessed && is.leftAt != s.pulse.leftAt && is.at.sub(is.leftAt) < w.horizon {
		s.sawLeft = sighting{t.number, seen.born}
	}
	s.mu.Unlock()
	if w.doubt(strays); mode == beating {
		defer s.sweepScouts(ctx)
	}
	if !ok {
		return is, false
	}

	was := s.pulse
	signs.farewell = mono.Time(w.farewellAt.Load()) > s.pulseAt
	s.pulse, s.pulseAt = is, began
	if why, since := judge(was, is, signs, w.id, w.horizon); why != "" {
		w.clear(why, since)
	} else if signs.lost {
		w.caches.doubt()
	}
	if cause := is.hindrance; cause != "" && s.hasWrites() {
		w.toldOfHindrance.Do(func() {
			w.opts.Log.Always(slog.LevelInfo, "a restart of Redis from a snapshot is noticed only by instances that live through it, "+
				"and Shutdown cannot wait for replicas", slog.String("because", cause))
		})
	}
	return is, witnessed
}

var noSigns signs

func (s *shard) begin() trip {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.begin()
}

// end takes the reply to a trip's op, and the writes that came before it on its server. Whatever the witness lacks is
// repeated. With no witness the writes are strays.
func (s *shard) end(t trip, reply link.Reply, writes []remote.Write) (seen witness, ok bool) {
	seen, ok = s.parser.parse(reply.Text)
	bytes := int(unsafe.Sizeof(entry[remote.Write]{})) + cap(writes)*int(unsafe.Sizeof(remote.Write{}))
	for i := range writes {
		bytes += len(writes[i].Key)
	}
	var l loss[remote.Write]
	now, limit := mono.Now(), journalBytes/max(len(s.watch.current()), 1)
	s.mu.Lock()
	if ok = ok && !s.retired; ok {
		l = s.journal.confirm(t, seen, writes, bytes, now)
		s.journal.shrink(limit)
		s.signs.lost = s.signs.lost || l.trips
		if s.sawLeft.lostBy(t, seen) {
			s.signs.unseen, s.sawLeft = true, sighting{}
		}
		s.signs.deep = s.signs.deep || l.deep && !l.gone
		s.signs.vanished = s.signs.vanished || l.deep && l.gone
	} else {
		s.journal.fail(t)
	}
	if len(writes) > 0 {
		s.wroteAt = now
	}
	s.mu.Unlock()
	if !ok {
		s.stray(writes)
	}
	if l.trips {
		s.watch.repair(l)
	}
	if l.deep {
		s.beatNow()
	}
	return seen, ok
}

// stray has writes repeated at the next heartbeat, by when a slot that was moving has usually arrived.
func (s *shard) stray(writes []remote.Write) {
	if len(writes) == 0 {
		return
	}
	s.mu.Lock()
	s.strays, writes = append(s.strays, writes...), nil
	if len(s.strays) > maxStrays || s.retired {
		s.strays, writes = nil, s.strays
	}
	s.mu.Unlock()
	s.watch.doubt(writes)
}

// adopt advances the witness once more, for writes that a primary has just confirmed, if that is still this shard's.
func (s *shard) adopt(ctx context.Context, patience time.Duration, primary link.ShardID, writes []remote.Write) {
	if len(writes) == 0 {
		return
	}
	t := s.begin()
	var reply [1]link.Reply
	s.watch.opts.Link.Do(ctx, link.Write, patience, []link.Op{t.op(s.witnessKey)}, reply[:])
	if reply[0].Shard != primary {
		s.stray(writes)
		writes = nil
	}
	s.end(t, reply[0], writes)
}

func (s *shard) handOver() []remote.Write {
	s.mu.Lock()
	defer s.mu.Unlock()
	writes := append(s.journal.handOver(), s.strays...)
	s.strays = nil
	return writes
}

func (s *shard) hasWrites() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.strays) > 0 || s.wroteAt.Within(s.watch.horizon, mono.Now())
}

func (s *shard) journalBytes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.bytes
}

// awaitReplicas waits until n replicas have all that the primary has now.
func (s *shard) awaitReplicas(ctx context.Context, n int) {
	patience := replicaPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	if n == 0 || patience < time.Millisecond {
		return
	}
	opts := &s.watch.opts
	primary, err := opts.Link.Primary(s.witnessKey, 2*patience)
	wait := redis.NewIntCmd(ctx, "wait", n, patience.Milliseconds())
	var confirmed int64
	if err == nil {
		pipe := primary.Pipeline()
		pipe.PExpire(ctx, s.witnessKey, time.Minute) // WAIT waits for its own connection's last write
		_ = pipe.Process(ctx, wait)                  // only queues
		ended := make(chan error, 1)
		opts.Link.Go(func() { // go-redis does not notice a cancellation
			ended <- guard.Try(guard.GoRedis, func() error {
				_, err := pipe.Exec(ctx)
				return err
			})
		})
		select {
		case err = <-ended:
			confirmed = wait.Val()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil || confirmed < int64(n) {
		opts.Log.Log(slog.LevelWarn, "Redis's replicas have not confirmed the last writes; a failover now could undo them", slog.Attr{},
			slog.Int("replicas", n), slog.Int64("confirmed", confirmed), slog.Any("error", err))
	}
}
