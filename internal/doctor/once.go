package doctor

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// once is a go-redis hook that has a command wait for a silent server once. go-redis repeats one until its context ends,
// so that ends just before the first timeout does.
type once struct{ timeout time.Duration }

func (o once) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, o.timeout-o.timeout/10)
}

func (once) DialHook(next redis.DialHook) redis.DialHook { return next }

func (o once) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		ctx, cancel := o.limit(ctx)
		defer cancel()
		return next(ctx, cmd)
	}
}

func (o once) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		ctx, cancel := o.limit(ctx)
		defer cancel()
		return next(ctx, cmds)
	}
}
