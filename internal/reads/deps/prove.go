package deps

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Verdict is what was found of a loaded value's dependencies. Each is worse than the one before.
type Verdict uint8

const (
	Stands    Verdict = iota // none had been written when Redis was asked
	Unchecked                // Redis could not tell, so the value stays out of it
	Overtaken                // one has been written since the load looked at it, or there are too many to tell: the value is kept nowhere
)

// Proof is what is known of one loaded value's dependencies. A nil Proof is of a value that has none.
type Proof struct {
	Set
	Verdict   Verdict
	CheckedAt mono.Time // no later than when Redis was asked
	Ends      mono.Time // if not zero, the value is short-lived
	Doubtful  bool      // that is because its dependencies are many, or cannot all be proved
	Many      bool      // it has over ManyKeys
	TooMany   bool      // it has over MaxKeys
	Private   bool      // as in Reads
	Err       error     // why it is Unchecked, if Redis failed
}

// Load is a loader call that has returned.
type Load struct {
	Reads    Reads
	Began    mono.Time
	Online   bool
	Patience time.Duration
	Until    mono.Time // when the last of its values will end
	Short    time.Duration
	// AfterWrite is when a value must expire that shows a named dependency, or zero. A replica of the origin may have lacked
	// its last write, which Redis shows at wroteAt, or has forgotten if that is zero.
	AfterWrite func(d Dep, wroteAt mono.Time) mono.Time
}

// Named is what DependsOn says of one value.
type Named struct {
	gathered
	Doubtful, Loose bool   // as in Reads
	Tenant          string // as in Set

	ends      mono.Time
	overtaken bool
}

// takeAsides adds what the loader's quiet reads have shown of the records that are named. A list that many values share goes
// to those of the whole load, or each value would have a copy of it.
func (n *Named) takeAsides(reads *Reads) {
	for _, named := range n.deps { // not those that this adds
		a := reads.aside[named.Key]
		n.ends, n.Doubtful, n.overtaken = mono.Earlier(n.ends, a.Ends), n.Doubtful || a.Doubtful, n.overtaken || a.Overtaken
		if a.Set == nil {
			continue
		}
		n.Loose = n.Loose || !a.Set.Strict
		for _, l := range a.Set.Lists {
			if l.key != "" || len(l.unnamed) > 0 {
				reads.addList(l)
				continue
			}
			for _, d := range l.Deps {
				n.overtaken = !n.add(d) || n.overtaken
			}
		}
	}
}

// Add takes one dependency.
func (n *Named) Add(key string, token bool) { n.add(Dep{Key: key, Token: token}) }

// Prove returns a Proof for each of a load's values.
func (c *Checker) Prove(ctx context.Context, load *Load, values []Named) []*Proof {
	p := proving{Load: load, checkedAt: mono.Now()}
	reads := &load.Reads
	for i := range values {
		values[i].takeAsides(reads)
	}
	common, followed := &List{Deps: reads.deps, unnamed: slices.Collect(maps.Keys(reads.unnamed))}, !reads.over(MaxKeys)
	if followed {
		p.asked.add(common.Deps)
	}
	for i := range values {
		if !values[i].overWith(reads, MaxKeys) {
			p.asked.add(values[i].deps)
		}
	}
	p.covered = c.covered(p.asked.deps)
	if load.Online && len(p.asked.deps) > 0 {
		c.Store.Hold(ctx, load.Patience, load.Until, p.asked.deps)
	}

	shared := Proof{Ends: reads.Ends, Doubtful: reads.Doubtful || reads.over(ManyKeys), Private: reads.Private, CheckedAt: p.checkedAt}
	if reads.overtaken {
		shared.Verdict = Overtaken
	}
	if followed {
		p.judgeAll(common, &shared)
	}
	if len(values) > shareAbove && len(common.Deps) > shareAbove && followed {
		common.key = c.newSharedKey()
		until := load.Until
		if shared.Doubtful { // its values are soon loaded again, each time with a new list, and those would pile up in Redis
			until = min(until, mono.Now().Add(load.Short+time.Second))
		}
		if shared.Verdict == Stands {
			shared.fail(c.share(ctx, load.Patience, common, until))
		}
	}
	proofs := make([]*Proof, len(values))
	for i := range values {
		proofs[i] = p.finish(shared, common, &values[i])
	}
	return proofs
}

// overWith reports whether a value has more dependencies than limit allows, with those that its whole load has.
func (n *Named) overWith(reads *Reads, limit int) bool {
	records := reads.records
	for _, d := range n.deps {
		if _, known := reads.at[d.Key]; !known && !d.Token {
			records++
		}
	}
	return records > limit || reads.over(limit) || n.over(limit)
}

type proving struct {
	*Load
	checkedAt mono.Time
	asked     questions
	covered   map[string]bool
}

// finish adds what is one value's own to what all have.
func (p *proving) finish(proof Proof, common *List, named *Named) *Proof {
	if p.Reads.None() && len(named.deps) == 0 && !named.Doubtful {
		return nil
	}
	proof.Tenant, proof.Strict = p.Reads.Tenant, !p.Reads.Loose && !named.Loose
	proof.Ends = mono.Earlier(proof.Ends, named.ends)
	if named.overtaken {
		proof.Verdict = Overtaken
	}
	if named.Tenant != "" {
		proof.Private = proof.Private || proof.Tenant != "" && proof.Tenant != named.Tenant
		proof.Tenant = named.Tenant
	}
	proof.Many, proof.TooMany = named.overWith(&p.Reads, ManyKeys), named.overWith(&p.Reads, MaxKeys)
	if proof.TooMany {
		proof.Verdict = Overtaken
	} else {
		own := &List{Deps: named.deps}
		p.judgeAll(own, &proof)
		for _, l := range [...]*List{common, own} {
			if len(l.Deps)+len(l.unnamed) > 0 {
				proof.Lists = append(proof.Lists, l)
			}
		}
	}
	proof.Doubtful = proof.Doubtful || named.Doubtful || proof.Many || proof.Verdict == Unchecked
	if proof.Doubtful {
		proof.Ends = mono.Earlier(proof.Ends, p.Began.Add(p.Short))
	}
	return &proof
}

var errDeferred = errors.New("a write to a dependency is still deferred")

func (proof *Proof) fail(err error) {
	if err != nil {
		proof.Verdict, proof.Err = max(proof.Verdict, Unchecked), err
	}
}

// judgeAll gives each of l's dependencies its state.
func (p *proving) judgeAll(l *List, proof *Proof) {
	if len(l.unnamed) > 0 || !p.Online && len(l.Deps) > 0 {
		proof.Verdict = max(proof.Verdict, Unchecked)
		return
	}
	for i := range l.Deps {
		d := &l.Deps[i]
		switch now := p.asked.answer(*d); {
		case now.Err != nil:
			proof.fail(now.Err)
		case p.covered[d.Key]:
			proof.fail(errDeferred)
		case d.State == 0:
			p.judgeNamed(*d, now, proof)
			d.State = now.State
		case d.State != now.State:
			proof.Verdict = Overtaken
		}
	}
}

// judgeNamed judges a dependency whose state was not read with its value. The loader may have looked at its row at any time
// since the load began, so only what is older than the load shows that no write has come since: its state, or its last write.
// That Redis shows no write at all proves nothing, since a tombstone can be evicted.
func (p *proving) judgeNamed(d Dep, now *remote.Dependency, proof *Proof) {
	switch {
	case now.Born <= p.Began, now.Wrote != 0 && now.Wrote <= p.Began:
	case now.Wrote != 0:
		proof.Verdict = Overtaken
	default:
		proof.Doubtful = true
	}
	proof.Doubtful = proof.Doubtful || now.AnnouncedUntil > p.Began
	proof.Ends = mono.Earlier(proof.Ends, p.AfterWrite(d, now.Wrote))
}
