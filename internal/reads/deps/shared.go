package deps

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	// The values of a LoadMany call share a list in Redis if there are more than this many of both values and reads. Otherwise
	// each has a copy, which costs at most this many times as much.
	shareAbove = 8
	// An instance remembers the latest lists that have this many dependencies in all, and up to twice as many.
	rememberedDeps = 1 << 14
)

// sharedLists remembers lists, so that their values' hits need not fetch them. A list in Redis never changes.
type sharedLists struct {
	mu           sync.Mutex // guards what follows
	newer, older map[string]*List
	newerDeps    int
}

func (s *sharedLists) add(l *List) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newer == nil || s.newerDeps >= rememberedDeps {
		s.newer, s.older, s.newerDeps = map[string]*List{}, s.newer, 0
	}
	if s.newer[l.key] == nil {
		s.newer[l.key], s.newerDeps = l, s.newerDeps+len(l.Deps)
	}
}

func (s *sharedLists) get(key string) *List {
	s.mu.Lock()
	l := cmp.Or(s.newer[key], s.older[key])
	s.mu.Unlock()
	if l != nil {
		s.add(l)
	}
	return l
}

// foundList has neither if Redis has lost the list.
type foundList struct {
	list *List
	err  error
}

// find returns a result for each key of wanted.
func (s *sharedLists) find(ctx context.Context, patience time.Duration, store *remote.Store, wanted map[string][]*Stored) map[string]foundList {
	found := make(map[string]foundList, len(wanted))
	var missing []string
	for key := range wanted {
		found[key] = foundList{list: s.get(key)}
		if found[key].list == nil {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 {
		return found
	}
	for i, reply := range store.Shared(ctx, patience, missing) {
		set, nested, ok := parse(reply.Text)
		if !ok || nested != "" || len(set.Lists) == 0 {
			found[missing[i]] = foundList{err: reply.Err}
			continue
		}
		l := set.Lists[0]
		l.key = strings.Clone(missing[i]) // or it would keep a whole record alive
		s.add(l)
		found[l.key] = foundList{list: l}
	}
	return found
}

// share stores a list in Redis, under a new key.
func (c *Checker) share(ctx context.Context, patience time.Duration, l *List, until mono.Time) error {
	for i := range l.Deps {
		l.Deps[i].Key = strings.Clone(l.Deps[i].Key) // or a remembered list would keep whole records alive
	}
	err := c.Store.Share(ctx, patience, l.key, string(l.appendTo(nil)), until)
	if err == nil {
		c.shared.add(l)
	}
	return err
}

func (c *Checker) newSharedKey() string { return c.Keys.Own("deps:" + rand.Text()) }
