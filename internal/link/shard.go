package link

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// checkEvery is how long a shard's clock is taken as known. The heartbeat renews that a little early, to spare reads.
const checkEvery = 5 * time.Second

// shard is one primary.
type shard struct {
	link       *Link
	id         ShardID
	node       *redis.Client
	patient    *sync.Pool // of pipelines that wait until their context's deadline
	impatient  *sync.Pool // of those that wait only Timeout for each reply
	holder     *holder    // nil on Cluster
	addr       string
	sampleKey  string // on Cluster, a key that it held when first used
	lanes      [classes]lane
	bulkyLanes [classes]lane
	watch      watch
	survey     survey
	primacy    primacy

	heardAt  atomic.Int64 // a mono.Time
	owes     atomic.Int32 // how many exchanges are under way
	near     atomic.Bool
	adjacent atomic.Bool // its last round trip was brief
	failures atomic.Int32
	open     atomic.Bool
	probing  atomic.Bool
	asking   atomic.Bool // one of the probe's attempts is under way
	sounding atomic.Bool // a patient probe is under way
	sluggish atomic.Bool // the last one was answered

	offset    atomic.Int64 // a Clock
	checkedAt atomic.Int64 // a mono.Time
}

func newShard(l *Link, node *redis.Client, sampleKey string) *shard {
	s := &shard{link: l, id: ShardID(l.shardIDs.Add(1)), node: node, sampleKey: sampleKey}
	s.patient, s.impatient = pipelinesOf(s.clientWith(0)), pipelinesOf(s.clientWith(l.opts.Timeout))
	s.addr = node.Options().Addr
	s.watch.timeout, s.watch.step = l.opts.Timeout, max(l.opts.Timeout/watchSteps, time.Millisecond)
	s.watch.batches = map[*batch]struct{}{}
	for class := range classes {
		s.lanes[class].turns, s.bulkyLanes[class].turns = make(chan struct{}, onWire), make(chan struct{}, bulkyOnWire)
	}
	return s
}

// clientWith shares node's connections, and the hooks that it has by now.
func (s *shard) clientWith(timeout time.Duration) *redis.Client {
	client := s.node.WithTimeout(timeout)
	opts := client.Options() // the clone's own
	opts.ContextTimeoutEnabled = true
	opts.MaxRetries = 0 // exchange knows what may be sent twice
	client.AddHook(handshakes{})
	return client
}

// exchange answers ops in out, in one round trip unless something goes wrong. It returns an error only if the whole
// shard could not be used.
func (s *shard) exchange(e *errand, ops []Op, out []Reply) error {
	s.owes.Add(1)
	defer s.owes.Add(-1)
	err := s.persist(e, nil, s.ensureSurveyed)
	if err != nil {
		fail(out, err)
		return err
	}
	sp := s.spans()
	packed := newPlan(ops, sp)
	defer packed.release()
	calls := packed.calls
	if err := s.persist(e, calls, func(e *errand) error { return s.send(e, calls, sp) }); err != nil {
		fail(out, err)
		return err
	}
	if s.link.Sharded() {
		s.link.followRedirects(e, calls)
	}
	clock := s.clock()
	for i, p := range packed.places {
		switch c := p.call; {
		case c.err != nil:
			out[i] = Reply{Err: c.err}
		case c.redirected:
			out[i] = Reply{Text: c.texts[p.at], Clock: clock, Memo: p.memo}
		default:
			out[i] = Reply{Text: c.texts[p.at], Clock: clock, Memo: p.memo, Shard: s.id}
		}
	}
	s.link.sizes.learn(e.class, ops, out)
	if s.survey.noteCrossSlot(calls) && s.spans() != sp {
		return s.exchangeApart(e, ops, out)
	}
	return nil
}

// exchangeApart repeats the ops that were refused for spanning slots, now that it is known that they may not.
func (s *shard) exchangeApart(e *errand, ops []Op, out []Reply) error {
	var again []Op
	var places []int
	for i, op := range ops {
		if op.Verb.isLast() || redis.HasErrorPrefix(out[i].Err, crossSlot) {
			again, places = append(again, op), append(places, i)
		}
	}
	replies := make([]Reply, len(again))
	err := s.exchange(e, again, replies)
	for i, at := range places {
		out[at] = replies[i]
	}
	return err
}

// persist repeats an attempt whose pooled connection had died, once, or led to a demoted server, until one does not.
func (s *shard) persist(e *errand, calls []*call, attempt func(*errand) error) error {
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
			if redials++; redials > maxRedials || slices.ContainsFunc(calls, spent) {
				return err
			}
		case unreachable(err):
			if lost++; lost > 1 || e.givenUp.Load() || slices.ContainsFunc(calls, func(c *call) bool { return c.once }) {
				return err
			}
		default:
			return err
		}
	}
}

// spent reports whether a call that may be sent only once may have run. One that was refused has changed nothing.
func spent(c *call) bool { return c.once && !notPrimary(c.err) && !lacksScript(c) }

// send returns an error only if the whole shard cannot be used. Other errors stay with their calls.
func (s *shard) send(e *errand, calls []*call, sp spans) error {
	isAfter := func(c *call) bool { return c.verb != nil && c.verb.after }
	if sp.scripts || s.link.Sharded() || len(calls) == 1 || !slices.ContainsFunc(calls, isAfter) {
		return s.sendTogether(e, calls)
	}
	if err := s.sendTogether(e, slices.DeleteFunc(slices.Clone(calls), isAfter)); err != nil {
		return err
	}
	return s.sendTogether(e, slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return !isAfter(c) }))
}

func (s *shard) sendTogether(e *errand, calls []*call) error {
	sent := mono.Now()
	err := s.roundTrip(e, calls, (*call).brief, s.checkDue(e.class, sent))
	if err == nil && slices.ContainsFunc(calls, lacksScript) {
		again := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return !lacksScript(c) && c.rank() == 0 })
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

func lacksScript(c *call) bool { return c.failedWith("NOSCRIPT") }

func (s *shard) checkDue(class Class, now mono.Time) bool {
	at, every := mono.Time(s.checkedAt.Load()), checkEvery
	if class == Beat {
		every -= time.Second
	}
	return class != Write && class != Fill && (at == 0 || now.Sub(at) > every)
}
