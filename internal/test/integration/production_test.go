package integration_test

import (
	"context"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// overTLS runs test on one server and on a Cluster, with a fleet of two that connects over TLS.
func overTLS(t *testing.T, test func(*testing.T, *fleet), tweaks ...tweak) {
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) { test(t, newFleet(t, testbed.OverTLS{Redis: r}, 2, tweaks...)) })
	t.Run("cluster", func(t *testing.T) {
		test(t, newFleet(t, testbed.OverTLS{Redis: testbed.RunCluster(t, false)}, 2, tweaks...))
	})
}

func TestABurstAfterTheServerHasClosedIdleTLSConnections(t *testing.T) {
	overTLS(t, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.wantHealthy(1000)
		ids := f.origin.seed(64, 4900)
		b.wantMany(ids, allAt(ids, 4900))
		sessions := newCache(a, tiered.CacheOptions[int, string]{Name: "session"})
		loads := f.origin.loads()
		for name, call := range map[string]func(id int) error{
			"Get":    func(id int) error { return errOf(a.cache.Get(a.ctx, id)) },
			"Delete": func(id int) error { return a.cache.Delete(a.ctx, len(ids)+id) },
			"Set":    func(id int) error { return sessions.Set(a.ctx, id, "logged in") },
		} {
			a.fillPool(10)
			a.proxy.CloseIdle()
			a.proxy.SlowDials(20 * time.Millisecond)
			var burst sync.WaitGroup
			for _, id := range ids {
				burst.Go(func() {
					if err := call(id); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				})
			}
			burst.Wait()
			a.proxy.Heal()
		}
		equal(t, "loads", f.origin.loads(), loads)
		equal(t, "open breakers", len(a.openBreakers()), 0)
	}, inGroups)
}

func TestASetIsNotRepeatedOverAWriteThatFollowedItsLostCopy(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		check(t, a.cache.Set(a.ctx, 2, product{ID: 2})) // teaches Redis the script
		hold := a.proxy.HoldReplies(testbed.Is("write"))
		set := laterErr(t, func() error { return a.cache.Set(a.ctx, 1, product{ID: 1}) })
		await(t, "the swap to run", hold.Reached)
		check(t, b.cache.Delete(b.ctx, 1))
		a.proxy.Cut()
		hold.Release()
		wantErr(t, errOf(set.result()), tiered.ErrDeferred)
		wantErr(t, errOf(b.cache.Get(b.ctx, 1)), tiered.ErrMiss)
	}, noLoader, unversioned)
}

func TestAShardHiddenBehindAClusterClientIsRepaired(t *testing.T) {
	t.Parallel()
	facade := testbed.RunFacade(t)
	h := &hiddenFleet{fleet: newFleet(t, facade, 1, maxStaleness(shortBound)), hidden: facade.Servers[0]}
	ids := h.cacheAll(40)
	if len(h.keysOf(h.hidden, "*#witness*{*")) > 0 {
		h.hidden = facade.Servers[1]
	}
	h.id = ids[slices.IndexFunc(ids, func(id int) bool { return len(h.keysOf(h.hidden, recordKey(id))) > 0 })]
	h.old = h.hidden.Admin().Get(t.Context(), recordKey(h.id)).Val()
	h.update(h.instances[0], h.id, 2)
	h.instances[0].heartbeats()
	h.wantNoRepeat()

	h.undo(h.olderScouts())
	h.awaitHeld([]int{h.id}, false)
	h.wantNoClear()
}

func withReplicasOf(t *testing.T, r testbed.Replicated) tweak {
	replicas := r.ReplicaClient(testbed.ClientOptions{})
	t.Cleanup(func() { replicas.Close() })
	return func(c *config) { c.Options.Replicas = replicas }
}

func findingsAbout(found []tiered.Finding, word string) []tiered.Finding {
	return slices.DeleteFunc(found, func(f tiered.Finding) bool { return !strings.Contains(f.String(), word) })
}

func TestReplicasOfShardsHiddenBehindAClusterClientAreNotRead(t *testing.T) {
	t.Parallel()
	facade := testbed.RunFacade(t)
	f := newFleet(t, facade, 1)
	reader := f.add(withReplicasOf(t, facade))
	ids := f.origin.seed(40, 4900)
	f.instances[0].wantMany(ids, allAt(ids, 4900))
	wantFinding(t, findingsAbout(reader.findings(), "Options.Replicas"), tiered.SeverityWarning, "hide several shards")
	reader.wantMany(ids, allAt(ids, 4900))
	equal(t, "replica hits", reader.cache.Stats().ReplicaHits, 0)
}

func TestCheckSaysWhichReplicasAreRead(t *testing.T) {
	t.Parallel()
	pair := testbed.RunNamed(t)
	in := newFleet(t, pair, 1, withReplicasOf(t, pair)).instances[0]
	testbed.Eventually(t, "the replica to be read", func() bool { return len(findingsAbout(in.findings(), "1 of 1 replicas")) == 1 })

	unrelated := testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{})
	astray := newFleet(t, pair, 1, func(c *config) { c.Options.Replicas = unrelated }).instances[0]
	found := wantFinding(t, findingsAbout(astray.findings(), "not read"), tiered.SeverityWarning, "another primary")
	equal(t, "server", found.Server, unrelated.(*redis.Client).Options().Addr)
}

func TestAnAddressThatSendsReadsToReplicasIsRefused(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunReadSplitter(t), 0)
	in := f.start()
	wantErrNaming(t, in.client.WaitConnected(in.ctx), "sends reads to replicas")
	wantFinding(t, in.findings(), tiered.SeverityError, "sends reads to replicas", "Options.Replicas")
	f.origin.commit(1, 4900)
	in.want(1, 4900, viaOrigin)
	equal(t, "records", len(f.redisKeys(recordKey(1))), 0)
}

func TestTheFilterScansOnceAMissingRightIsGranted(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t)
	check(t, server.Admin().Do(t.Context(), "acl", "setuser", "shop", "on", ">secret", "~*", "&*", "+@all", "-time").Err())
	scanned := make(chan struct{})
	scan := sync.OnceFunc(func() { close(scanned) })
	in := newFleet(t, server, 0).start(asShop, func(c *config) {
		c.Cache.ListKeys = func(context.Context) iter.Seq2[int, error] { return func(func(int, error) bool) { scan() } }
	})
	for range 2 { // by the second, the filter has had the same answer
		wantErrNaming(t, in.client.WaitConnected(in.ctx), "TIME")
	}
	check(t, server.Admin().Do(t.Context(), "acl", "setuser", "shop", "+time").Err())
	await(t, "a scan", scanned)
}

func TestANewInstanceReadsManyLargeValuesAFewAtATime(t *testing.T) {
	t.Parallel()
	const size = 256 << 10
	f := newFleet(t, testbed.RunServer(t), 2)
	a, b := f.pair()
	opts, values, ids := tiered.CacheOptions[int, string]{Name: "page", Admit: tiered.AdmitNone}, map[int]string{}, make([]int, 100)
	for id := range ids {
		ids[id], values[id] = id, strconv.Itoa(id)
		if id%10 != 0 {
			values[id] += strings.Repeat("x", size)
		}
	}
	check(t, newCache(a, opts).SetMany(a.ctx, values))
	pages := newCache(b, opts)
	tr := b.trafficOf(func() {
		got, err := pages.GetMany(b.ctx, ids)
		check(t, err)
		for id, value := range values {
			equal(t, "a value is whole", got[id] == value, true)
		}
	})
	for _, mget := range tr.named("mget") {
		if keys := len(mget) - 1; keys*size > 8<<20 {
			t.Errorf("one MGET asked for %d keys", keys)
		}
	}
}
