package describe

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
)

// Matcher warns of a writer whose idea of a cache is not the instances'.
type Matcher struct {
	census *Census
	log    *logs.Logger
	chore  *chore

	mu     sync.Mutex // guards claims
	claims map[string][]*Claim
	added  atomic.Int64 // claims
}

// Claim is what a writer takes a cache to be: its Name, Tenant, Key, FenceTTL, ReplicaLag and Copies.
type Claim struct {
	cache   Cache
	matcher *Matcher
	verdict atomic.Pointer[verdict]
	sample  atomic.Pointer[string] // the first key written

	// Only the chore uses these.
	matched      bool
	seen, logged complaint
}

type complaint struct{ message, label, detail string }

const (
	noCaches  = "a writer names a cache, but the service describes none, so the writes may invalidate nothing; check Service and the database, or ignore this if no instance runs"
	unknown   = "a writer names a cache that no instance describes, so the writes may invalidate nothing"
	disagrees = "a writer disagrees with the cache that it names, so the writes may miss it"
)

// NewMatcher sends nothing until a claim is added. It tells census what it reads.
func NewMatcher(census *Census, log *logs.Logger) *Matcher {
	m := &Matcher{census: census, log: log, claims: map[string][]*Claim{}}
	m.chore = newChore(m.match)
	return m
}

// Add matches c in the background, now and at intervals. Equal claims are one, so a handle may be made for each write.
func (m *Matcher) Add(c Cache) *Claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, claim := range m.claims[c.Name] {
		if reflect.DeepEqual(claim.cache, c) {
			return claim
		}
	}
	claim := &Claim{cache: c, matcher: m}
	m.claims[c.Name] = append(m.claims[c.Name], claim)
	m.added.Add(1)
	m.chore.ask()
	return claim
}

// Sample notes a key that is written, since a type such as string does not say what its keys look like. After the
// first it costs one atomic load.
func (c *Claim) Sample(spelled string) {
	if c.sample.Load() == nil && c.sample.CompareAndSwap(nil, new(strings.Clone(spelled))) {
		c.matcher.chore.ask()
	}
}

// Close lets a match that is due finish within ctx, so that a writer which lives for one write warns too.
func (m *Matcher) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	m.chore.await(ctx)
	m.chore.stop()
}

func (m *Matcher) match(ctx context.Context) error {
	var claims []*Claim
	m.mu.Lock()
	for _, named := range m.claims {
		claims = append(claims, named...)
	}
	m.mu.Unlock()
	catalog, err := m.census.look(ctx, m.census.link.Timeout(link.Beat))
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if c, news := claim.update(catalog); news {
			attrs := []slog.Attr{slog.String("cache", claim.cache.Name)}
			if c.label != "" {
				attrs = append(attrs, slog.String(c.label, c.detail))
			}
			m.log.Always(slog.LevelWarn, c.message, attrs...)
		}
	}
	return nil
}

// update returns a complaint once. A cache that goes missing must stay so twice: Redis may just have been flushed.
func (c *Claim) update(catalog Catalog) (_ complaint, news bool) {
	now := c.against(catalog)
	missing := now.message == noCaches || now.message == unknown
	settled := !c.matched || !missing || now == c.seen
	c.matched, c.seen = true, now
	if !settled || now == c.logged {
		return now, false
	}
	c.logged = now
	return now, now != complaint{}
}

func (c *Claim) against(catalog Catalog) complaint {
	const mostListed = 20
	described := catalog.Named(c.cache.Name)
	switch {
	case len(catalog) == 0:
		return complaint{message: noCaches}
	case len(described) == 0:
		if near := catalog.Near(c.cache.Name); len(near) > 0 {
			return complaint{unknown, "near", strings.Join(near, ", ")}
		}
		names := catalog.Names()
		return complaint{unknown, "described", strings.Join(names[:min(len(names), mostListed)], ", ")}
	}
	var all []string
	for _, d := range described {
		claimed := c.cache
		claimed.Copies = cmp.Or(claimed.Copies, d.Copies) // a writer may leave it to be learned
		all = append(all, Differences(claimed, d)...)
		if sample := c.sample.Load(); sample != nil && compatible(c.cache.Key, d.Key) && !d.Key.Fits(*sample) {
			all = append(all, misfit(*sample, d.Key))
		}
	}
	if slices.Sort(all); all == nil {
		return complaint{}
	}
	return complaint{disagrees, "differences", strings.Join(slices.Compact(all), "; ")}
}

// Differences lists where a writer made like w would not agree with c.
func Differences(w, c Cache) (found []string) {
	differ := func(differs bool, option, got, want string) {
		if differs {
			found = append(found, fmt.Sprintf("%s is %s, not %s", option, want, got))
		}
	}
	differ(w.Tenant != c.Tenant, "Scope", w.Scope(), c.Scope())
	differ(!compatible(w.Key, c.Key), "Key", w.Key.String(), c.Key.String())
	differ(w.FenceTTL != c.FenceTTL, "FenceTTL", w.FenceTTL.String(), c.FenceTTL.String())
	differ(w.ReplicaLag != c.ReplicaLag, "ReplicaLag", w.ReplicaLag.String(), c.ReplicaLag.String())
	differ(w.Copies != c.Copies, "Copies", strconv.Itoa(w.Copies), strconv.Itoa(c.Copies))
	return found
}

// compatible reports whether two shapes can name the same records: "42" may be a string to one and an int to the other.
func compatible(a, b keys.Shape) bool {
	if a.Open() || b.Open() || len(a) != len(b) {
		return a.Open() || b.Open()
	}
	strict := []keys.Kind{keys.KindInt, keys.KindBool, keys.KindHex}
	for i, part := range a {
		if part.Kind != b[i].Kind && slices.Contains(strict, part.Kind) && slices.Contains(strict, b[i].Kind) {
			return false
		}
		// The same field in another place.
		at := slices.IndexFunc(b, func(p keys.Part) bool { return strings.EqualFold(p.Name, part.Name) })
		if at >= 0 && !strings.EqualFold(part.Name, b[i].Name) {
			return false
		}
	}
	return true
}

// IsComplaint reports whether a line of the log is a Matcher's.
func IsComplaint(line string) bool {
	return slices.ContainsFunc([]string{noCaches, unknown, disagrees}, func(message string) bool { return strings.HasSuffix(line, message) })
}
