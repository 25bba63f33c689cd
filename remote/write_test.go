package remote

import (
	"errors"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func deletion() Write {
	return Write{Key: "k", Unversioned: true, Fence: time.Second, Hold: time.Second}
}

func setting(floor Floor) Write {
	set := &Set{Payload: Payload{Bytes: "old", Life: time.Hour}, Schema: "0", Namespaces: []string{"token"}}
	return Write{Key: "k", Floor: floor, Unversioned: !floor.Set, Fence: time.Second, Hold: time.Second, Set: set}
}

// mustWrite is one attempt, which Redis has to confirm.
func (s *Store) mustWrite(t *testing.T, writes []Write) {
	t.Helper()
	s.Prepare(t.Context(), patience, writes)
	errs, _ := s.Write(t.Context(), patience, writes)
	if errs[0] != nil {
		t.Fatal(errs[0])
	}
}

// A Set spells its millisecond by an estimate of Redis's clock, which may be in the next one already.
func TestALostDeleteIsRepeatedOverASetWhoseClockRanAhead(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		time.Sleep(time.Until(time.Now().Truncate(time.Millisecond).Add(1500 * time.Microsecond)))
		s.read("k")
		set := begun(setting(Floor{}))
		s.Prepare(t.Context(), patience, set)
		set[0].Set.seen.clock += link.Clock(600 * time.Microsecond)
		s.Write(t.Context(), patience, set)
		replicated := s.read("k")
		if replicated.Value.Bytes != "old" {
			t.Fatalf("the Set left %q", replicated.text)
		}

		time.Sleep(100 * time.Microsecond)
		lost := begun(deletion())
		s.mustWrite(t, lost)
		rdb.Set(t.Context(), "k", replicated.text, time.Hour)
		lost[0].Repeat()
		s.mustWrite(t, lost)
		if got := s.read("k"); got.Value.ID != "" {
			t.Errorf("the repeat left %q", got.text)
		}
	})
}

// A Set of a committed row may be sent after the Delete of a later commit has begun.
func TestADeferredDeleteDropsAVersionedValueWhoseWriteIsForgotten(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		s, _ := open(t, r)
		s.read("k")
		deferred := begun(deletion())
		deferred[0].Defer()
		time.Sleep(time.Millisecond)
		set := setting(Floor{Set: true, Version: 1})
		set.Set.Guarded = true
		s.mustWrite(t, begun(set))

		time.Sleep(2 * set.Hold)
		otherSchema := &Query{Ref: Ref{Key: "k", Schema: "1", Tokens: []string{"token"}}}
		s.Lease(t.Context(), patience, time.Minute, []*Query{otherSchema})
		if got := s.read("k"); got.Value.Bytes != "old" || got.WroteAt != 0 {
			t.Fatalf("the lease left %q", got.text)
		}
		s.mustWrite(t, deferred)
		if got := s.read("k"); got.Value.ID != "" {
			t.Errorf("the Delete left %q", got.text)
		}
	})
}

// The reply to a command that Cluster has redirected does not tell the clock.
func TestADeferredWriteYieldsToNothingWhileTheClockIsUnknown(t *testing.T) {
	w := begun(deletion())[0]
	w.Defer()
	err := w.confirmTombstone(&link.Reply{Text: "L1000000000000000"})
	if !errors.Is(err, ErrAgain) {
		t.Errorf("got %v for a write of long ago; want ErrAgain", err)
	}
}

func TestASetWithNoVersionSupersedesAnyDeferredWrite(t *testing.T) {
	deferred := begun(Write{Key: "k", Floor: Floor{Set: true, Version: 5}})[0]
	for floor, want := range map[Floor]bool{{}: true, {Set: true, Version: 4}: false, {Set: true, Version: 5}: true} {
		set := setting(floor)
		set.Set.seen = new(Query)
		if got := set.Supersedes(mono.Now().Add(time.Second), &deferred); got != want {
			t.Errorf("with %+v: got %t", floor, got)
		}
	}
}
