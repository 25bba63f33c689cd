package admission

import (
	"cmp"
	"math/rand/v2"
	"time"
)

const (
	// What the options default to.
	trial, life, hotReads = 5 * time.Second, 30 * time.Second, 4

	// cameBack is the count of a key that was read once before, about six windows ago.
	cameBack = 1.0025
	// A crowded tier still gets one in this many new keys, by which it learns when they are worth keeping again.
	probeEvery = 8
)

// Options are those of a cache that bear on admission, as its user gave them: zero where they are not set.
type Options struct {
	All                    bool // AdmitAll
	HotReads               int
	LocalTTL, MaxStaleness time.Duration
}

// Rule is one cache's admission.
type Rule struct {
	Life   time.Duration // the longest that a copy lives
	Trial  time.Duration // how long the copy of a key that is not yet popular waits for a hit
	Window time.Duration // over which reads are counted

	hotReads     int
	all, hotOnly bool
}

// NewRule fills in the defaults.
func NewRule(o Options) Rule {
	first := max(trial, o.MaxStaleness)
	return Rule{
		Life: cmp.Or(o.LocalTTL, max(life, first)), Trial: first, Window: cmp.Or(o.LocalTTL, first),
		hotReads: cmp.Or(o.HotReads, hotReads), all: o.All, hotOnly: o.HotReads != 0,
	}
}

// Verdict is what a read that found no copy has earned.
type Verdict struct {
	Admitted bool // a copy
	Popular  bool // its whole Life, with no Trial
	Hot      bool // an early reload, and the use of key copies
}

// Judge takes the key's count, this read included. crowded says that the tier is full, and that new keys' copies go unread.
func (r *Rule) Judge(count float64, crowded bool) Verdict {
	v := Verdict{Popular: r.all || count > cameBack, Hot: Hot(count, r.hotReads)}
	if r.hotOnly {
		v.Admitted = r.all || v.Hot
	} else {
		v.Admitted = v.Popular || !crowded || rand.N(probeEvery) == 0
	}
	return v
}
