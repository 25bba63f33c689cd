package loads

import (
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	paceBurst = 3
	// A key is forgotten once nobody has asked for this many intervals.
	paceMemory = 20
	maxPaced   = 4096
)

// allowance permits paceBurst loads at once, and then one in every interval. It is the time when it is whole again.
type allowance mono.Time

func (a *allowance) take(every time.Duration, now mono.Time) bool {
	whole := mono.Time(*a)
	if whole.Sub(now) > (paceBurst-1)*every {
		return false
	}
	*a = allowance(max(whole, now).Add(every))
	return true
}

// makeRoom forgets any keys, until one more may be paced.
func makeRoom[K comparable, T any](keys map[K]T) {
	for key := range keys {
		if len(keys) < maxPaced {
			return
		}
		delete(keys, key)
	}
}

// Pacer bounds the loads that reads cause by asking for a version which the origin has been seen not to have. Such a
// version usually comes from a client, so anyone can make one up.
type Pacer struct {
	every time.Duration

	mu   sync.Mutex // guards keys
	keys map[string]*paced
}

type paced struct {
	missing           int64 // the lowest version that the origin did not have
	askedAt, loadedAt mono.Time
	// Lower versions have an allowance of their own, so that a forged one cannot use it up.
	loads, loadsBelow allowance
}

// NewPacer allows a key a few loads at once, and then one in every interval.
func NewPacer(every time.Duration) *Pacer { return &Pacer{every: every} }

// Missing notes that the origin's primary did not have a version of key.
func (p *Pacer) Missing(key string, version int64, now mono.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := p.keys[key]; known != nil {
		known.missing = min(known.missing, version)
		return
	}
	if p.keys == nil {
		p.keys = map[string]*paced{}
	}
	makeRoom(p.keys)
	p.keys[key] = &paced{missing: version, askedAt: now, loadedAt: now}
}

// Ask reports whether loads of key are being paced, and if so whether a read that wants version may have one.
// wroteAt is the key's last write, which may have brought the version.
func (p *Pacer) Ask(key string, version int64, wroteAt, now mono.Time) (isPaced, allowed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.keys[key]
	if known == nil || now.Sub(known.askedAt)/paceMemory > p.every {
		delete(p.keys, key)
		return false, true
	}
	known.askedAt = now
	loads := &known.loads
	if version < known.missing {
		loads = &known.loadsBelow
	}
	if !loads.take(p.every, now) && wroteAt <= known.loadedAt {
		return true, false
	}
	known.loadedAt = now
	return true, true
}
