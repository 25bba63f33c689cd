package loads

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// waitsMu guards every waiter. A circle may run through any caches, of any clients. Only a loader that reads a cache
// takes it.
var waitsMu sync.Mutex

// waiter is a loader call, and the loads that it waits for now.
type waiter struct{ waits []*wait }

type wait struct {
	on  *waiter
	key string
}

// waitFor notes that w waits for the load of key, until done is called; or says that it would wait for ever.
func (w *waiter) waitFor(on *waiter, key string) (done func(), err error) {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	if path, found := on.pathTo(w, map[*waiter]bool{}); found {
		return nil, circle(append([]string{key}, path...))
	}
	added := &wait{on, key}
	w.waits = append(w.waits, added)
	return func() {
		waitsMu.Lock()
		defer waitsMu.Unlock()
		w.waits = slices.DeleteFunc(w.waits, func(other *wait) bool { return other == added })
	}, nil
}

func (w *waiter) pathTo(goal *waiter, seen map[*waiter]bool) (keys []string, found bool) {
	if w == goal {
		return nil, true
	}
	seen[w] = true
	for _, next := range w.waits {
		if seen[next.on] {
			continue
		}
		if rest, found := next.on.pathTo(goal, seen); found {
			return append([]string{next.key}, rest...), true
		}
	}
	return nil, false
}

// Circle returns an error if ctx is that of a loader of key, or of one that such a loader has called.
func (l *Limiter) Circle(ctx context.Context, key string) error {
	var through []string
	for c := callOf(ctx); c != nil && !c.ended.Load(); c = c.parent {
		if c.limiter == l && slices.Contains(c.keys, key) {
			slices.Reverse(through)
			return circle(append([]string{key}, through...))
		}
		through = append(through, c.keys[:min(len(c.keys), 1)]...)
	}
	return nil
}

func circle(keys []string) error {
	quoted := make([]string, len(keys))
	for i, key := range keys {
		quoted[i] = strconv.Quote(key)
	}
	return fmt.Errorf("the loader of %s reads its own key, in the circle %s -> %[1]s", quoted[0], strings.Join(quoted, " -> "))
}
