package repair

import (
	"context"
	"log/slog"
	"strconv"

	"github.com/nearcache/nearcache/internal/link"
)

const (
	// scoutCount leaves a given one of 8 shards with none for one sender in 70.
	scoutCount = 32
	scoutLife  = "600000" // milliseconds
)

var setGet = link.Command("set")

// scouts watch the shards that one address hides. No witness can follow a write there, since nothing says which keys
// share its shard. So a sender scatters these keys, and sweeps them at each heartbeat while it has writes to lose.
type scouts struct {
	number  uint64 // of the last sweep
	lit     uint64 // the last that reached them all; zero if there is none to go by
	failing bool
}

// sweep reports whether some shard may have failed over: it has lost an earlier sweep, or has begun or ceased to fail.
func (b *scouts) sweep(ctx context.Context, l *link.Link, prefix string) (suspect bool) {
	b.number++
	args := []string{strconv.FormatUint(b.number, 10), "px", scoutLife, "get"}
	ops, replies := make([]link.Op, scoutCount), make([]link.Reply, scoutCount)
	for i := range ops {
		ops[i] = link.Op{Verb: setGet, Key: prefix + ":" + strconv.Itoa(i), Args: args}
	}
	l.Do(ctx, link.Beat, l.Timeout(link.Beat), ops, replies)
	failed, behind := false, false
	for _, reply := range replies {
		found, _ := strconv.ParseUint(reply.Text, 10, 64) // zero if it is gone
		failed, behind = failed || reply.Err != nil, behind || reply.Err == nil && found < b.lit
	}
	if suspect, b.failing = behind || failed != b.failing, failed; !failed {
		b.lit = b.number
	}
	return suspect
}

// sweepScouts needs the token of s.beating.
func (s *shard) sweepScouts(ctx context.Context) {
	w := s.watch
	if !w.opts.Link.Traits().ScriptPerKey || !s.hasWrites() {
		s.scouts.lit, s.scouts.failing = 0, false
		return
	}
	if !s.scouts.sweep(ctx, w.opts.Link, s.witnessKey) || ctx.Err() != nil {
		return
	}
	// The journal keeps them, for its witness to judge. Their repeats, which it also has, are not repeated.
	var writes []Write
	s.mu.Lock()
	for _, e := range s.journal.entries {
		for _, write := range e.writes {
			if write.Doubts == 0 {
				writes = append(writes, write)
			}
		}
	}
	s.mu.Unlock()
	if n := w.doubt(writes); n > 0 {
		w.repaired.Add(uint64(n))
		w.opts.Log.Log(slog.LevelInfo, "a shard behind this address may have failed over; repeating the latest writes", slog.Attr{}, slog.Int("writes", n))
	}
}
