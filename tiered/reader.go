package tiered

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/filter"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
	"github.com/nearcache/nearcache/remote"
)

const (
	firstPoll = 2 * time.Millisecond
	lastPoll  = 50 * time.Millisecond
	minWindow = 1000
)

// reader takes the steps that package reads asks for, for the keys that the local tier could not answer.
type reader[K comparable, V any] struct {
	*parts[K, V]
	rules   reads.Rules
	records *records[K, V]
	origin  *origin[K, V]
	filter  *filter.Filter // nil without ListKeys

	keyCopies *keyCopies[K, V] // nil without Copies
}

// readRules is for completed options.
func (o *CacheOptions[K, V]) readRules(onlyCopy string) reads.Rules {
	rules := reads.Rules{
		Versioned: o.Version != nil, Strict: o.Strict, Fence: o.FenceTTL,
		StaleWhileRevalidate: o.StaleWhileRevalidate, StaleIfError: o.StaleIfError,
		LongestNotFound: reads.WithSlack(max(o.NotFoundTTL, 0)), OnlyCopy: onlyCopy,
	}
	if o.TTLFor == nil { // which may choose any
		rules.TTL, rules.LongestLife = o.TTL, reads.WithSlack(time.Duration(float64(o.TTL)*(1+o.Jitter)))
	}
	return rules
}

// begin completes a request that is about to leave the local tier.
func (rd *reader[K, V]) begin(q *request[K, V], now mono.Time) {
	q.Rules, q.Began, q.CanLoad, q.InTx, q.Deadline = &rd.rules, now, rd.canLoad(q), q.tx != nil, 0
	q.Closure, q.WaitUntil, q.waits = q.load != nil, 0, waits{}
	q.Exact = rd.opts.exact() || rd.mustBeExact(q)
	if deadline, ok := q.ctx.Deadline(); ok {
		q.Deadline = now.Add(min(time.Until(deadline), longest))
	}
}

// window is how many keys one round trip asks for.
func (rd *reader[K, V]) window() int { return max(minWindow, rd.opts.MaxBatch) }

// advance takes a window of reads as far as they go without a pause, and returns those that need one. So a call loads
// all that it can before it waits, once, for the rest.
func (rd *reader[K, V]) advance(q *request[K, V], window []*read[K, V]) (pausing []*read[K, V]) {
	q.spent = 0 // each window, and each wait, has its own half of the deadline
	rd.fetch(q, window)
	if nextStep(window).Ended() {
		return nil
	}
	missed := slices.DeleteFunc(slices.Clone(window), func(r *read[K, V]) bool { return r.state.Step.Ended() })
	for chunk := range slices.Chunk(missed, rd.origin.leasesAtOnce(q)) {
		rd.run(q, chunk)
	}
	return at(missed, reads.Pause)
}

// finish ends the reads that advance has left.
func (rd *reader[K, V]) finish(q *request[K, V], pausing []*read[K, V]) {
	for len(pausing) > 0 {
		rd.pause(q, pausing)
		var still []*read[K, V]
		for window := range slices.Chunk(pausing, rd.window()) {
			still = append(still, rd.advance(q, window)...)
		}
		pausing = still
	}
}

// run is the loop. Each turn takes the lowest step that any read is at, for all that are at it.
func (rd *reader[K, V]) run(q *request[K, V], batch []*read[K, V]) {
	for {
		switch step := nextStep(batch); step {
		case reads.Lease:
			rd.ask(q, batch, step)
		case reads.LoadAlone:
			rd.loadAlone(q, at(batch, step))
		case reads.Load:
			rd.enter(q, at(batch, step))
		case reads.Await:
			rd.await(q, at(batch, step))
		default:
			return
		}
	}
}

func nextStep[K comparable, V any](batch []*read[K, V]) reads.Step {
	step := reads.Yield
	for _, r := range batch {
		step = min(step, r.state.Step)
	}
	return step
}

func at[K comparable, V any](batch []*read[K, V], step reads.Step) (due []*read[K, V]) {
	for _, r := range batch {
		if r.state.Step == step {
			due = append(due, r)
		}
	}
	return due
}

// tell moves a read on, through the steps that never wait. It is the only place where a state changes.
func (rd *reader[K, V]) tell(q *request[K, V], r *read[K, V], e *reads.Event) {
	switch r.state = reads.Next(&q.Call, r.state, e); r.state.Step {
	case reads.Screen:
		rd.note(q, r, rd.screen(q, r))
	case reads.ServeFresh, reads.ServeExpired:
		if !rd.serve(q, r) {
			rd.note(q, r, reads.Undecodable)
		}
	case reads.ServeLoaded:
		r.entry, r.err = rd.loader.entry(r.result, r.state.Behind)
		rd.handOut(q, r, &r.result.decoded)
	case reads.Absent:
		r.err = rd.loader.notFound
		rd.counts.filtered.Add(1)
		if r.admitted && !r.state.Seen.BumpedAt.Within(rd.lag().Window(), mono.Now()) { // or the scan may be short-lived
			rd.copies.keepAbsent(&r.target)
		}
	case reads.Miss:
		if r.err = ErrMiss; q.ctx.Err() != nil {
			r.err = q.ctx.Err()
		} else if q.HasAtLeast {
			r.err = errors.Join(ErrBehind, ErrMiss)
		}
	case reads.TooOld:
		r.err = ErrBehind
		if r.result != nil && !r.result.private && r.state.Unproven(&q.Call) {
			rd.origin.pacer.Missing(r.query.Key, q.AtLeast, mono.Now())
		}
	}
	r.entry.Offline = r.answer.kind == reads.Unanswered || r.answer.kind == reads.Covered ||
		r.answer.kind == reads.Held && r.state.Step == reads.Miss
}

// note tells of an event that has no details.
func (rd *reader[K, V]) note(q *request[K, V], r *read[K, V], kind reads.Kind) {
	rd.tell(q, r, &reads.Event{Kind: kind, Now: mono.Now()})
}

func (rd *reader[K, V]) fail(q *request[K, V], r *read[K, V], err error) {
	r.err = err
	rd.note(q, r, reads.Failed)
}

// fetch takes the Fetch step. Its sources are a key copy, a replica and the primary, in that order, and each gets the
// reads for which those before it had no hit. The last two hold the same record, so records.ask tries both.
func (rd *reader[K, V]) fetch(q *request[K, V], window []*read[K, V]) {
	if rd.keyCopies == nil || q.followed() {
		rd.ask(q, window, reads.Fetch)
		return
	}
	found := rd.keyCopies.ask(q, window)
	for _, r := range found.hits {
		e := reads.Event{Now: found.at}
		r.answer.describe(&r.query, &e)
		rd.tell(q, r, &e)
	}
	if nextStep(window) == reads.Fetch {
		rd.ask(q, window, reads.Fetch)
	}
	rd.keyCopies.refill(&found)
}

// ask is one round trip for the reads that are at step.
func (rd *reader[K, V]) ask(q *request[K, V], batch []*read[K, V], step reads.Step) {
	var e reads.Event
	gaveUp := q.ctx.Err()
	if gaveUp == nil {
		e.Now = rd.records.ask(q, batch, step)
	}
	for _, r := range batch {
		switch {
		case r.state.Step != step:
		case gaveUp != nil:
			rd.fail(q, r, gaveUp)
		default:
			r.answer.describe(&r.query, &e)
			rd.tell(q, r, &e)
			if step == reads.Fetch {
				r.releasePlainHit(q)
			}
		}
	}
}

func (rd *reader[K, V]) screen(q *request[K, V], r *read[K, V]) reads.Kind {
	q.InTx = q.InTx || rd.bringsTx(q)
	switch key := r.query.Key; {
	case q.ctx.Err() != nil:
		r.err = q.ctx.Err()
	case rd.filter != nil && r.state.Filterable(&q.Call) &&
		rd.filter.Excludes(rd.keys.RecordMark(key), rd.keys.GroupMarks(r.namespaces), r.state.Seen.BumpedAt):
		return reads.Excluded
	default:
		circle := rd.origin.limiter.Circle(q.ctx, key)
		if circle != nil {
			r.err = rd.keys.Errorf("%w", circle)
			break
		}
		if r.err = rd.pausedBy(q, r); r.err != nil {
			return reads.LoadFailed
		}
		return rd.origin.pace(q, r)
	}
	return reads.Failed
}

// serve gives a read its value from Redis, and reports whether that could be decoded.
func (rd *reader[K, V]) serve(q *request[K, V], r *read[K, V]) bool {
	held, fresh := &r.state.Value, r.state.Step == reads.ServeFresh
	keep := fresh && r.admitted && rd.opts.Admit != AdmitNone
	d, err := decoded[V]{}, error(rd.loader.notFound)
	if !held.NotFound {
		if d, err = rd.values.decodeShared(r.memo(), held.Bytes, keep); err != nil {
			rd.counts.decodeErrors.Add(1)
			rd.log.Warn("a record cannot be decoded, and counts as a miss; raise Schema when an encoding changes", rd.keys.Subject(), err)
			return false
		}
	}
	if keep {
		copied := rd.untilReload(q, r)
		rd.copies.keep(&r.target, d, &copied, r.set)
	}
	r.entry, r.err = Entry[V]{Version: held.Version, Source: SourceRedis, Expired: !fresh && mono.Now() >= held.Expires}, err
	rd.handOut(q, r, &d)
	return true
}

// untilReload ends a value's local copy where the last tenth of its TTL begins, so that some read gets to load it early.
func (rd *reader[K, V]) untilReload(q *request[K, V], r *read[K, V]) remote.Value {
	held := r.state.Value
	if at := q.ReloadAt(&held); q.Began < at && !r.state.Copied() {
		held.Expires = at
	}
	return held
}

// handOut gives a read that has succeeded a value of its own.
func (rd *reader[K, V]) handOut(q *request[K, V], r *read[K, V], d *decoded[V]) {
	if r.err == nil && !q.Refresh {
		r.entry.Value = rd.values.handOut(d)
	}
}

func (rd *reader[K, V]) loadAlone(q *request[K, V], due []*read[K, V]) {
	for batch := range slices.Chunk(due, rd.origin.batchSize(q)) {
		rd.origin.loadAlone(q, batch)
		for _, r := range batch {
			rd.tell(q, r, new(r.outcome()))
		}
	}
}

func (rd *reader[K, V]) enter(q *request[K, V], due []*read[K, V]) {
	rd.origin.enter(q, due)
	for _, r := range due {
		if r.load != nil {
			rd.note(q, r, reads.Joined)
		} else {
			rd.note(q, r, reads.NoLoad)
		}
	}
}

func (rd *reader[K, V]) await(q *request[K, V], due []*read[K, V]) {
	defer rd.origin.leave(due)
	if q.slowAt == 0 {
		q.slowAt = cmp.Or(q.WaitUntil, mono.Now().Add(q.halfOfDeadline(rd.opts.MaxWait)))
	}
	for _, r := range due {
		// To leave its own closure would end that, and a slow origin's value would never be replaced.
		mayLeave := !q.Refresh && (!q.Closure || !r.started)
		if mayLeave && r.state.CanFallBack(&q.Call, mono.Now()) && !rd.origin.loadedBy(q, r, q.slowAt) {
			rd.note(q, r, reads.Slow)
			if r.state.Step.Ended() {
				continue
			}
		}
		e := rd.origin.wait(q, r)
		rd.tell(q, r, &e)
		if r.state.Behind {
			rd.origin.noteShortfall(r)
		}
	}
}

// pause waits a little longer each time, and looks again just as MaxWait ends.
func (rd *reader[K, V]) pause(q *request[K, V], due []*read[K, V]) {
	if q.WaitUntil == 0 {
		q.WaitUntil = mono.Now().Add(q.halfOfDeadline(rd.opts.MaxWait))
	}
	q.poll = min(max(q.poll*3/2, firstPoll), lastPoll)
	pause, retries := q.poll/2+rand.N(q.poll/2), 0
	for _, r := range due {
		if r.state.OriginLags {
			retries = max(retries, r.state.Retries)
		}
	}
	if retries > 0 {
		pause = rd.opts.MaxWait >> (reads.LagRetries + 1 - min(retries, reads.LagRetries))
	}
	if left := mono.Until(q.WaitUntil); left > 0 || retries > 0 {
		pause = min(pause, left)
	}
	tasks.Sleep(q.ctx, pause) // if the caller gives up, Fetch says so
	for _, r := range due {
		rd.note(q, r, reads.Woke)
	}
}
