package link

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// checkEvery is how long a shard's clock is taken as known. The heartbeat renews that a little early, to spare reads.
const checkEvery = 5 * time.Second

// server is one primary or replica. Behind a plain client's address there may be more, which count as one.
type server struct {
	link      *Link
	id        ShardID
	node      *redis.Client
	addr      string
	sampleKey string                     // of a Cluster's primary: a key that it held when first used
	tripped   func(time.Duration, error) // of a replica: takes the breaker's place
	clients   clients

	lanes      [classes]lane
	bulkyLanes [classes]lane
	watch      watch
	breaker
	greeting greeting
	survey   survey  // if isSingle
	primacy  primacy // if isSingle

	heardAt  atomic.Int64 // a mono.Time
	owes     atomic.Int32 // how many round trips are under way
	near     atomic.Bool  // its last round trip was quick enough for a caller to send for itself
	adjacent atomic.Bool  // its last round trip was brief

	offset    atomic.Int64 // a Clock
	checkedAt atomic.Int64 // a mono.Time: when TIME was last read; zero has it read again
}

func newServer(l *Link, node *redis.Client, sampleKey string) *server {
	s := &server{link: l, id: ShardID(l.shardIDs.Add(1)), node: node, sampleKey: sampleKey}
	s.clients = newClients(node, l.timeouts[Read], l.timeouts[Write], l.timeouts[Beat])
	s.addr = node.Options().Addr
	s.watch.timeout, s.watch.step = l.opts.Timeout, max(l.opts.Timeout/watchSteps, time.Millisecond)
	s.watch.batches = map[*batch]struct{}{}
	for class := range classes {
		s.lanes[class].turns, s.bulkyLanes[class].turns = make(chan struct{}, onWire), make(chan struct{}, bulkyOnWire)
	}
	return s
}

// isSingle reports whether s is the primary of a plain or Sentinel client. Unlike a Cluster's node, such a server does
// not say by itself that it is the wrong one to ask.
func (s *server) isSingle() bool { return s == s.link.single }

// exchange answers ops in out, in one round trip unless something goes wrong. It returns an error only if the whole
// server could not be used.
func (s *server) exchange(e *errand, ops []Op, out []Reply) error {
	err := s.persist(e, nil, s.ensureSurveyed)
	if err != nil {
		fail(out, err)
		return err
	}
	sp := s.spans()
	var packed *plan
	if !s.isReplica() && s.link.sizes.risky(e.class, ops) {
		packed = s.link.sizes.planHeads(ops)
	} else {
		packed = newPlan(ops, sp)
	}
	defer packed.release()
	calls := packed.calls
	if err := s.persist(e, calls, func(e *errand) error { return s.send(e, calls, sp) }); err != nil {
		fail(out, err)
		return err
	}
	if s.link.Sharded() && !s.isReplica() {
		s.link.followRedirects(e, calls)
	}
	clock := s.clock()
	for i, p := range packed.places {
		switch c := p.call; {
		case c.err != nil:
			out[i] = Reply{Err: c.err}
		case c.doubts(c.texts[p.at]):
			out[i] = Reply{Err: c.lost}
		case c.verb == head && len(c.texts[0]) == largeBytes:
			out[i] = Reply{Err: errLarge}
		case c.redirected:
			out[i] = Reply{Text: c.texts[p.at], Clock: clock, Memo: p.memo}
		case c.verb == mget && p.memo == nil:
			out[i] = Reply{Text: c.texts[p.at], Clock: clock, Room: Room{c.texts[p.at]}, Shard: s.id}
		default:
			out[i] = Reply{Text: c.texts[p.at], Clock: clock, Memo: p.memo, Shard: s.id}
		}
	}
	s.link.sizes.learn(e.class, ops, out)
	if s.isSingle() && s.survey.noteCrossSlot(calls) && s.spans() != sp {
		// Now that it is known that they may not span slots, the ops that were refused for it go again.
		refused := func(i int) bool { return ops[i].verb().isLast() || redis.HasErrorPrefix(out[i].Err, crossSlot) }
		forSome(ops, out, refused, func(ops []Op, out []Reply) { err = s.exchange(e, ops, out) })
	}
	return err
}

// forSome has answer reply to the ops that are picked, if there are any.
func forSome(ops []Op, out []Reply, picked func(i int) bool, answer func([]Op, []Reply)) {
	var some []Op
	var places []int
	for i, op := range ops {
		if picked(i) {
			some, places = append(some, op), append(places, i)
		}
	}
	if len(some) == 0 {
		return
	}
	replies := make([]Reply, len(some))
	answer(some, replies)
	for i, at := range places {
		out[at] = replies[i]
	}
}

// persist repeats an attempt whose pooled connection had died or led to a demoted server, until one does not. One whose
// connection is lost otherwise it repeats once.
func (s *server) persist(e *errand, calls []*call, attempt func(*errand) error) error {
	for lost, redials := 0, 0; ; {
		err := attempt(e)
		if err == nil {
			return nil
		}
		s.checkedAt.Store(0)
		switch {
		case e.over():
			return err
		case redialed(err):
			redials++
			if redials > maxRedials || slices.ContainsFunc(calls, spent) {
				return err
			}
		case e.metStale(err):
			redials++
			if redials > maxRedials || e.givenUp.Load() || !renew(calls, err) {
				return err
			}
		case unreachable(err):
			lost++
			if lost > 1 || e.givenUp.Load() || slices.ContainsFunc(calls, func(c *call) bool { return c.once }) {
				return err
			}
		default:
			return err
		}
	}
}

// spent reports whether a call that may be sent only once may have run. One that was refused has changed nothing.
func spent(c *call) bool { return c.once && !notPrimary(c.err) && !c.lacksScript() }

// send returns an error only if the whole server cannot be used. Other errors stay with their calls.
func (s *server) send(e *errand, calls []*call, sp spans) error {
	if n := firstPart(calls); n < len(calls) && !s.isReplica() {
		for len(calls) > 0 {
			if err := s.sendTogether(e, calls[:n]); err != nil {
				return err
			}
			calls = calls[n:]
			n = firstPart(calls)
		}
		return nil
	}
	isAfter := func(c *call) bool { return c.verb.after }
	if sp.scripts || s.link.Sharded() || len(calls) == 1 || !slices.ContainsFunc(calls, isAfter) {
		return s.sendTogether(e, calls)
	}
	if err := s.sendTogether(e, slices.DeleteFunc(slices.Clone(calls), isAfter)); err != nil {
		return err
	}
	return s.sendTogether(e, slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return !isAfter(c) }))
}

// firstPart is how many calls go in the first round trip. go-redis reads no reply until it has written a whole pipeline, so
// a very long one would seem silent. Verbs that run First or Last need the same connection as all others.
func firstPart(calls []*call) int {
	if len(calls) < 2 || calls[0].verb.rank != 0 || calls[len(calls)-1].verb.rank != 0 {
		return len(calls)
	}
	keys := 0
	for i, c := range calls {
		keys += len(c.keys)
		if i > 0 && keys > fullPartOps {
			return i
		}
	}
	return len(calls)
}

// sendTogether makes one round trip, and a second for the scripts that the server lacks.
func (s *server) sendTogether(e *errand, calls []*call) error {
	sent := mono.Now()
	err := s.roundTrip(e, calls, (*call).brief, s.checkDue(e.class, sent))
	if err == nil && slices.ContainsFunc(calls, (*call).lacksScript) {
		again := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return !c.lacksScript() && !c.verb.isLast() })
		err = s.roundTrip(e, again, (*call).inFull, false)
	}
	if err != nil {
		return err
	}
	for _, c := range calls {
		if at, ok := c.time(); ok {
			s.learn(at, sent, mono.Now())
			break
		}
	}
	return nil
}

// checkDue says whether a round trip is to read the clock. Writes and fills need not, since their scripts do.
func (s *server) checkDue(class Class, now mono.Time) bool {
	at, every := mono.Time(s.checkedAt.Load()), checkEvery
	if class == Beat {
		every -= time.Second
	}
	return !s.isReplica() && class != Write && class != Fill && (at == 0 || now.Sub(at) > every)
}
