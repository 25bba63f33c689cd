package remote

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/mono"
)

// Write is a tombstone for a record, or the bump of a namespace.
type Write struct {
	Key   string
	Bump  bool
	Floor Floor
	Blind bool          // it has no version, or stands for one that had none
	Fence time.Duration // how long Floor lasts
	Hold  time.Duration // how long Redis remembers that there was a write
	Set   *Set

	replaced copies // of a bump's token, as Redis has confirmed so far
}

// Set is a value that a Write stores, if Redis knows of nothing newer.
type Set struct {
	Value
	Query    *Query   // answered by Tokens
	Deadline mono.Raw // arriving after this, it only invalidates
	Guarded  bool     // a blind write within Fence also stops it
}

// Merge returns one invalidation that does the work of two writes to a key.
func (w Write) Merge(other Write) Write {
	w.Floor, w.Blind = w.Floor.Max(other.Floor), w.Blind || other.Blind
	w.Fence, w.Hold, w.Set = max(w.Fence, other.Fence), max(w.Hold, other.Hold), nil
	w.replaced &= other.replaced
	return w
}

// Begun reports whether a bump has replaced any copy of its token.
func (w Write) Begun() bool { return w.replaced != 0 }

// Awaits reports whether a bump has yet to replace token, the copy that Place chose.
func (w Write) Awaits(token string) bool {
	i := slices.Index(rangeTags, strings.TrimPrefix(token, w.Key))
	return i < 0 || !w.replaced.has(i)
}

func (w *Write) op() link.Op {
	var spec, bytes string
	if set := w.Set; set != nil {
		q := set.Query
		bytes = set.Bytes
		spec = fmt.Sprintf("%s,%s,%s,%s,%s,%s,%d,%s", q.Schema, set.kind(), strconv.FormatUint(q.Stamp, 36),
			millis(set.Life), millis(set.Grace), set.limit(q.clock), q.clock.Millis(mono.Time(set.Deadline)), flag(set.Guarded))
	}
	// Were a Set sent twice, the first could land after its caller's next write.
	return link.Op{Verb: writeScript, Key: w.Key, Once: w.Set != nil,
		Args: []string{w.Floor.rank(), flag(w.Blind), millis(w.Fence), millis(w.Hold), spec, bytes}}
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
	ops := make([]link.Op, 0, len(writes)+len(also))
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
				ops, owners = append(ops, tokenOp(w.Key+suffix, "bump", w.Hold)), append(owners, owner{i, j})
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
		} else if w := &writes[o.write]; w.Bump {
			w.replaced.add(o.copy)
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
