package describe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
)

// Aspects is the parts of a claim that a write needs to be right, or it misses what it is meant for.
type Aspects uint8

const (
	Name Aspects = 1 << iota
	Scope
	KeyShape
)

// verdict is a claim held against the descriptions that were known at one time.
type verdict struct {
	census *census
	claims int64

	fence, replicaLag Millis // the longest

	wrong  map[Aspects]string
	shapes []keys.Shape // that keys must fit, since the claim's own does not say that they do
}

// Learn reads the descriptions, if that has never been done. So even a writer's first write is checked.
func (c *Claim) Learn(ctx context.Context) {
	if census := c.matcher.census; !census.known.Load().looked {
		patience := census.link.Timeout(link.Write)
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
			patience = min(patience, time.Until(deadline))
		}
		census.Look(context.WithoutCancel(ctx), patience)
	}
}

func (c *Claim) current() *verdict {
	m, v := c.matcher, c.verdict.Load()
	if known, claims := m.census.known.Load(), m.added.Load(); v == nil || v.census != known || v.claims != claims {
		v = c.judge(known.catalog)
		v.census, v.claims = known, claims
		c.verdict.Store(v)
	}
	return v
}

// Longest is the longest FenceTTL and ReplicaLag that the cache is known to be described with.
func (c *Claim) Longest() (fence, replicaLag time.Duration) {
	v := c.current()
	return v.fence.Duration(), v.replicaLag.Duration()
}

// Mismatch says how a write of keys with these spellings misses its cache, or is empty.
func (c *Claim) Mismatch(reliesOn Aspects, spellings []string) string {
	v := c.current()
	for _, aspect := range [...]Aspects{Name, Scope, KeyShape} {
		if reliesOn&aspect != 0 && v.wrong[aspect] != "" {
			return v.wrong[aspect]
		}
	}
	for _, shape := range v.shapes {
		for _, spelled := range spellings {
			if !shape.Fits(spelled) && !strings.HasPrefix(spelled, "#") { // a long key is spelled as its hash
				return misfit(spelled, shape)
			}
		}
	}
	return ""
}

func misfit(spelled string, shape keys.Shape) string {
	return fmt.Sprintf("a Key of %d parts that was written does not fit %v", 1+strings.Count(spelled, ":"), shape)
}

// judge spares a writer that has a handle for each side of a deploy, where a cache changes its name or its keys.
func (c *Claim) judge(catalog Catalog) *verdict {
	m, v := c.matcher, &verdict{wrong: map[Aspects]string{}}
	m.mu.Lock()
	defer m.mu.Unlock()
	described := catalog.Named(c.cache.Name)
	for _, name := range catalog.Names() {
		if len(described) == 0 && m.claims[name] == nil && mistyped(c.cache.Name, name) {
			v.wrong[Name] = fmt.Sprintf("no instance has it, but some have %q", name)
		}
	}
	for _, d := range described {
		v.fence, v.replicaLag = max(v.fence, d.FenceTTL), max(v.replicaLag, d.ReplicaLag)
		reaches := func(other *Claim) bool {
			return other != c && other.cache.Tenant == d.Tenant && compatible(other.cache.Key, d.Key)
		}
		switch {
		case len(described) > 1 && slices.ContainsFunc(m.claims[c.cache.Name], reaches):
		case c.cache.Tenant != d.Tenant:
			v.wrong[Scope] = fmt.Sprintf("Scope is %s, not %s", d.Scope(), c.cache.Scope())
		case !compatible(c.cache.Key, d.Key):
			v.wrong[KeyShape] = fmt.Sprintf("Key is %v, not %v", d.Key, c.cache.Key)
		case !slices.Equal(c.cache.Key, d.Key):
			v.shapes = append(v.shapes, d.Key)
		}
	}
	return v
}

// mistyped reports whether name is within a slip or two of real. Any other name that no instance describes may be that
// of a cache whose instances are not running, which it is right to invalidate.
func mistyped(name, real string) bool {
	a, b := []rune(strings.ToLower(name)), []rune(strings.ToLower(real))
	return distance(a, b) <= min(2, len(b)/2)
}
