package tiered

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/remote"
)

// longestFresh is the most that FreshFor can give.
const longestFresh = 30 * 24 * time.Hour

// FreshFor, called in a loader, sets the TTL of what that call returns, as an HTTP origin's max-age does. It gets no jitter,
// and the stale windows apply after it. TTLFor stays a hard end. The most is 30 days; zero or less is expired at once.
func FreshFor(ctx context.Context, d time.Duration) { loads.ChooseLife(ctx, min(d, longestFresh)) }

// chooseLife applies FreshFor to what a loader has returned, and notes any life that is the value's own.
func (ld *loader[K, V]) chooseLife(ctx context.Context, p *remote.Payload) {
	chosen := loads.ChosenLife(ctx)
	switch {
	case p.Life < shortest: // it is not to be cached
		return
	case chosen == nil && p.Limit == 0:
		return
	case chosen == nil:
	case *chosen < shortest && p.Grace == 0:
		p.Life = 0
		return
	case p.Limit != 0:
		p.Life = min(p.Life, max(*chosen, shortest))
	default:
		p.Life = max(*chosen, shortest)
	}
	p.Details.Life = p.Life
}
