package tiered

import (
	"context"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/filter"
	"github.com/nearcache/nearcache/internal/reads/loads"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/pubsub"
)

func newFilter[K comparable, V any](p *parts[K, V], listener *pubsub.Listener) *filter.Filter {
	opts := filter.Options{
		Tier: p.tier, Cache: p.keys.Mark, Grouped: p.opts.Namespaces != nil,
		Timing: filter.Timing{Fence: p.opts.FenceTTL, ReplicaLag: max(p.opts.ReplicaLag, 0), Every: p.opts.ListKeysEvery},
		Lag:    p.lag(),
		Sync:   listener.Sync, Log: p.log, Subject: p.keys.Subject(),
		List: func(ctx context.Context, primary bool) ([]keys.Mark, error) {
			ctx, end := loads.NewLimiter(1, p.tasks).Uncapped(ctx, nil, primary)
			defer end()
			return listMarks(ctx, p)
		},
	}
	if p.opts.Admit == AdmitNone { // a write that has not been heard must still have its tombstone
		opts.Margin = max(0, p.service.opts.MaxStaleness-(filter.Holds-1)*opts.Fence)
	}
	return filter.New(opts)
}

func listMarks[K comparable, V any](ctx context.Context, p *parts[K, V]) ([]keys.Mark, error) {
	var marks []keys.Mark
	failure := make(chan error, 1)
	go guard.Run("ListKeys", func() error {
		for key, err := range p.opts.ListKeys(ctx) {
			if err != nil {
				return err
			}
			redisKey, err := p.keys.redisKey("", key)
			if err != nil || ctx.Err() != nil {
				return err
			}
			marks = append(marks, p.keys.RecordMark(redisKey))
		}
		return nil
	}, func(err error) { failure <- err })
	if err := <-failure; err != nil {
		return nil, err
	}
	return marks, ctx.Err()
}
