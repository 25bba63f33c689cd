package integration_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// A busy machine sends fewer, never more.
func TestIdleInstanceSendsAHandfulOfCommands(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false)
	in := newFleet(t, cluster, 1, maxStaleness(time.Second)).instances[0]
	began := time.Now()
	var commands, beats [testbed.Shards]atomic.Int64
	for i, server := range cluster.Servers {
		defer in.proxy.Watch(func(c testbed.Command) {
			if commands[i].Add(1); isHeartbeat(c) {
				beats[i].Add(1)
			}
		}, server.Addr())()
	}
	for i := range beats {
		testbed.Eventually(t, "heartbeats on each shard", func() bool { return beats[i].Load() >= 3 })
	}
	for i := range commands {
		if n, seconds := commands[i].Load(), time.Since(began).Seconds(); float64(n) > 6*(seconds+1) {
			t.Errorf("shard %d got %d commands in %.1f s", i, n, seconds)
		}
	}
}
