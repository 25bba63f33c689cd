package counter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Options describes a counter. Service, Name and Save are required.
type Options[K comparable] struct {
	// Service and Name say which counter this is. All its instances need the same K.
	Service, Name string

	// Save adds a batch's deltas to the database. It must record the ID in the same transaction, and return nil
	// without adding if the ID is there already. A batch is offered until Save returns nil, on this instance or
	// another. One that has failed for 10 seconds is set aside, so that later batches go on, and may be saved after
	// them. The context ends after 30 seconds.
	Save func(ctx context.Context, batch Batch[K]) error

	// SaveEvery is how often the fleet saves what Redis holds. The default is 5 seconds.
	SaveEvery time.Duration

	// MaxKeys bounds the keys whose adds wait in this instance, those that wait in Redis, and those that are set
	// aside there, each apart. A key counts once more for each 256 bytes of its length. The default is 1,000,000.
	MaxKeys int

	// Logger hears of outages, failed saves and data that Redis has lost. The default is [slog.Default].
	Logger *slog.Logger
}

// Batch is what one call of Save adds. It has from 1 to 1,000 keys, and no delta is zero.
type Batch[K comparable] struct {
	// ID is 40 hex digits. A batch that is offered again has the same ID and the same deltas.
	ID     string
	Deltas map[K]int64
}

func (o *Options[K]) complete() error {
	switch {
	case o.Service == "":
		return errors.New("Options.Service is required")
	case o.Name == "":
		return errors.New("Options.Name is required")
	case o.Save == nil:
		return errors.New("Options.Save is required")
	case o.SaveEvery != 0 && o.SaveEvery < time.Millisecond:
		return fmt.Errorf("Options.SaveEvery is %v: want a millisecond or more", o.SaveEvery)
	case o.MaxKeys < 0:
		return fmt.Errorf("Options.MaxKeys is %d: want a positive number", o.MaxKeys)
	}
	o.SaveEvery, o.MaxKeys = cmp.Or(o.SaveEvery, 5*time.Second), cmp.Or(o.MaxKeys, 1_000_000)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return nil
}

// timing is fixed, except in tests.
type timing struct {
	send  time.Duration // between sends, and between attempts at one
	check time.Duration // between an idle instance's looks at what Redis has of it
	sweep time.Duration // a key that is idle for twice this is forgotten
	call  time.Duration // the longest wait for Redis
	lease time.Duration // a saver that is silent for this long is replaced
	save  time.Duration // the longest call of Save
}

var defaultTiming = timing{
	send: 250 * time.Millisecond, check: 2 * time.Second, sweep: 30 * time.Second,
	call: 5 * time.Second, lease: 5 * time.Second, save: 30 * time.Second,
}
