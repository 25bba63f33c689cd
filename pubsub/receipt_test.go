package pubsub

import (
	"fmt"
	"testing"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func FuzzReceipt(f *testing.F) {
	const at = 1800000000000000
	head := fmt.Sprintf("%-*s", headBytes, fmt.Sprintf("nc1|%016d|%016d||", at, 0))
	slot := fmt.Sprintf("%-*s", slotBytes, fmt.Sprintf("%016x|%016d|%016d|host:1", 1, at+500_000, 0))
	f.Add(fmt.Sprintf("\n%s\n%d\n\n0004\n%s", aPosition, at, head+slot))
	f.Add(fmt.Sprintf("NOPERM\n%s\n%d\n20000\n\n%s", aPosition, at, head+slot[1:]))
	f.Fuzz(func(t *testing.T, text string) {
		now := mono.Now()
		r, ok := parseReceipt(text, now)
		if !ok {
			return
		}
		// Whatever Redis holds, a write waits one lease at most; and that long for a registry that it cannot read.
		d, latest := debtsOf(&r, "sender", now), now.Add(LongestLease)
		_, last := d.expire(now)
		if max(last, d.doubtUntil) > latest {
			t.Errorf("%q has a write wait %v", text, max(last, d.doubtUntil).Sub(now))
		}
		if _, _, readable := parseHead(r.registry); !readable && d.doubtUntil != latest {
			t.Errorf("%q is not in doubt", text)
		}
		d.settle(text)
	})
}
