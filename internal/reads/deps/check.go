package deps

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Outbox is an instance's writes that Redis has not confirmed. It is a writes.Path.
type Outbox interface {
	Deferred() int
	Covers(ref *remote.Ref, namespaces []string) (remote.Floor, bool)
}

// Checker compares the dependencies of one client's values with Redis. It is safe for concurrent use.
type Checker struct {
	Store  *remote.Store
	Keys   keys.Service
	Outbox Outbox // may be nil

	shared sharedLists
}

// Stored is a value in Redis that has dependencies, and what Check makes of it.
type Stored struct {
	Text string // its remote.Details.Dependencies

	Set  *Set // nil if Text cannot be understood
	Void bool
	Err  error // it is neither known to be void, nor to stand
}

// Check takes one round trip, in which it reads each dependency once however many values have it. A shared list that this
// instance has not seen lately takes one more. It returns whether each dependency stands.
func (c *Checker) Check(ctx context.Context, patience time.Duration, values []*Stored) (stands func(Dep) bool) {
	giveUp := mono.Now().Add(patience)
	c.parse(ctx, patience, values)
	var asked questions
	verdicts := map[*List]verdict{}
	for _, v := range values {
		if v.Void || v.Err != nil {
			continue
		}
		for _, l := range v.Set.Lists {
			if _, known := verdicts[l]; !known {
				verdicts[l] = verdict{}
				asked.add(l.Deps)
			}
		}
	}
	covered := c.covered(asked.deps)
	if len(asked.deps) > 0 {
		c.Store.Check(ctx, mono.Until(giveUp), asked.deps)
	}
	stands = func(d Dep) bool {
		now := asked.answer(d)
		return now != nil && now.State != 0 && now.State == d.State && !covered[d.Key]
	}
	for l, v := range verdicts {
		for _, d := range l.Deps {
			err := asked.answer(d).Err
			v.err, v.void = cmp.Or(v.err, err), v.void || err == nil && !stands(d)
		}
		verdicts[l] = v
	}
	for _, v := range values {
		if v.Void || v.Err != nil {
			continue
		}
		for _, l := range v.Set.Lists {
			v.Void, v.Err = v.Void || verdicts[l].void, cmp.Or(v.Err, verdicts[l].err)
		}
		if v.Void {
			v.Err = nil
		}
	}
	return stands
}

type verdict struct {
	void bool
	err  error
}

// parse gives each value its Set, with any shared list.
func (c *Checker) parse(ctx context.Context, patience time.Duration, values []*Stored) {
	sharing := map[string][]*Stored{}
	for _, v := range values {
		set, shared, ok := parse(v.Text)
		if v.Set, v.Void = set, !ok; shared != "" {
			sharing[shared] = append(sharing[shared], v)
		}
	}
	for key, found := range c.shared.find(ctx, patience, c.Store, sharing) {
		for _, v := range sharing[key] {
			if v.Err, v.Void = found.err, found.err == nil && found.list == nil; found.list != nil {
				v.Set.Lists = append(v.Set.Lists, found.list)
			}
		}
	}
}

// questions is dependencies to ask Redis about, each once.
type questions struct {
	deps []remote.Dependency
	at   map[string]int
}

func (q *questions) add(deps []Dep) {
	if q.at == nil {
		q.deps, q.at = make([]remote.Dependency, 0, len(deps)), make(map[string]int, len(deps))
	}
	for _, d := range deps {
		if _, known := q.at[d.Key]; !known {
			q.at[d.Key], q.deps = len(q.deps), append(q.deps, remote.Dependency{Key: d.Key, Token: d.Token})
		}
	}
}

func (q *questions) answer(d Dep) *remote.Dependency {
	at, asked := q.at[d.Key]
	if !asked {
		return nil
	}
	return &q.deps[at]
}

// covered returns the dependencies that have a write in the outbox. It must come before Redis is asked, since such a write may
// land, and leave the outbox, just after Redis has answered.
func (c *Checker) covered(deps []remote.Dependency) (covered map[string]bool) {
	if c.Outbox == nil || c.Outbox.Deferred() == 0 {
		return nil
	}
	covered = map[string]bool{}
	for _, d := range deps {
		ref, namespaces := remote.Ref{Key: d.Key}, []string(nil)
		if d.Token {
			ref, namespaces = remote.Ref{Tokens: []string{d.Key}}, []string{keys.Untagged(d.Key)}
		}
		_, covered[d.Key] = c.Outbox.Covers(&ref, namespaces)
	}
	return covered
}

// Explain is Check for one value. It then yields the key of each dependency once, and whether that stands.
func (c *Checker) Explain(ctx context.Context, patience time.Duration, v *Stored) iter.Seq2[string, bool] {
	stands := c.Check(ctx, patience, []*Stored{v})
	return func(yield func(string, bool) bool) {
		if v.Set == nil || v.Err != nil {
			return
		}
		seen := map[string]bool{}
		for d := range v.Set.All() {
			if !seen[d.Key] && !yield(d.Key, stands(d)) {
				return
			}
			seen[d.Key] = true
		}
	}
}
