package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// action is something that a worker does.
type action[F any] struct {
	weight int
	do     F
}

// deal returns a deck that holds each action as often as its weight.
func deal[F any](actions []action[F]) (deck []F) {
	for _, a := range actions {
		deck = append(deck, slices.Repeat([]F{a.do}, a.weight)...)
	}
	return deck
}

// pick favours the first of all, more so as skew grows: races need crowded keys, and expiry quiet ones.
func pick[T any](rng *rand.Rand, all []T, skew int) T {
	u, at := rng.Float64(), float64(len(all))
	for range skew {
		at *= u
	}
	return all[int(at)]
}

// around returns one, and fewer than most others of all.
func around[T comparable](rng *rand.Rand, one T, all []T, most int) []T {
	chosen := []T{one}
	for range rng.IntN(most) {
		if other := pick(rng, all, 2); !slices.Contains(chosen, other) {
			chosen = append(chosen, other)
		}
	}
	return chosen
}

// dawdleOrHurry comes before a write, and returns its context.
func dawdleOrHurry(ctx context.Context, rng *rand.Rand) (context.Context, context.CancelFunc) {
	switch rng.IntN(64) {
	case 0, 1: // lets a later version's write overtake this one
		time.Sleep(time.Duration(rng.IntN(20)) * time.Millisecond)
	case 2: // leaves commands on the wire, and the write in the outbox
		return context.WithTimeout(ctx, time.Duration(rng.IntN(2000))*time.Microsecond)
	}
	return ctx, func() {}
}
