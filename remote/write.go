package remote

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var (
	//go:embed tombstone.lua
	tombstoneLua    string
	tombstoneScript = link.Script("write", tombstoneLua)
	// A script of its own, so that other writes do not pay for its functions.
	announceScript = link.Script("write", intentsLua+tombstoneLua)
)

// ErrAgain is Write's answer for a write that met another in its record, and is to be sent again at once.
var ErrAgain = errors.New("other writes to the key kept coming between")

// Write is a change to a record or to a namespace's token. The one type goes all the way: it is held by a transaction,
// sent, deferred in the outbox, kept in the journal, and repeated from there.
//
// Whenever it reaches Redis, it counts as made when it began. So Redis skips it where the key has had a later write that
// does as much, whose value may have no other copy.
type Write struct {
	Key   string
	Mark  keys.Mark // of the local copies that it covers
	Floor Floor
	Fence time.Duration // how long Floor lasts
	Hold  time.Duration // how long Redis remembers that there was a write
	Set   *Set          // nil if it only invalidates
	// Change is a Modify's value. Unlike a Set it is tried once, and its write must not be deferred.
	Change *Change

	Bump        bool
	Unversioned bool // it has no version, or stands for a write that had none
	Yields      bool // it is, or was, a Set that leaves a higher version alone
	Sequel      bool // it follows a write that Redis has confirmed, for the sake of key copies
	Checked     bool // it has been repeated because its witness was gone
	// Doubts is how often it has been repeated with no proof that it was lost. Such a repeat leaves Redis trusted.
	Doubts uint8

	awaited  bool         // its caller is still there, and has not yet seen Redis skip it
	changed  bool         // the last attempt replaced something
	replaced copies       // of a bump's token, as Redis has confirmed so far
	shard    link.ShardID // that confirmed it; zero if any part was redirected
	began    mono.Time    // zero once Redis has confirmed it
	since    int64        // like began, but in microseconds of Redis's clock; the later of the two counts
	firstAt  int64        // when the oldest of the tokens in replaced was made
	id       uint64       // begins each token that a bump makes

	modifiedAt int64          // like since, of the last Modify that it stands for
	intents    []intentChange // shared with its copies, so never changed in place
}

// Begin dates a write that is about to be sent for the first time, and makes it one that no token has seen. If awaited,
// its caller will send it again on ErrAgain.
func (w *Write) Begin(now mono.Time, awaited bool) {
	w.began, w.since, w.awaited, w.replaced, w.shard = now, 0, awaited, 0, 0
	w.id, w.firstAt, w.modifiedAt = rand.Uint64()>>12, 0, 0
}

// BeginAt is Begin for a write that counts as made at a given microsecond in Redis's clock.
func (w *Write) BeginAt(micros int64) {
	w.Begin(0, false)
	w.since = micros
}

// Defer leaves of w the invalidation that the outbox sends.
func (w *Write) Defer() { w.Set, w.Change, w.awaited = nil, nil, false }

// Repeat makes a confirmed write one to send again. Redis skips it where it still has it.
func (w *Write) Repeat() { w.replaced, w.shard, w.firstAt = 0, 0, 0 }

// Changed reports whether Redis's confirmation was of a change, and not of a record or token that needed none, or of a
// key that it did not have.
func (w *Write) Changed() bool { return w.changed }

// Shard is the one that confirmed a write, or some of a bump. It is zero if any part was redirected.
func (w *Write) Shard() link.ShardID { return w.shard }

// Begun reports whether a bump has replaced any copy of its token.
func (w *Write) Begun() bool { return w.replaced != 0 }

// Awaits reports whether a bump has yet to replace token, the copy that Place chose.
func (w *Write) Awaits(token string) bool {
	i := slices.Index(rangeTags, strings.TrimPrefix(token, w.Key))
	return i < 0 || !w.replaced.has(i)
}

// Merge makes a deferred write do the work of another to the same key too.
func (w *Write) Merge(other *Write) {
	switch {
	case w.began != 0 || other.began != 0:
		w.id = rand.Uint64() >> 12 // a token that one of them made says nothing of the other
	case other.since > w.since:
		w.id = other.id
	}
	w.Floor, w.Fence, w.Hold = w.Floor.Max(other.Floor), max(w.Fence, other.Fence), max(w.Hold, other.Hold)
	w.Unversioned, w.Yields, w.Sequel = w.Unversioned || other.Unversioned, w.Yields && other.Yields, w.Sequel && other.Sequel
	w.Checked = w.Checked && other.Checked
	w.began, w.since, w.Doubts = max(w.began, other.began), max(w.since, other.since), min(w.Doubts, other.Doubts)
	w.modifiedAt, w.intents = max(w.modifiedAt, other.modifiedAt), mergeIntents(w.intents, other.intents, mono.Now())
	w.replaced &= other.replaced
	w.firstAt = 0 // it may be older than the other write
}

// Supersedes reports whether w, a Set that began at a given time and has been stored, leaves a deferred write to its key
// nothing to do.
func (w *Write) Supersedes(began mono.Time, deferred *Write) bool {
	return w.Set != nil && !w.Set.Guarded && w.Set.seen != nil && deferred.began != 0 && deferred.began < began &&
		len(deferred.intents) == 0 && (!w.Floor.Set || w.Floor.Max(deferred.Floor) == w.Floor)
}

// dated is the time that w counts as made at, on a shard with this clock. If that is not known yet, any write that a
// record shows passes for a later one, and the reply tells the clock.
func (w *Write) dated(clock link.Clock) int64 {
	if w.began == 0 || clock == 0 {
		return w.since
	}
	return max(w.since, clock.Micros(w.began))
}

func (s *Store) dated(w *Write, key string) string {
	clock, _ := s.link.Clock(key)
	return strconv.FormatInt(w.dated(clock), 10)
}

func (s *Store) tombstone(w *Write, now mono.Time) link.Op {
	flags := ""
	if w.Unversioned {
		flags += "u"
	}
	if w.Yields {
		flags += "y"
	}
	if w.began == 0 {
		flags += "r" // a repeat
	}
	flags += w.spellModified()
	script := tombstoneScript
	if changes := w.spellIntents(now); changes != "" {
		script, flags = announceScript, flags+changes
	}
	return link.Op{Verb: script, Key: w.Key, Args: []string{w.Floor.rank(), millis(w.Fence), millis(w.Hold), s.dated(w, w.Key), flags}}
}

func (s *Store) bump(w *Write, token string, now mono.Time) link.Op {
	since := s.dated(w, token) + w.spellIntents(now)
	return link.Op{Verb: tokenScript, Key: token, Args: []string{bump, strconv.FormatUint(w.id, 36), millis(w.Hold), since}}
}

// confirmed notes the time by which Redis shows w, or the later write that stands for it.
func (w *Write) confirmed(at int64, changed bool) {
	w.began, w.since, w.changed, w.awaited = 0, at, changed, false
	w.endIntents()
}

// accepts reports whether Redis was right to skip w for a write that it shows at a given time. The clock that dated w is
// only an estimate, and Redis's may have jumped. So a caller that is still there trusts no clock: it asks again, and then
// yields only to a write that has come since. Any other goes by the clock as this reply has shown it, and asks again if
// it has shown none, as after a redirect.
func (w *Write) accepts(later int64, clock link.Clock) bool {
	if w.awaited {
		w.since = max(w.since, later+1)
		return false
	}
	undated := w.began != 0 && clock == 0
	return !undated && later >= w.dated(clock)
}

// confirmTombstone takes a reply of tombstone.lua: a letter, and a time.
func (w *Write) confirmTombstone(reply *link.Reply) error {
	outcome := reply.Text[:min(len(reply.Text), 1)]
	at, _ := strconv.ParseInt(reply.Text[len(outcome):], 10, 64)
	switch outcome {
	case "A", "N": // it was applied, to a record or where there was none
		w.confirmed(at, outcome == "A")
	case "Y": // it has yielded to a higher version
		w.confirmed(w.dated(reply.Clock), false)
	default: // it was skipped, for a later write
		if !w.accepts(at, reply.Clock) {
			return ErrAgain
		}
		w.confirmed(at, false)
	}
	return nil
}

// stampDigits is the length of Redis's time in microseconds, which ends a token's id.
const stampDigits = 16

// confirmBump takes the reply for one copy of a token.
func (w *Write) confirmBump(reply *link.Reply, copy int) error {
	text, skipped := strings.CutPrefix(reply.Text, "L")
	text, absent := strings.CutPrefix(text, "N")
	id, _, _ := parseToken(text, 0)
	maker, _, made := splitID(id)
	if skipped && maker != strconv.FormatUint(w.id, 36) && !w.accepts(made, reply.Clock) {
		return ErrAgain
	}
	if w.replaced == 0 || w.shard != 0 {
		w.shard = reply.Shard
	}
	w.replaced.add(copy)
	w.changed = w.changed || !skipped && !absent || w.began != 0 // an earlier attempt may have made it
	// A repeat skips every token that is as new as this. A later time would undo a bump that crossed this one.
	w.firstAt = min(cmp.Or(w.firstAt, made), made)
	return nil
}

// part is one op of a write.
type part struct {
	write  int
	copy   int // of a bump's token
	stores bool
}

// Write sends writes in one round trip to each shard, which the ops of also share. It returns why Redis did not confirm
// each, and changes those that it did into what repeats them. A bump notes the copies of its token that it has replaced,
// and leaves them alone if it is sent again.
func (s *Store) Write(ctx context.Context, patience time.Duration, writes []Write, also ...link.Op) ([]error, []link.Reply) {
	ops, parts := s.appendOps(make([]link.Op, 0, len(writes)+len(also)), writes)
	ops = append(ops, also...)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, link.Write, patience, ops, replies)
	return confirm(writes, parts, replies), replies[len(parts):]
}

func (s *Store) appendOps(ops []link.Op, writes []Write) ([]link.Op, []part) {
	parts, now := make([]part, 0, len(writes)), mono.Now()
	for i := range writes {
		w := &writes[i]
		if !w.Bump {
			op, stores := w.store(now)
			if !stores {
				op = s.tombstone(w, now)
			}
			ops, parts = append(ops, op), append(parts, part{write: i, stores: stores})
			continue
		}
		w.changed = w.changed && w.Begun()
		for j, suffix := range s.suffixes() {
			if !w.replaced.has(j) {
				ops, parts = append(ops, s.bump(w, w.Key+suffix, now)), append(parts, part{write: i, copy: j})
			}
		}
	}
	return ops, parts
}

func confirm(writes []Write, parts []part, replies []link.Reply) []error {
	errs := make([]error, len(writes))
	for i, p := range parts {
		w, reply := &writes[p.write], &replies[i]
		err := reply.Err
		switch {
		case err != nil:
		case w.Change != nil:
			w.shard, err = reply.Shard, w.confirmChange(reply)
		case p.stores:
			w.shard, err = reply.Shard, w.confirmSet(reply)
		case !w.Bump:
			w.shard, err = reply.Shard, w.confirmTombstone(reply)
		default:
			err = w.confirmBump(reply, p.copy)
		}
		if err != nil && (errs[p.write] == nil || errors.Is(errs[p.write], ErrAgain)) {
			errs[p.write] = err
		}
		if i+1 < len(parts) && parts[i+1].write == p.write {
			continue
		}
		if w.Bump && errs[p.write] == nil {
			w.confirmed(w.firstAt, w.changed)
		}
		// A Set has not yet met the tombstone's check, which it does if it falls back on that.
		w.awaited = w.awaited && p.stores
	}
	return errs
}

// Reachable reports whether some shard that w still needs is believed to answer.
func (s *Store) Reachable(w *Write) bool {
	if !w.Bump {
		return s.link.Up(w.Key)
	}
	for i, suffix := range s.suffixes() {
		if !w.replaced.has(i) && s.link.Up(w.Key+suffix) {
			return true
		}
	}
	return false
}
