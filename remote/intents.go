package remote

import (
	_ "embed"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

//go:embed intents.lua
var intentsLua string

// IntentLife is how long an intent lasts from its last announcement.
const IntentLife = 30 * time.Second

// A list of intents is entries end to end: each is an id, and the millisecond at which it ends. A record has its list in
// a note, and a token inside its id, after intentsMark. Where a list has no room, the excess becomes one entry with
// foldedID, which nobody can clear.
const (
	idBytes     = 7
	entryBytes  = idBytes + maxDigits
	foldedID    = "0000000"
	intentsMark = "I"

	// mostIntents is as in tombstone.lua. With more, a record's head would outgrow what swap.lua compares.
	mostIntents = 8
)

// Intent says that a commit to one record or namespace may land at any moment, and that no write may follow it.
type Intent struct {
	id    string
	ended atomic.Bool // Redis has confirmed the write that followed the commit
}

// NewIntent returns one that no record or token has.
func NewIntent() *Intent {
	const least = 36 * 36 * 36 * 36 * 36 * 36 // that has idBytes digits
	// In upper case, so that a script does not take its letters for flags.
	return &Intent{id: strings.ToUpper(strconv.FormatInt(least+rand.Int64N(35*least), 36))}
}

// intentChange is what a write does to one intent.
type intentChange struct {
	*Intent
	until mono.Time
	final bool // it follows the commit, and so may shorten the intent or clear it
}

// Announce makes w leave an intent, or renew it.
func (w *Write) Announce(intent *Intent, now mono.Time) {
	w.intents = append(slices.Clip(w.intents), intentChange{Intent: intent, until: now.Add(IntentLife)})
}

// Conclude makes w the write that follows an intent's commit. The intent stays until a given time; zero clears it.
func (w *Write) Conclude(intent *Intent, until mono.Time) {
	w.intents = append(slices.Clip(w.intents), intentChange{intent, until, true})
}

// idle reports whether an announcement has nothing left to say. One that is repeated after its commit's write must not
// bring the intent back.
func (c intentChange) idle(now mono.Time) bool {
	return !c.final && (c.ended.Load() || c.until.Sub(now) < time.Millisecond)
}

// spellIntents gives each change as a sign, an id and the milliseconds that are left, so that it needs no estimate of
// Redis's clock. "+" is for at least so long, and "=" for just so long.
func (w *Write) spellIntents(now mono.Time) (changes string) {
	for _, c := range w.intents {
		switch {
		case c.final && c.until == 0:
			changes += "=" + c.id + ",0"
		case c.final:
			changes += "=" + c.id + "," + millis(c.until.Sub(now))
		case !c.idle(now):
			changes += "+" + c.id + "," + millis(c.until.Sub(now))
		}
	}
	return changes
}

// endIntents follows Redis's confirmation of w.
func (w *Write) endIntents() {
	for _, c := range w.intents {
		if c.final {
			c.ended.Store(true)
		}
	}
}

// mergeIntents returns the last word on each intent, in a new slice. However many Updates an outage sees, there are
// few: further intents are folded, as Redis would fold them, and further clears are left to the intents' own ends.
func mergeIntents(a, b []intentChange, now mono.Time) (merged []intentChange) {
	var latest []intentChange
	for _, c := range slices.Concat(a, b) {
		at := slices.IndexFunc(latest, func(other intentChange) bool { return other.id == c.id })
		switch {
		case c.idle(now):
		case at < 0:
			latest = append(latest, c)
		case !latest[at].final && (c.final || c.until > latest[at].until):
			latest[at] = c
		}
	}
	var foldedUntil mono.Time
	for _, c := range latest {
		if len(merged) < 2*mostIntents && c.id != foldedID {
			merged = append(merged, c)
		} else {
			foldedUntil = max(foldedUntil, c.until)
		}
	}
	if foldedUntil > now {
		merged = append(merged, intentChange{Intent: &Intent{id: foldedID}, until: foldedUntil})
	}
	return merged
}

// intentSpan is when the first of some intents ends, and the last.
type intentSpan struct{ first, last mono.Time }

// openIntents returns a list without the entries that have been cleared, and those that changes clear.
func openIntents(list string, clock link.Clock, changes []intentChange) (open string, ends intentSpan) {
	for ; len(list) >= entryBytes; list = list[entryBytes:] {
		at, _ := number(list[idBytes:entryBytes])
		clears := func(c intentChange) bool { return c.final && c.until == 0 && c.id == list[:idBytes] }
		if at == 0 || slices.ContainsFunc(changes, clears) {
			continue
		}
		until := clock.Local(1000 * at)
		open, ends = open+list[:entryBytes], intentSpan{mono.Earlier(ends.first, until), max(ends.last, until)}
	}
	return open, ends
}

// splitID takes a token's id apart: its maker's random text, its intents, and the microsecond that it was made.
func splitID(id string) (maker, intents string, made int64) {
	split := max(len(id)-stampDigits, 0)
	made, _ = strconv.ParseInt(id[split:], 10, 64)
	maker, intents, _ = strings.Cut(id[:split], intentsMark)
	return maker, intents, made
}

// othersIntents returns the note that w's Set leaves. If any intent stands over the record then, it also returns when the
// oldest was last announced. Its commit came no earlier, unless that took so long that the intent was renewed.
func (w *Write) othersIntents(seen *View, now mono.Time) (left note, announcedAt mono.Time, announced bool) {
	list, ends := openIntents(seen.intents.text, seen.clock, w.intents)
	left = note{list, ends.last}.at(now)
	var first mono.Time
	if left.until != 0 {
		first = ends.first
	}
	if now < seen.tokensAnnouncedUntil {
		first = mono.Earlier(first, seen.tokensAnnouncedUntil)
	}
	return left, min(first.Add(-IntentLife), now), first != 0
}
