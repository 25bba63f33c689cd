package pubsub

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// strictList is the caches that instances hold leases for, as publishes have reported them. It is newer than any copy of
// the descriptions. An entry stays until it expires, whether or not Redis still has it.
type strictList struct {
	mu    sync.Mutex // orders changes of known
	known atomic.Pointer[listing]
}

// listing does not change once it is known.
type listing struct {
	text      string // that it last learned
	caches    map[keys.CacheBits]mono.Time
	someUntil mono.Time // some cache is strict
	allUntil  mono.Time // any may be
}

func (s *strictList) covers(mark keys.Mark, now mono.Time) bool {
	known := s.known.Load()
	if known == nil || now >= known.someUntil {
		return false
	}
	cache, ofOne := mark.Cache()
	return !ofOne || now < known.allUntil || now < known.caches[cache]
}

// learn takes the list as register.lua writes it.
func (s *strictList) learn(text string, clock link.Clock) {
	if known := s.known.Load(); text == "" || known != nil && known.text == text {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := listing{caches: map[keys.CacheBits]mono.Time{}}
	if known := s.known.Load(); known != nil {
		next = *known
		next.caches = maps.Clone(known.caches)
	}
	next.text = strings.Clone(text) // it is part of a reply that may be large
	for entry := range strings.SplitSeq(text, ",") {
		const nameLength = 4
		name := entry[:min(len(entry), nameLength)]
		expires, err := strconv.ParseUint(entry[len(name):], 10, 53)
		if err != nil {
			continue
		}
		until := clock.Local(int64(expires))
		next.someUntil = max(next.someUntil, until)
		if bits, err := strconv.ParseUint(name, 16, 16); err == nil {
			next.caches[keys.CacheBits(bits)] = max(next.caches[keys.CacheBits(bits)], until)
		} else {
			next.allUntil = max(next.allUntil, until)
		}
	}
	s.known.Store(&next)
}
