// Package pace holds a follower's waits. They are no options; tests, which are in another package, change them through
// the context of Run.
package pace

import (
	"context"
	"time"
)

// Pace is the waits of one call of Run.
type Pace struct {
	WatchEvery   time.Duration // between looks at the catalogs
	ReceiptEvery time.Duration // between receipts
	HoldBack     time.Duration // how long the slot stays behind the receipts
	StallAfter   time.Duration // how long work may wait, with no progress, before that counts as failing
}

type key struct{}

// With replaces the usual pace.
func With(ctx context.Context, p Pace) context.Context { return context.WithValue(ctx, key{}, p) }

// Of is the pace that a follower keeps under ctx.
func Of(ctx context.Context) Pace {
	if p, ok := ctx.Value(key{}).(Pace); ok {
		return p
	}
	return Pace{WatchEvery: 2 * time.Second, ReceiptEvery: 500 * time.Millisecond, HoldBack: 5 * time.Second, StallAfter: time.Minute}
}
