package counter_test

import (
	"context"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// snapshot returns a way to put the counter back as it is now, as a failover to a lagging replica does.
func (w *world) snapshot() (restore func()) {
	fields, err := w.admin.HGetAll(w.Context(), w.key()).Result()
	must(w, err)
	return func() {
		_, err := w.admin.TxPipelined(w.Context(), func(pipe redis.Pipeliner) error {
			pipe.Del(w.Context(), w.key())
			pipe.HSet(w.Context(), w.key(), fields)
			return nil
		})
		must(w, err)
	}
}

func TestEvictionLosesWhatRedisHeldAndIsDetected(t *testing.T) {
	onEach(t, func(w *world) {
		in, quiet := w.start(), w.start(func(s *setup) { s.Check = 10 * time.Millisecond })
		in.send("saved", 1)
		in.saveAll()
		replay := record(in, isSend)
		in.send("lost", 1)
		quiet.send("lost", 1)
		must(w, w.admin.Del(w.Context(), w.key()).Err())

		in.send("later", 1)
		replay()
		testbed.Eventually(w, "an idle instance to notice", func() bool { return strings.Contains(quiet.log.String(), "level=ERROR") })
		in.shutdown()
		w.db.want(totals{"saved": 1, "later": 1})
		in.wantAlarms(1, 0)
		quiet.wantAlarms(1, 0)
	})
}

func TestShutdownDetectsALoss(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		in.send("a", 1)
		restore := w.snapshot()
		in.send("a", 2)
		restore()
		in.shutdown()
		in.wantAlarms(1, 0)
	})
}

func TestUndoneSendsAreLostAndDetected(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		in.send("a", 1)
		restore := w.snapshot()
		in.send("a", 10)
		in.send("a", 100)
		restore()
		in.wantPending("a", 1)

		hold := in.proxy.HoldReplies(once(isSend)) // the first reply that shows the gap is lost too
		in.add("a", 1000)
		await(w, hold.Reached)
		in.proxy.Cut()
		in.shutdown()
		w.db.want(totals{"a": 1001})
		in.wantAlarms(1, 0)
	})
}

func TestAnUndoneSealIsDetected(t *testing.T) {
	t.Run("with no add since, it is sealed again under the same ID", func(t *testing.T) {
		onEach(t, func(w *world) { undoSeal(w, 0, totals{"a": 5}) })
	})
	t.Run("with one, it is counted twice and the new add once", func(t *testing.T) {
		onEach(t, func(w *world) { undoSeal(w, 100, totals{"a": 110}) })
	})
}

func undoSeal(w *world, later int64, want totals) {
	in := w.start()
	in.send("a", 5)
	restore := w.snapshot()
	in.saveAll()
	restore()
	in.send("a", later)
	in.shutdown()
	w.db.want(want)
	in.wantAlarms(0, 1)
}

func TestNewAddsNeverTakeTheIDOfAnUndoneBatch(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		in.send("warm", 1)
		in.saveAll()
		restore := w.snapshot()
		in.send("a", 1)
		in.saveAll()
		restore()
		in.send("a", 1) // the same deltas, and the same batch number
		in.shutdown()
		w.db.want(totals{"warm": 1, "a": 2})
	})
}

func TestAnUndoneFinishCostsNothing(t *testing.T) {
	onEach(t, func(w *world) {
		in := w.start()
		in.send("a", 5)
		hold := in.proxy.HoldRequests(once(isFinish))
		in.Hurry()
		await(w, hold.Reached)
		restore := w.snapshot()
		hold.Release()
		w.awaitSaved()
		restore()
		in.send("a", 2)
		in.shutdown()
		w.db.want(totals{"a": 7})
		in.wantAlarms(0, 0)
	})
}

func TestAMemberIsForgottenAfterAWeek(t *testing.T) {
	onEach(t, func(w *world) {
		ago := func(days time.Duration) string {
			return strconv.FormatInt(time.Now().Add(-days*24*time.Hour).Unix(), 10) + "|1|0|"
		}
		must(w, w.admin.HSet(w.Context(), w.key(), "@OLD", ago(8), "@RECENT", ago(6)).Err())
		in := w.start(func(s *setup) { s.Check = 5 * time.Millisecond })
		in.send("a", 1)
		in.saveAll()
		fields := w.admin.HGetAll(w.Context(), w.key()).Val()
		if fields["@OLD"] != "" || fields["@RECENT"] == "" || len(fields) != 3 {
			w.Fatalf("Redis has %v", fields)
		}
		// One that is alive but idle is kept.
		for field := range fields {
			if len(field) > len("@RECENT") {
				aged := strings.Replace(ago(6), "|1|0|", "|1|1|", 1)
				must(w, w.admin.HSet(w.Context(), w.key(), field, aged).Err())
				testbed.Eventually(w, "a sign of life", func() bool { return w.admin.HGet(w.Context(), w.key(), field).Val() != aged })
			}
		}
		in.wantAlarms(0, 0)
	})
}

func TestReadsFormat1(t *testing.T) {
	onEach(t, func(w *world) {
		const id = "0123456789abcdef0123456789abcdef01234567"
		must(w, w.admin.HSet(w.Context(), w.key(),
			"#", "nc1|3|7|"+id+"|DEAD|12|0|DEAD.40", "@DEAD", "1800000000|40|7|", "#batch", "a%3Ab##", "=a%3Ab", "5", "=", "-1", "+a%3Ab", "2").Err())
		in := w.start(eagerly)
		w.awaitSaved()
		in.shutdown()
		w.db.want(totals{"a:b": 7, "": -1})
		if !maps.Equal(w.db.batches[id], totals{"a:b": 5, "": -1}) {
			w.Fatalf("the batches were %v", w.db.batches)
		}
	})
}

func TestAForeignValueIsLeftAlone(t *testing.T) {
	onEach(t, func(w *world) {
		must(w, w.admin.HSet(w.Context(), w.key(), "#", "nc2|?").Err())
		in := w.start()
		in.add("a", 1)
		testbed.Eventually(w, "the cause in the log", func() bool { return strings.Contains(in.log.String(), "format 1") })
		if fields := w.admin.HGetAll(w.Context(), w.key()).Val(); !maps.Equal(fields, map[string]string{"#": "nc2|?"}) {
			w.Fatalf("Redis has %v", fields)
		}
		must(w, w.admin.Del(w.Context(), w.key()).Err())
		in.shutdown()
		w.db.want(totals{"a": 1})
	})
}

func TestAFullRedisTakesNoAddsButIsStillSaved(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testbed.RunServer(t, "--maxmemory-policy", "volatile-lru"))
	in := w.start()
	in.send("a", 1)
	must(t, w.admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	in.add("a", 2)
	testbed.Eventually(t, "a refusal", func() bool { return strings.Contains(in.log.String(), "OOM") })
	w.start().shutdown()
	w.db.want(totals{"a": 1})
	must(t, w.admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	in.shutdown()
	w.db.want(totals{"a": 3})
	in.wantAlarms(0, 0)
}

func TestClusterMovesAndFailsOver(t *testing.T) {
	t.Parallel()
	cluster, ctx := testbed.RunCluster(t, true), patient(t)
	w := newWorld(t, cluster)
	in, sent := w.start(eagerly), int64(0)
	work := func() {
		in.send("a", 1)
		w.awaitSaved()
		sent++
		w.db.want(totals{"a": sent})
	}
	work()
	slot, err := cluster.SlotOf(ctx, w.key())
	must(t, err)
	from, err := cluster.ShardOfSlot(ctx, slot)
	must(t, err)
	to := (from + 1) % testbed.Shards
	move, err := cluster.BeginMove(ctx, to, slot)
	must(t, err)
	work()
	must(t, move.MoveKeys(ctx))
	work()
	must(t, move.Finish(ctx))
	work()
	must(t, cluster.Settle(ctx))
	must(t, cluster.Failover(ctx, to))
	work()
	in.wantAlarms(0, 0)
}

func TestAFailoverToAReplicaThatIsBehind(t *testing.T) {
	t.Parallel()
	group, ctx := testbed.RunSentinel(t), patient(t)
	w := newWorld(t, group)
	in := w.start()
	in.send("kept", 1)
	primary, replica, err := group.Roles(ctx)
	must(t, err)
	must(t, replica.CatchUp(ctx, primary))
	must(t, replica.Lag(ctx))
	in.send("lost", 1)
	primary.Kill()
	must(t, group.Failover(ctx))
	in.add("later", 1)
	in.shutdown()
	w.db.want(totals{"kept": 1, "later": 1})
	in.wantAlarms(1, 0)
}

// TestDocumentedACL runs every script under the lines of the docs, which must grant nothing that goes unused.
func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("README.md")
	must(t, err)
	var lines [][]any
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, "ACL SETUSER shop ") {
			var words []any
			for word := range strings.FieldsSeq(line) {
				words = append(words, word)
			}
			lines = append(lines, words)
		}
	}
	if len(lines) != 2 {
		t.Fatalf("the page has %d ACL lines, want one for a server and one more for Cluster", len(lines))
	}
	exercise := func(w *world, admins []*testbed.Server, lines [][]any) {
		for _, server := range admins {
			for _, line := range lines {
				must(w, server.Admin().Do(w.Context(), line...).Err())
			}
		}
		w.client.Username, w.client.Password = "shop", "secret"
		in := w.start(func(s *setup) { s.Lease = 5 * time.Millisecond }, saving(func(ctx context.Context, b counter.Batch[string]) error {
			for state := w.admin.HGet(ctx, w.key(), "#").Val(); ctx.Err() == nil && w.admin.HGet(ctx, w.key(), "#").Val() == state; {
				time.Sleep(time.Millisecond) // until a renewal
			}
			return w.db.save(ctx, b)
		}))
		in.send("a", 1)
		in.wantPending("a", 1)
		in.shutdown()
		w.db.want(totals{"a": 1})
		if s := in.Stats(); s.RedisErrors > 0 || w.admin.Exists(w.Context(), w.key()).Val() != 0 {
			w.Fatalf("got %+v, and the log has %q", s, in.log.String())
		}
	}
	t.Run("one server", func(t *testing.T) {
		server := testbed.RunServer(t)
		exercise(newWorld(t, server), []*testbed.Server{server}, lines[:1])
		used := server.Admin().Info(t.Context(), "commandstats").Val()
		for _, word := range lines[0] {
			if command, granted := strings.CutPrefix(word.(string), "+"); granted && command != "select" && !strings.Contains(used, "cmdstat_"+command+":") {
				t.Errorf("%s is granted and never used", command)
			}
		}
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := testbed.RunCluster(t, false)
		exercise(newWorld(t, cluster), cluster.Servers, lines)
	})
}
