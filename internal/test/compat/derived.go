package main

import (
	"context"
	"errors"

	"github.com/nearcache/nearcache/tiered"
)

// addDerived makes caches whose loaders read another cache. A release that follows no dependencies has them too, unused.
func (p *Peer) addDerived() (err error) {
	for _, source := range []string{"product", "session"} {
		load := func(ctx context.Context, id int) (Row, error) {
			result, err := p.caches[source].read(ctx, id)
			if errors.Is(err, tiered.ErrMiss) {
				err = tiered.ErrNotFound
			}
			return result.Row, err
		}
		opts := tiered.CacheOptions[int, Row]{Name: "from-" + source, Load: load}
		err = errors.Join(err, add(p, opts, same, form[Row]{func(r Row) Row { return r }, func(r Row) (Row, error) { return r, nil }}))
	}
	return err
}
