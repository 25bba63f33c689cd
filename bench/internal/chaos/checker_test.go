package chaos

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/internal/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const ms = mono.Time(time.Millisecond)

func firstRow(o *origin, name string) *row {
	return o.tables[slices.IndexFunc(o.tables, func(t *table) bool { return t.name == name })].rows[0][0]
}

// In each history, instance 0 replaces v1 with a write that is sent at 1000 ms and acknowledged at 1010 ms. Then
// a read gets v1.
func TestJudgement(t *testing.T) {
	const fine, violation Limit = "fine", "violation"
	noRow := func(*row, *write) bool { return false }
	undone := window{limit: WriteUndone, from: 1005 * ms, to: 1100 * ms, covers: everyRow}
	flushed := window{limit: FenceLost, from: 1020 * ms, to: 1030 * ms, covers: everyRow}
	online := lateLoad{version: 1, at: 1100 * ms, instance: 1, asked: 1099 * ms}
	offline := lateLoad{version: 1, at: 1100 * ms, instance: 1, asked: 1099 * ms, failed: true}

	for name, h := range map[string]struct {
		table     string
		kind      writeKind
		confirmed mono.Time // if the write was deferred
		window    window
		load      lateLoad
		instance  int
		began     mono.Time
		source    tiered.Source
		behind    bool
		want      Limit
	}{
		"during the write":                  {table: "hot", began: 1005 * ms, want: fine},
		"after it, on its instance":         {table: "hot", began: 1011 * ms, want: violation},
		"elsewhere, within MaxStaleness":    {table: "hot", instance: 1, began: 1259 * ms, want: fine},
		"elsewhere, after MaxStaleness":     {table: "hot", instance: 1, began: 1261 * ms, want: violation},
		"elsewhere, under AdmitNone":        {table: "strict", instance: 1, began: 1011 * ms, want: violation},
		"deferred, on its instance":         {table: "hot", confirmed: 3000 * ms, began: 1011 * ms, want: violation},
		"deferred, elsewhere":               {table: "strict", confirmed: 3000 * ms, instance: 1, began: 2999 * ms, want: fine},
		"delivered from the outbox":         {table: "strict", confirmed: 3000 * ms, instance: 1, began: 3001 * ms, want: violation},
		"undone":                            {table: "hot", window: undone, began: 2000 * ms, want: WriteUndone},
		"undone, but past the TTL":          {table: "hot", window: undone, began: 9000 * ms, want: violation},
		"replicated before the failover":    {table: "hot", window: window{limit: WriteUndone, from: 1011 * ms, to: 1100 * ms, covers: everyRow}, began: 2000 * ms, want: violation},
		"failover of another shard":         {table: "hot", window: window{limit: WriteUndone, to: 1100 * ms, covers: noRow}, began: 2000 * ms, want: violation},
		"a flush alone undoes nothing":      {table: "hinted", window: flushed, began: 2000 * ms, want: violation},
		"lagging load under a fence":        {table: "hinted", load: online, began: 2000 * ms, want: violation},
		"lagging load after a flush":        {table: "hinted", load: online, window: flushed, began: 2000 * ms, want: FenceLost},
		"lagging load before a flush":       {table: "hinted", load: online, window: window{limit: FenceLost, from: 1200 * ms, to: 1300 * ms, covers: everyRow}, began: 2000 * ms, want: violation},
		"lagging load after FenceTTL":       {table: "hinted", load: lateLoad{version: 1, at: 4100 * ms}, began: 5000 * ms, want: FenceExpired},
		"lagging load without Redis":        {table: "hinted", load: offline, instance: 1, began: 1300 * ms, want: FenceUnreachable},
		"that load, kept too long":          {table: "hinted", load: offline, instance: 1, began: 1351 * ms, want: violation},
		"that load, on a third instance":    {table: "hinted", load: offline, instance: 2, began: 1300 * ms, want: violation},
		"that load, found in Redis":         {table: "hinted", load: offline, instance: 1, began: 1300 * ms, source: tiered.SourceRedis, want: violation},
		"marked Behind":                     {table: "lagging", load: online, instance: 1, began: 1300 * ms, source: tiered.SourceOrigin, behind: true, want: OriginBehind},
		"not marked Behind":                 {table: "lagging", load: online, instance: 1, began: 1300 * ms, source: tiered.SourceOrigin, want: violation},
		"no version, within ReplicaLag":     {table: "lagging", kind: blind, load: online, began: 1500 * ms, want: WithinReplicaLag},
		"no version, past ReplicaLag":       {table: "lagging", kind: blind, load: online, began: 1800 * ms, want: violation},
		"no version, loaded before a write": {table: "lagging", kind: blind, load: lateLoad{version: 1, at: 990 * ms}, began: 1100 * ms, want: violation},
	} {
		t.Run(name, func(t *testing.T) {
			c, r, w := newChecker(), firstRow(newOrigin(1), h.table), &write{name: "Invalidate", kind: h.kind}
			r.commit(w, false)
			w.sent.set(1000 * ms)
			w.acknowledge(1010 * ms)
			if h.confirmed != 0 {
				w.confirmed.set(h.confirmed)
			}
			r.late = append(r.late, h.load)
			c.allow(h.window)
			c.check(&answer{row: r, instance: h.instance, version: 1, source: h.source, behind: h.behind}, h.began)

			found, got := c.verdict(), fine
			for limit, reads := range found.Limits {
				if reads > 0 {
					got = limit
				}
			}
			if found.Violations > 0 {
				got = violation
			}
			if got != h.want {
				t.Fatalf("judged %s, want %s", got, h.want)
			}
		})
	}
}

func TestStaleNotFoundIsAViolation(t *testing.T) {
	c, r := newChecker(), firstRow(newOrigin(1), "hot")
	for i, gone := range []bool{true, false} {
		w := &write{}
		r.commit(w, gone)
		w.acknowledge(mono.Time(i+1) * 1000 * ms)
		c.check(&answer{row: r, notFound: true}, w.confirmed.get()+40*ms)
	}
	if found := c.verdict(); found.Violations != 1 || found.OldestStaleReadMS != 40 {
		t.Fatalf("got %+v", found)
	}
}

func TestCatchesCacheAside(t *testing.T) {
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{})
	o, c, ctx := newOrigin(1), newChecker(), newCall(0)
	r := firstRow(o, "hot")
	get := func(afterLoad func()) {
		began := mono.Now()
		var v value
		cached, err := rdb.Get(ctx, r.key).Bytes()
		if errors.Is(err, redis.Nil) {
			v, _ = loader{origin: o, table: r.table}.load(ctx, r.id)
			afterLoad()
			cached, _ = json.Marshal(v)
			err = rdb.Set(ctx, r.key, cached, time.Hour).Err()
		}
		if err = errors.Join(err, json.Unmarshal(cached, &v)); err != nil {
			t.Fatal(err)
		}
		c.check(&answer{row: r, method: "GET", version: v.Version}, began)
	}

	// The first read may miss the write that overtakes its load. The second may not.
	get(func() {
		w := &write{name: "DEL", kind: blind}
		r.commit(w, false)
		w.sent.set(mono.Now())
		if err := rdb.Del(ctx, r.key).Err(); err != nil {
			t.Fatal(err)
		}
		w.acknowledge(mono.Now())
	})
	get(nil)

	found := c.verdict()
	if found.Violations != 1 {
		t.Fatalf("got %d violations", found.Violations)
	}
	for _, part := range []string{"GET of chaos:hot:0 on instance 0 got v1", "v2: DEL on instance 0", "<- missed"} {
		if !strings.Contains(found.Examples[0], part) {
			t.Errorf("the history lacks %q:\n%s", part, found.Examples[0])
		}
	}
}
