package pubsub

import (
	"context"
	_ "embed"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

var (
	//go:embed release.lua
	releaseLua    string
	releaseScript = link.Script("release", positionLua+sendLua+releaseLua).Joined()
)

// longestHold leaves a timer and a round trip some room within a tenth of MaxStaleness. It is below gapPatience, so that
// a new listener does not take a held message for a lost one.
func (b *Bus) longestHold() time.Duration { return min(b.opts.MaxStaleness/12, gapPatience*3/4) }

// clusterNodes is what a message costs besides its listeners: a Cluster sends it to every primary and replica.
func (b *Bus) clusterNodes(now mono.Time) string {
	const recount, perShard = 10 * time.Second, 2
	if b.link.Sharded() && (b.nodes.Load() == 0 || !mono.Time(b.nodesAt.Load()).Within(recount, now)) {
		b.nodesAt.Store(int64(now))
		b.nodes.Store(int64(perShard * len(b.link.Shards())))
	}
	return strconv.FormatInt(b.nodes.Load(), 10)
}

// releaseLater publishes a batch that this sender has opened, once that is due.
func (b *Bus) releaseLater(seq uint64, wait time.Duration) {
	if b.lastBatch.Swap(seq) == seq { // ops that were joined share a reply
		return
	}
	b.releases.Go(func(ctx context.Context) {
		closing := !tasks.Sleep(ctx, wait)
		b.release(context.WithoutCancel(ctx), closing)
	})
}

// release publishes what is held, if that is overdue or early is set. If it fails, a heartbeat will do that.
func (b *Bus) release(ctx context.Context, early bool) {
	sign := ""
	if early {
		sign = "now"
	}
	b.do(ctx, link.Beat, b.link.Timeout(link.Beat), link.Op{Verb: releaseScript, Key: b.name, Args: b.args(mono.Now(), sign)})
}

// Shutdown publishes what waits for this sender's timer, and waits for that until ctx ends.
func (b *Bus) Shutdown(ctx context.Context) { b.releases.Shutdown(ctx) }
