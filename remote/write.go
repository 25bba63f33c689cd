package remote

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var (
	//go:embed rebump.lua
	rebumpLua    string
	rebumpScript = link.Script("rebump", rebumpLua)
)

// stampDigits is the length of Redis's time in microseconds, which ends a token's id.
const stampDigits = 16

// Write is a tombstone for a record, or the bump of a namespace.
type Write struct {
	Key         string
	Bump        bool
	Floor       Floor
	Unversioned bool          // it has no version, or stands for one that had none
	Fence       time.Duration // how long Floor lasts
	Hold        time.Duration // how long Redis remembers that there was a write
	Set         *Set

	replaced  copies       // of a bump's token, as Redis has confirmed so far
	shard     link.ShardID // that confirmed it; zero if any part was redirected
	appliedAt int64        // when, in microseconds of Redis's clock; zero if that does not tell it from an earlier write
	unless    int64        // if not zero, Redis skips it where it has a write from then or later that does as much
}

// Set is a value that a Write stores, if Redis knows of nothing newer.
type Set struct {
	Payload
	Query    *Query    // answered by Tokens
	Deadline mono.Time // arriving after this, it only invalidates
	Guarded  bool      // a unversioned write within Fence also stops it
}

// Merge returns one invalidation that does the work of two writes to a key.
func (w Write) Merge(other Write) Write {
	w.Floor, w.Unversioned = w.Floor.Max(other.Floor), w.Unversioned || other.Unversioned
	w.Fence, w.Hold, w.Set = max(w.Fence, other.Fence), max(w.Hold, other.Hold), nil
	w.replaced &= other.replaced
	if w.unless == 0 || other.unless == 0 {
		w.unless = 0
	} else {
		w.unless = max(w.unless, other.unless)
	}
	return w
}

// Unless returns a write that Redis skips where it has one from micros or later, in its own clock. Zero is never.
func (w Write) Unless(micros int64) Write {
	w.unless = micros
	return w
}

// Afresh returns the invalidation that w was before it was first sent.
func (w Write) Afresh() Write {
	w.Set, w.replaced, w.shard, w.appliedAt = nil, 0, 0, 0
	return w
}

// Again returns the invalidation that repeats a confirmed write. If sparing, Redis skips it where it still has that
// write, or a later one that does as much.
func (w Write) Again(sparing bool) Write {
	if sparing && w.unless == 0 {
		w.unless = w.appliedAt
	}
	return w.Afresh()
}

// Shard is the one that confirmed a write, or some of a bump. It is zero if any part was redirected.
func (w Write) Shard() link.ShardID { return w.shard }

// Begun reports whether a bump has replaced any copy of its token.
func (w Write) Begun() bool { return w.replaced != 0 }

// Awaits reports whether a bump has yet to replace token, the copy that Place chose.
func (w Write) Awaits(token string) bool {
	i := slices.Index(rangeTags, strings.TrimPrefix(token, w.Key))
	return i < 0 || !w.replaced.has(i)
}

func (w *Write) op() link.Op {
	var spec, bytes string
	if w.unless != 0 {
		bytes = strconv.FormatInt(w.unless/1000, 10)
	}
	if set := w.Set; set != nil {
		q := set.Query
		bytes = set.Bytes
		spec = fmt.Sprintf("%s,%s,%s,%s,%s,%s,%d,%s", q.Schema, set.kind(), strconv.FormatUint(q.Stamp, 36),
			millis(set.Life), millis(set.Grace), set.limit(q.clock), q.clock.Millis(set.Deadline), flag(set.Guarded))
	}
	// Were a Set sent twice, the first could land after its caller's next write.
	return link.Op{Verb: writeScript, Key: w.Key, Once: w.Set != nil,
		Args: []string{w.Floor.rank(), flag(w.Unversioned), millis(w.Fence), millis(w.Hold), spec, bytes}}
}

func (w *Write) bumpOp(token string) link.Op {
	if w.unless == 0 {
		return tokenOp(token, "bump", w.Hold)
	}
	return link.Op{Verb: rebumpScript, Key: token, Args: []string{random(), millis(w.Hold), strconv.FormatInt(w.unless, 10)}}
}

// confirm takes the reply for a record, or for one copy of a token.
func (w *Write) confirm(reply *link.Reply, copy int) {
	if !w.Bump {
		millis, _ := strconv.ParseUint(reply.Text, 10, 50) // zero if there is none
		w.shard, w.appliedAt = reply.Shard, 1000*int64(millis)
		return
	}
	if w.replaced == 0 || w.shard != 0 {
		w.shard = reply.Shard
	}
	w.replaced.add(copy)
	id := reply.Text[:max(strings.LastIndexByte(reply.Text, '|'), 0)]
	micros, _ := strconv.ParseUint(id[max(len(id)-stampDigits, 0):], 10, 60)
	w.appliedAt = max(w.appliedAt, int64(micros))
}

func flag(set bool) string {
	if set {
		return "1"
	}
	return "0"
}

// Write returns, for each write, why Redis did not confirm it. The ops of also share its round trip. A bump notes
// the copies of its token that it has replaced, and leaves them alone if it is sent again.
func (s *Store) Write(ctx context.Context, patience time.Duration, writes []Write, also ...link.Op) ([]error, []link.Reply) {
	ops := slices.Grow(make([]link.Op, 0, 3), len(writes)+len(also)) // a lone write's stay on the stack
	type owner struct{ write, copy int }
	owners := make([]owner, 0, len(writes))
	for i := range writes {
		w := &writes[i]
		if !w.Bump {
			ops, owners = append(ops, w.op()), append(owners, owner{write: i})
			continue
		}
		for j, suffix := range s.suffixes() {
			if !w.replaced.has(j) {
				ops, owners = append(ops, w.bumpOp(w.Key+suffix)), append(owners, owner{i, j})
			}
		}
	}
	ops = append(ops, also...)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, link.Write, patience, ops, replies)
	errs := make([]error, len(writes))
	for i, o := range owners {
		if err := replies[i].Err; err != nil {
			errs[o.write] = err
		} else {
			writes[o.write].confirm(&replies[i], o.copy)
		}
	}
	return errs, replies[len(owners):]
}

// Reachable reports whether some shard that w still needs is believed to answer.
func (s *Store) Reachable(w Write) bool {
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
