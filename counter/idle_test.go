package counter_test

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// closeIdle fills the pool, as the rest of a program would, and has the server close all of it.
func (in *instance) closeIdle() {
	conns := make([]*redis.Conn, 10)
	for i := range conns {
		conns[i] = in.rdb.(*redis.Client).Conn()
		must(in.w, conns[i].Ping(in.w.Context()).Err())
	}
	for _, conn := range conns {
		must(in.w, conn.Close())
	}
	in.proxy.CloseIdle()
}

func TestCallsPassOverTheIdleTLSConnectionsThatTheServerHasClosed(t *testing.T) {
	t.Parallel()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, testbed.OverTLS{Redis: testbed.RunEmbedded(t)})
			w.client.Protocol = protocol
			in := w.start(onSyncOnly)
			in.send("a", 1)

			in.closeIdle()
			in.wantPending("a", 1)
			in.closeIdle()
			in.send("a", 10)
			in.closeIdle()
			in.shutdown()
			w.db.want(totals{"a": 11})
			if failed := in.Stats().RedisErrors; failed > 0 {
				t.Errorf("%d commands failed", failed)
			}
		})
	}
}
