package tiered

import (
	"context"

	"github.com/nearcache/nearcache/internal/filter"
	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

func (c *Cache[K, V]) startFilter() *filter.Filter {
	opts := filter.Options{
		Tier: c.client.tier, Cache: c.keys.Mark, Grouped: c.opts.Namespaces != nil,
		Timing: filter.Timing{Fence: c.opts.FenceTTL, ReplicaLag: c.opts.ReplicaLag, Every: c.opts.ListKeysEvery},
		List:   c.listMarks, Sync: c.client.listener.Sync, Log: c.client.log, Subject: c.keys.Subject(),
	}
	if c.opts.Admit == AdmitNone {
		opts.Margin = max(0, c.client.service.opts.MaxStaleness-(filter.Holds-1)*opts.Fence)
	}
	f := filter.New(opts)
	c.client.filters.add(f)
	c.client.tasks.Go(f.Run)
	return f
}

// finishFiltered answers a read that the filter excludes.
func (c *Cache[K, V]) finishFiltered(r *read[K, V]) {
	c.counts.filtered.Add(1)
	r.finish(Entry[V]{}, ErrNotFound)
	if r.admitted {
		// The filter is only as fresh as the bus, so age the ticket until the copy too needs vouching.
		r.ticket.At -= c.client.service.opts.MaxStaleness
		c.keep(r, r.entry.Value, &remote.Slot{NotFound: true, Expires: mono.Now().Raw() + c.opts.NotFoundTTL})
	}
}
func (c *Cache[K, V]) listMarks(ctx context.Context, primary bool) ([]local.Mark, error) {
	ctx = withLoad(ctx, &load{slots: newSlots(1), primary: primary, lent: make(chan struct{}, 1)})
	var marks []local.Mark
	failure := make(chan error, 1)
	go guard(func() error {
		for key, err := range c.opts.ListKeys(ctx) {
			if err != nil {
				return err
			}
			redisKey, err := c.keys.redisKey("", key)
			if err != nil || ctx.Err() != nil {
				return err
			}
			marks = append(marks, local.KeyMark(c.keys.Mark, redisKey))
		}
		return nil
	}, func(err error) { failure <- err })
	if err := <-failure; err != nil {
		return nil, err
	}
	return marks, ctx.Err()
}
