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
	// When each allowance is whole again. Lower versions have their own, so that a forged one cannot use it up.
	full, fullBelow mono.Time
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
	for other := range p.keys {
		if len(p.keys) < maxPaced {
			break
		}
		delete(p.keys, other)
	}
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
	full := &known.full
	if version < known.missing {
		full = &known.fullBelow
	}
	if full.Sub(now) <= (paceBurst-1)*p.every {
		*full = max(*full, now).Add(p.every)
	} else if wroteAt <= known.loadedAt {
		return true, false
	}
	known.loadedAt = now
	return true, true
}
