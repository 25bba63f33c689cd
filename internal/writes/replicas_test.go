package writes_test

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// replicated is a strict cache on a primary with one replica.
type replicated struct {
	cache            *tiered.Cache[int, int]
	proxy            *testbed.Proxy
	primary, replica *testbed.Server
}

func newReplicated(t *testing.T) (r replicated) {
	t.Parallel()
	named := testbed.RunNamed(t)
	r.proxy = testbed.RunProxy(t)
	r.primary, r.replica = named.Roles()
	rdb := testbed.Connect(t, r.primary, testbed.ClientOptions{Proxy: r.proxy})
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	r.cache, err = tiered.NewCache(client, tiered.CacheOptions[int, int]{Name: "grant", Strict: true})
	must(t, err)
	testbed.Eventually(t, "a confirmed write", func() bool { return r.cache.Delete(t.Context(), 1) == nil })
	return r
}

// deleteAcross calls fault once Redis has the write, and before it is asked to wait for the replica.
func (r replicated) deleteAcross(t *testing.T, fault func()) error {
	hold := r.proxy.HoldRequests(testbed.Is("wait"))
	done := make(chan error, 1)
	go func() { done <- r.cache.Delete(t.Context(), 1) }()
	select {
	case <-hold.Reached:
	case err := <-done:
		t.Fatalf("the write did not wait for the replica: %v", err)
	}
	fault()
	hold.Release()
	return <-done
}

func TestAStrictWriteIsNotConfirmedWithoutAReplicaThatIsPromotedMeanwhile(t *testing.T) {
	r := newReplicated(t)
	err := r.deleteAcross(t, func() { must(t, r.replica.Admin().Do(t.Context(), "replicaof", "no", "one").Err()) })
	if !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("got %v", err)
	}
}

func TestStrictWritesStillWaitForReplicasAfterAPassingError(t *testing.T) {
	r := newReplicated(t)
	// An ACL rule stops a script's write on every server. Redis 6.2 lets scripts past min-replicas-to-write.
	rule := func(rule string) { must(t, r.primary.Admin().ACLSetUser(t.Context(), "default", rule).Err()) }
	if err := r.deleteAcross(t, func() { rule("-set") }); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("while Redis takes no writes: got %v", err)
	}
	rule("+set")
	testbed.Eventually(t, "a confirmed write", func() bool { return r.cache.Delete(t.Context(), 1) == nil })

	must(t, r.replica.Pause())
	defer r.replica.Resume() //nolint:errcheck // it is about to be killed
	if err := r.cache.Delete(t.Context(), 1); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("while the replica is stalled: got %v", err)
	}
}

func TestAStrictWriteIsNotConfirmedByAPrimaryThatIsShortOfReplicas(t *testing.T) {
	r := newReplicated(t)
	must(t, r.primary.Admin().ConfigSet(t.Context(), "min-replicas-to-write", "2").Err())
	if err := r.cache.Delete(t.Context(), 1); !errors.Is(err, tiered.ErrDeferred) {
		t.Errorf("got %v", err)
	}
}
