package tiered

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/reads"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/internal/reads/lent"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// request is one call, for all its keys.
type request[K comparable, V any] struct {
	reads.Call
	ctx     context.Context
	tenant  string
	load    func(context.Context, K) (V, error) // in place of the cache's loaders
	many    bool                                // prefer LoadMany, even for one key
	warm    bool
	tx      *Tx           // nil unless one is open
	tracker *deps.Tracker // nil unless a loader makes the call
	quiet   bool          // under Untracked
	lent    *lent.Context // nil until a load needs it
	tie     *lent.Tie     // nil until a load runs its closure

	waits
}

// waits is what a call has waited for so far. They are for the whole call, however many keys it has.
type waits struct {
	spent  time.Duration // on Redis, since the keys in hand were last fetched
	poll   time.Duration // the last pause
	slowAt mono.Time     // when StaleIfError stops waiting for loads
	silent bool          // the one Redis has not answered
	prompt bool          // there has been no wait at all, so Began may stand for the time
}

// now spares a call's first question to Redis a reading of the clock.
func (q *request[K, V]) now() mono.Time {
	if q.prompt {
		q.prompt = false
		return q.Began
	}
	return mono.Now()
}

// halfOfDeadline leaves the caller as much time again, and is at most most.
func (q *request[K, V]) halfOfDeadline(most time.Duration) time.Duration {
	if q.Deadline == 0 {
		return most
	}
	return min(most, mono.Until(q.Deadline)/2)
}

// custody says who may change a target's key.
type custody uint8

const (
	keyLent   custody = iota // its caller, once the call has returned
	keyOwned                 // nobody
	keyShared                // others: it points to something live, which could not be copied
)

// target is a key, and what Redis and the local tier know it by.
type target[K comparable] struct {
	key        K
	custody    custody
	popular    bool // its local copy needs no trial
	tenant     string
	namespaces []string
	query      remote.Query
	ticket     local.Ticket // from before Redis was last asked
}

// read is one key's way through Redis and the origin.
type read[K comparable, V any] struct {
	target[K]
	admitted bool // it has earned a local copy
	state    reads.State
	answer   answer
	load     *loads.Load[loading[K, V]] // that it shares, from Load to the end of Await
	started  bool                       // that load is its own
	result   *loaded[V]                 // of its last load
	set      *deps.Set                  // the dependencies of state.Value
	pinned   []deps.Dep                 // in a tracked read, its record and tokens as it first saw them

	entry Entry[V]
	err   error
}

// memo is for decoding state.Value. After a reply that failed in part, that value is from an earlier reply, and must
// not reach the readers of this one.
func (r *read[K, V]) memo() *link.Memo {
	if r.answer.kind != reads.Answered && r.answer.kind != reads.Copied {
		return nil
	}
	return r.query.Memo
}

// releasePlainHit follows a Fetch. It gives back the memory of a record that was only decoded. Any other may live on: in a
// command that is still on the wire, in a list of dependencies, or in a refresh.
func (r *read[K, V]) releasePlainHit(q *request[K, V]) {
	s := &r.state
	if s.Step == reads.ServeFresh && r.answer.kind == reads.Answered && !s.Revalidate && s.Value.Dependencies == "" && q.tracker == nil {
		r.query.Release()
		s.Seen, s.Value = remote.View{}, remote.Value{}
	}
}

// outcome describes the read's result. If that is an error, the read gets it.
func (r *read[K, V]) outcome() reads.Event {
	l := r.result
	if l.private && !r.started {
		r.result = nil
		return reads.Event{Kind: reads.Orphaned}
	}
	e := reads.Event{Kind: reads.Loaded, Now: mono.Now(), Result: reads.Result{Version: l.version, NotFound: l.NotFound, Private: l.private}}
	r.err = l.err
	if l.voided {
		e.Kind = reads.Voided
	} else if l.err != nil {
		e.Kind = reads.LoadFailed
	}
	return e
}
