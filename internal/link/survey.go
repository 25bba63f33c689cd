package link

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// ErrUnfit is in the errors of a server or proxy that the library cannot work with.
var ErrUnfit = errors.New("this Redis cannot keep the promise")

// ErrProxy is in those of a proxy that sends a command to the wrong server.
var ErrProxy = fmt.Errorf("%w: it is a proxy", ErrUnfit)

var (
	errMisrouted = fmt.Errorf("%w that routes a script by its first key, as Envoy and twemproxy do, so writes "+
		"would land on the wrong server: connect to Redis itself, or to a Cluster with NewClusterClient", ErrProxy)
	errReadsReplicas = fmt.Errorf("%w that sends reads to replicas, which can return a value from before an invalidation: "+
		"connect to the primary's own address, and give the replicas' to Options.Replicas", ErrProxy)
)

const (
	// A proxy over two servers passes the survey if all these keys fall on one: once in two billion times.
	surveyKeys  = 32
	resurveyGap = time.Second // after a refusal
	crossSlot   = "CROSSSLOT"
)

var (
	//go:embed survey.lua
	surveyLua    string
	surveyScript = Script("survey", surveyLua)
	get          = Command("get")
)

// survey is what is known of whatever lies behind a plain client's one address.
type survey struct {
	passed       atomic.Bool
	verdict      atomic.Pointer[verdict] // of the last survey that it failed
	readsApart   atomic.Bool
	scriptsApart atomic.Bool
}

type verdict struct {
	err error
	at  mono.Time
}

// Traits is what a Link has learned of a plain client's server. On Cluster it is zero.
type Traits struct {
	Surveyed     bool  // the server has passed the survey, which comes before any other command
	Refusal      error // why it has not, if it answered; it wraps ErrUnfit if the cause is certain
	ScriptPerKey bool  // a script may not span hash slots
	ReadPerKey   bool  // nor may MGET; known once one has been refused
}

// Traits never blocks.
func (l *Link) Traits() Traits {
	if l.single == nil {
		return Traits{}
	}
	sv := &l.single.survey
	traits := Traits{Surveyed: sv.passed.Load(), ScriptPerKey: sv.scriptsApart.Load(), ReadPerKey: sv.readsApart.Load()}
	if v := sv.verdict.Load(); v != nil && !traits.Surveyed {
		traits.Refusal = v.err
	}
	return traits
}

// HidesShards reports whether several shards may lie behind one address, each of which lags and fails over by itself. A
// Cluster that shows one primary may be such a service, and nothing tells it from a real one.
func (l *Link) HidesShards() bool {
	if l.single != nil {
		return l.single.survey.scriptsApart.Load()
	}
	first, err := l.node(l.opts.ProbeKey)
	return err == nil && !slices.ContainsFunc(hashTags(), func(tag string) bool {
		node, err := l.node(tag)
		return err == nil && node != first
	})
}

func (s *server) spans() spans {
	if s.link.Sharded() {
		return spans{}
	}
	return spans{reads: !s.survey.readsApart.Load(), scripts: !s.survey.scriptsApart.Load()}
}

// noteCrossSlot reports whether any call was refused for spanning slots. A server can gain shards at any time.
func (sv *survey) noteCrossSlot(calls []*call) (found bool) {
	for _, c := range calls {
		if c.failedWith(crossSlot) {
			found = true
			sv.scriptsApart.Store(true)
			if c.verb == mget {
				sv.readsApart.Store(true)
			}
		}
	}
	return found
}

// ensureSurveyed lets nothing reach a server until that has shown where a script's writes go: one script marks many
// keys, plain commands look for them, and a second script says which it still had, since Redis may evict any.
// It does the same with one key first, which only a read that goes to a replica can miss, since no mark is replicated.
// Errands that start together each survey, so that none waits on another's dead connection.
func (s *server) ensureSurveyed(e *errand) error {
	sv := &s.survey
	if !s.isSingle() || sv.passed.Load() {
		return nil
	}
	if v := sv.verdict.Load(); v != nil && mono.Since(v.at) < resurveyGap {
		return v.err
	}
	keys := make([]string, surveyKeys)
	for i := range keys {
		keys[i] = s.link.opts.ProbeKey + ":" + strconv.FormatUint(rand.Uint64(), 36)
	}
	lone := []string{keys[0] + ":0"}
	one := &call{verb: surveyScript, keys: lone}
	calls := []*call{{verb: surveyScript, keys: lone, args: []string{"mark"}}}
	for range surveyKeys {
		calls = append(calls, &call{verb: get, keys: lone})
	}
	loneLooks := calls[1:]
	mark, sweep := &call{verb: surveyScript, keys: keys, args: []string{"mark"}}, &call{verb: surveyScript, keys: keys}
	calls = append(calls, one, mark)
	for i := range keys {
		calls = append(calls, &call{verb: get, keys: keys[i : i+1]})
	}
	looks := calls[len(calls)-len(keys):]
	if err := s.roundTrip(e, append(calls, sweep), (*call).inFull, false); err != nil {
		return err
	}

	refuse := func(err error) error {
		sv.verdict.Store(&verdict{unfit{err}, mono.Now()})
		return unfit{err}
	}
	switch {
	case errors.Is(one.err, ErrUnfit):
		return refuse(one.err)
	case one.forbidden():
		return refuse(fmt.Errorf("the server refuses EVAL, or TIME or DEL in a script: %w", one.err))
	case one.err != nil:
		return one.err
	case one.texts[0] == "1" && slices.ContainsFunc(loneLooks, func(look *call) bool { return look.err == nil && look.texts[0] == "" }):
		return refuse(errReadsReplicas)
	case sweep.failedWith(crossSlot) || sweep.forbidden(): // proxies have words of their own for it
		sv.scriptsApart.Store(true)
	default:
		for i, look := range looks {
			if err := cmp.Or(mark.err, sweep.err, look.err); err != nil {
				return err
			}
			if sweep.texts[i] == "1" && look.texts[0] == "" {
				return refuse(errMisrouted)
			}
		}
	}
	sv.passed.Store(true)
	return nil
}

// forbidden tells a server that will not run a command from one that cannot just now.
func (c *call) forbidden() bool {
	answer, ok := errors.AsType[serverError](c.err)
	return ok && (strings.HasPrefix(string(answer), "ERR ") || c.failedWith("NOPERM"))
}

// unfit is a refusal by the survey. The server has answered, so it does not count against the breaker.
type unfit struct{ error }

func (u unfit) Unwrap() error { return u.error }

// RedisError implements redis.Error.
func (unfit) RedisError() {}
