package chaos

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const ms = mono.Time(time.Millisecond)

func firstRow(o *origin, name string) *row { return o.table(name).rows[0][0] }

// In each history, instance 0 replaces v1 with a write that is sent at 1000 ms and acknowledged at 1010 ms. Then
// a read gets v1.
func TestJudgement(t *testing.T) {
	const fine, violation Limit = "fine", "violation"
	everyRow := func(*row) bool { return true }
	flushed := window{limit: FenceLost, from: 1020 * ms, to: 1030 * ms, covers: everyRow}
	bypassed := window{limit: FenceUnreachable, from: 1020 * ms, to: 1099 * ms, instance: 1}
	online := lateLoad{version: 1, at: 1100 * ms, instance: 1, since: 1099 * ms}
	offline := lateLoad{version: 1, at: 1100 * ms, instance: 1, since: 1099 * ms, failed: true}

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
		failed    bool
		want      Limit
	}{
		"during the write":                  {table: "hot", began: 1005 * ms, want: fine},
		"after it, on its instance":         {table: "hot", began: 1011 * ms, want: violation},
		"elsewhere, within MaxStaleness":    {table: "hot", instance: 1, began: 1259 * ms, want: fine},
		"elsewhere, after MaxStaleness":     {table: "hot", instance: 1, began: 1261 * ms, want: violation},
		"elsewhere, under AdmitNone":        {table: "remote", instance: 1, began: 1011 * ms, want: violation},
		"deferred, on its instance":         {table: "hot", confirmed: 3000 * ms, began: 1011 * ms, want: violation},
		"deferred, elsewhere":               {table: "remote", confirmed: 3000 * ms, instance: 1, began: 2999 * ms, want: fine},
		"delivered from the outbox":         {table: "remote", confirmed: 3000 * ms, instance: 1, began: 3001 * ms, want: violation},
		"a flush alone undoes nothing":      {table: "hinted", window: flushed, began: 2000 * ms, want: violation},
		"lagging load under a fence":        {table: "hinted", load: online, began: 2000 * ms, want: violation},
		"lagging load after a flush":        {table: "hinted", load: online, window: flushed, began: 2000 * ms, want: FenceLost},
		"lagging load before a flush":       {table: "hinted", load: online, window: window{limit: FenceLost, from: 1200 * ms, to: 1300 * ms, covers: everyRow}, began: 2000 * ms, want: violation},
		"lagging load after FenceTTL":       {table: "hinted", load: lateLoad{version: 1, at: 4100 * ms}, began: 5000 * ms, want: FenceExpired},
		"lagging load without Redis":        {table: "hinted", load: offline, instance: 1, began: 1300 * ms, want: FenceUnreachable},
		"that load, kept too long":          {table: "hinted", load: offline, instance: 1, began: 1351 * ms, want: violation},
		"that load, on a third instance":    {table: "hinted", load: offline, instance: 2, began: 1300 * ms, want: violation},
		"that load, found in Redis":         {table: "hinted", load: offline, instance: 1, began: 1300 * ms, source: tiered.SourceRedis, want: violation},
		"a load under ModeBypass":           {table: "hinted", load: online, window: bypassed, instance: 1, began: 1300 * ms, want: FenceUnreachable},
		"a load behind a deferred write":    {table: "lagging", confirmed: 3000 * ms, load: lateLoad{version: 1, at: 1100 * ms}, began: 1200 * ms, want: violation},
		"a load joined without Redis":       {table: "lagging", load: online, instance: 1, began: 1300 * ms, source: tiered.SourceOrigin, failed: true, want: FenceUnreachable},
		"by a method that tells no source":  {table: "hinted", load: online, instance: 1, began: 1300 * ms, failed: true, want: FenceUnreachable},
		"marked Behind":                     {table: "lagging", load: online, instance: 1, began: 1300 * ms, source: tiered.SourceOrigin, behind: true, want: OriginBehind},
		"not marked Behind":                 {table: "lagging", load: online, instance: 1, began: 1300 * ms, source: tiered.SourceOrigin, want: violation},
		"no version, within ReplicaLag":     {table: "lag-stated", kind: unversioned, load: online, began: 1500 * ms, want: WithinReplicaLag},
		"no version, past ReplicaLag":       {table: "lag-stated", kind: unversioned, load: online, began: 1800 * ms, want: violation},
		"no option, within MaxStaleness":    {table: "lagging", kind: unversioned, load: online, began: 1300 * ms, want: WithinReplicaLag},
		"no option, past MaxStaleness":      {table: "lagging", kind: unversioned, load: online, began: 1500 * ms, want: violation},
		"a longer lag, within FenceTTL":     {table: "lagging", kind: unversioned, load: lateLoad{version: 1, at: 1300 * ms}, began: 4000 * ms, want: WithinReplicaLag},
		"a longer lag, past FenceTTL":       {table: "lagging", kind: unversioned, load: lateLoad{version: 1, at: 1300 * ms}, began: 4800 * ms, want: violation},
		"no version, loaded before a write": {table: "lagging", kind: unversioned, load: lateLoad{version: 1, at: 990 * ms}, began: 1100 * ms, want: violation},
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
			c.check(&answer{row: r, instance: h.instance, version: 1, source: h.source, behind: h.behind, failed: h.failed}, h.began)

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

// In each history, instance 0's write is acknowledged at 1010 ms, and the instance has a contact with the new primary
// every 100 ms from 1500 ms on. Then a read gets the old value.
func TestJudgementAfterALoss(t *testing.T) {
	const violation Limit = "violation"
	everyRow := func(*row) bool { return true }
	between := func(from, to mono.Time) loss {
		return loss{span: span{from * ms, to * ms}, covers: everyRow, heir: "heir"}
	}
	undone, split, elsewhere := between(1005, 1100), between(1005, 1400), between(1005, 1100)
	split.split, elsewhere.covers = true, func(*row) bool { return false }

	for name, h := range map[string]struct {
		losses                   []loss
		failures, delays, stalls []span
		ended, began             mono.Time
		want                     Limit
	}{
		"before the writer has reached it": {losses: []loss{undone}, began: 1400, want: WriteUndone},
		"within the repair's time":         {losses: []loss{undone}, began: 1999, want: WriteUndone},
		"after it":                         {losses: []loss{undone}, began: 2001, want: violation},
		"replicated before the failover":   {losses: []loss{between(1011, 1100)}, began: 1400, want: violation},
		"failover of another shard":        {losses: []loss{elsewhere}, began: 1400, want: violation},
		"the writer lost touch again":      {losses: []loss{undone}, failures: []span{{1600 * ms, 1750 * ms}}, began: 2299, want: WriteUndone},
		"and got it back":                  {losses: []loss{undone}, failures: []span{{1600 * ms, 1750 * ms}}, began: 2301, want: violation},
		"it lost touch only afterwards":    {losses: []loss{undone}, failures: []span{{2001 * ms, 2500 * ms}}, began: 2100, want: violation},
		"it was held up":                   {losses: []loss{undone}, delays: []span{{1600 * ms, 1700 * ms}}, stalls: []span{{1650 * ms, 1750 * ms}}, began: 2149, want: WriteUndone},
		"for no longer than that":          {losses: []loss{undone}, delays: []span{{1600 * ms, 1700 * ms}}, stalls: []span{{1650 * ms, 1750 * ms}}, began: 2151, want: violation},
		"the repair was undone":            {losses: []loss{undone, between(1900, 2500)}, began: 2999, want: WriteUndone},
		"the repair was replicated":        {losses: []loss{undone, between(2001, 2500)}, began: 2999, want: violation},
		"the writer died":                  {losses: []loss{undone}, ended: 1900, began: 4000, want: WriterDied},
		"past the TTL":                     {losses: []loss{undone}, ended: 1900, began: 9000, want: violation},
		"it died after its time":           {losses: []loss{undone}, ended: 2001, began: 4000, want: violation},
		"it died, and nothing was lost":    {ended: 1020, began: 1400, want: violation},
		"two primaries":                    {losses: []loss{split}, began: 1399, want: PrimaryCutOff},
		"after the demotion":               {losses: []loss{split}, began: 2001, want: violation},
	} {
		c, r, w := newChecker(), firstRow(newOrigin(1), "hot"), &write{name: "Invalidate"}
		r.commit(w, false)
		w.sent.set(1000 * ms)
		w.acknowledge(1010 * ms)
		writer := c.newReach(0)
		writer.contacts, writer.failures, writer.delays, c.stalls = map[string][]mono.Time{"other": {1200 * ms}}, h.failures, h.delays, h.stalls
		for at := 1500 * ms; at < 4000*ms; at += 100 * ms {
			writer.contacts["heir"] = append(writer.contacts["heir"], at)
		}
		if h.ended != 0 {
			writer.ended.set(h.ended * ms)
		}
		for _, l := range h.losses {
			c.lost(l)
		}
		c.check(&answer{row: r, instance: 1, version: 1}, h.began*ms)
		if found := c.verdict(); h.want == violation && found.Violations != 1 || h.want != violation && found.Limits[h.want] != 1 {
			t.Errorf("%s: want %s, got %d violations and %v", name, h.want, found.Violations, found.Limits)
		}
	}
}

func TestBehindNeedsAWriteBeforeTheRead(t *testing.T) {
	for seen, violations := range map[mono.Time]int64{999 * ms: 1, 1001 * ms: 0} {
		c, r, w := newChecker(), firstRow(newOrigin(1), "lagging"), &write{}
		r.commit(w, false)
		w.sent.set(1000 * ms)
		if c.checkBehind(&answer{row: r, version: 1}, seen); c.found.Violations != violations {
			t.Errorf("with the floor seen at %d ms: %d violations", seen/ms, c.found.Violations)
		}
	}
}

func TestLenderScribblesOverKeysAndContext(t *testing.T) {
	r := firstRow(newOrigin(1), "tenanted")
	w := (&round{origin: newOrigin(1)}).newWorker(&instance{}, nil, true)
	ctx, key := w.context(r), w.key(r)
	if key != "0" || tenantOf(ctx) != tenants[0] {
		t.Fatalf("it lent %q for %q", key, tenantOf(ctx))
	}
	if w.reclaim(); key != "1" || tenantOf(ctx) != tenants[1] {
		t.Fatalf("it left %q for %q", key, tenantOf(ctx))
	}
}

func TestADraftIsAViolation(t *testing.T) {
	r := firstRow(newOrigin(1), "hot")
	w := (&round{origin: newOrigin(1), checker: newChecker()}).newWorker(&instance{sender: &sender{}}, nil, false)
	for draft := range uint32(2) {
		w.judge("Get", r, mono.Now(), tiered.Entry[value]{Value: value{Row: r.serial, Version: 1, Draft: draft}}, nil)
		if got := w.checker.found.Violations; got != int64(draft) {
			t.Errorf("draft %d: %d violations", draft, got)
		}
	}
}

func TestASharedValueIsAViolation(t *testing.T) {
	r := firstRow(newOrigin(1), "hot")
	w := (&round{origin: newOrigin(1), checker: newChecker()}).newWorker(&instance{sender: &sender{}}, nil, false)
	shared := r.value(1, 0)
	for earlierReads := range int64(2) {
		w.judge("Get", r, mono.Now(), tiered.Entry[value]{Value: shared}, nil)
		if got := w.checker.found.Violations; got != earlierReads {
			t.Errorf("after %d reads: %d violations", earlierReads, got)
		}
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
	o, c, ctx := newOrigin(1), newChecker(), newCall(0).ctx
	r := firstRow(o, "hot")
	get := func(afterLoad func()) {
		began := mono.Now()
		var v value
		cached, err := rdb.Get(ctx, r.key).Bytes()
		if errors.Is(err, redis.Nil) {
			v, _ = loader{origin: o, table: r.table}.load(ctx, r.name)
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
		w := &write{name: "DEL", kind: unversioned}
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
