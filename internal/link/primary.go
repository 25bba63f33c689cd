package link

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	// When even a new connection is refused, the name still leads to that server, and dialing again waits this long.
	redialEvery = 250 * time.Millisecond
	maxRedials  = 100 // in one errand; more than a pool keeps idle
)

// errRedial makes go-redis drop the connection that it is returned on.
var errRedial = errors.New("the server takes no writes, so its connection is dropped")

// notPrimary reports whether a server has said that it is a replica, or may have been replaced: one that has lost its
// replicas cannot know.
func notPrimary(err error) bool {
	if err == nil {
		return false
	}
	answer, ok := errors.AsType[serverError](err)
	if !ok {
		return false
	}
	for _, code := range []string{"READONLY ", "NOREPLICAS ", "MASTERDOWN ", "MOVED "} {
		// Redis 6.2 puts a script's error after a preamble.
		if strings.HasPrefix(string(answer), code) || strings.Contains(string(answer), ": -"+code) {
			return true
		}
	}
	return false
}

// primacy follows a name as it moves from one server to another, and leaves connections behind.
type primacy struct {
	refusals  atomic.Uint64
	keepUntil atomic.Int64 // a mono.Time
}

// redials says whether a connection that was refused is to be dropped.
func (p *primacy) redials(fresh bool) bool {
	now := mono.Now()
	if fresh {
		p.keepUntil.Store(int64(now.Add(redialEvery)))
	}
	return now >= mono.Time(p.keepUntil.Load())
}

// refusal is the error of a round trip to a server that is not the primary.
type refusal struct {
	error
	dropped bool // its connection, so the next may lead elsewhere
}

func (r refusal) Unwrap() error { return r.error }

func (p *primacy) refused(answer error, dropped bool) error {
	p.refusals.Add(1)
	if strings.HasPrefix(answer.Error(), "MOVED ") {
		answer = fmt.Errorf("%w: the server is a replica, or one node of a Cluster, which needs NewClusterClient", answer)
	}
	return refusal{answer, dropped}
}

func redialed(err error) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.dropped
}

// Refusals grows whenever a single server shows that it may not be the primary. A subscription from before then may have
// been left behind.
func (l *Link) Refusals() uint64 {
	if l.single == nil {
		return 0
	}
	return l.single.primacy.refusals.Load()
}
