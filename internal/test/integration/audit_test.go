package integration_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// secondLook is how long the auditor waits before it looks again.
const secondLook = 200 * time.Millisecond

func audited(c *config) { c.Cache.AuditRate, c.Options.MaxStaleness = 1, secondLook }

// readUntil reads a product, whether or not it exists, until the cache's counts are as wanted.
func (in *instance) readUntil(id int, what string, wanted func(tiered.Stats) bool) {
	in.t.Helper()
	testbed.Eventually(in.t, what, func() bool {
		_, _ = in.cache.Get(in.ctx, id)
		return wanted(in.cache.Stats())
	})
}

// auditAgain returns once every earlier audit of a product has ended: a key has one at a time.
func (in *instance) auditAgain(id int) {
	in.t.Helper()
	before := in.cache.Stats().Audits
	in.readUntil(id, "more audits", func(s tiered.Stats) bool { return s.Audits >= before+2 })
}

func TestAuditorFindsAForgottenInvalidation(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		id     int
		forget func(*origin)
		tweak  tweak
	}{
		"changed":         {0, func(o *origin) { o.commit(0, 5900) }, admit(tiered.AdmitAll)},
		"hits in Redis":   {0, func(o *origin) { o.commit(0, 5900) }, admit(tiered.AdmitNone)},
		"without Version": {0, func(o *origin) { o.commit(0, 5900) }, unversioned},
		"same version":    {0, func(o *origin) { o.change(func() { o.rows[rowID{}] = product{0, 5900, 1} }) }, admit(tiered.AdmitAll)},
		"deleted":         {0, func(o *origin) { o.remove(0) }, admit(tiered.AdmitAll)},
		"made":            {1, func(o *origin) { o.commit(1, 5900) }, func(c *config) { c.Cache.Load = nil }},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				a := f.instances[0]
				f.origin.commit(0, 4900)
				_, _ = a.cache.Get(a.ctx, c.id)
				c.forget(f.origin)
				a.readUntil(c.id, "a mismatch", func(s tiered.Stats) bool { return s.AuditMismatches > 0 })
				a.auditAgain(c.id)
				equal(t, "mismatches of one stale value", a.cache.Stats().AuditMismatches, 1)
				equal(t, "logs of the key", strings.Count(a.logs.String(), "key="+recordKey(c.id)), 1)
				equal(t, "logs of a value", a.logs.contains("price"), false)
			}, audited, c.tweak)
		})
	}
}

func TestAuditorLoadsAsTheTenantAndOutlivesTheRequest(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		acme := f.instances[0].as("acme")
		f.origin.commitAs("acme", 1, 4900)
		acme.get(1)
		f.origin.commitAs("acme", 1, 5900)
		testbed.Eventually(t, "a mismatch", func() bool {
			ctx, cancel := context.WithCancel(acme.ctx)
			defer cancel()
			check(t, errOf(acme.cache.Get(ctx, 1)))
			return acme.logs.contains("key=shop:tenant:acme:product:1")
		})
		for _, call := range f.origin.calls()[1:] {
			equal(t, "tenant", call.tenant, "acme")
			equal(t, "NeedsPrimary", call.primary, true)
		}
	}, audited, tenanted)
}

// The auditor has seen the commit but not yet its write, which comes in time, here during either look.
func TestAuditorRaisesNoAlarmForAWriteThatIsOnItsWay(t *testing.T) {
	forWrites(t, allWrites, func(t *testing.T, f *fleet, change func(*instance, int, int)) {
		a := f.instances[0]
		for looks := range 2 {
			b := f.add(audited)
			f.origin.commit(looks, 4900)
			a.get(looks)
			f.origin.commit(looks, 5900)
			g := f.origin.gateNext()
			b.get(looks)
			g.wait()
			if looks == 1 {
				first := g
				g = f.origin.gateNext()
				first.open()
				g.wait()
			}
			change(a, looks, 5900)
			a.want(looks, 5900)
			g.open()
			b.auditAgain(looks)
			equal(t, "mismatches", b.cache.Stats().AuditMismatches, 0)
			check(t, b.client.Close())
		}
	})
}

func TestAuditorRaisesNoAlarmUnderCorrectWrites(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		ids := f.origin.seed(4, 0)
		stop := keepBusy(t, func(n int) {
			row := f.origin.commit(n%len(ids), n)
			time.Sleep(5 * time.Millisecond)
			if err := allWrites[n%len(allWrites)].write(a, row); err != nil {
				t.Error(err)
			}
		})
		testbed.Eventually(t, "audits", func() bool {
			for range 2 {
				check(t, errOf(b.cache.GetMany(b.ctx, ids)))
			}
			return b.cache.Stats().Audits >= 15
		})
		stop()
		for _, id := range ids {
			b.auditAgain(id)
		}
		equal(t, "mismatches", b.cache.Stats().AuditMismatches, 0)
	}, audited, inGroups, maxStaleness(time.Second))
}

func TestAuditorRaisesNoAlarmForALaggingOrFailingOrigin(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		f.origin.commit(1, 4900)
		f.origin.lag()
		check(t, a.cache.Set(a.ctx, 1, f.origin.commit(1, 5900)))
		a.auditAgain(1)
		f.origin.fail(errOriginDown)
		a.auditAgain(1)
		a.want(1, 5900)
		equal(t, "mismatches", a.cache.Stats().AuditMismatches, 0)
	}, audited)
}

func TestAuditorKeepsToItsRateAndIsOffByDefault(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		off, rare, on := f.instances[0], f.add(func(c *config) { c.Cache.AuditRate = 1e-12 }), f.add(audited)
		ids := f.origin.seed(200, 4900)
		off.wantMany(ids, allAt(ids, 4900))
		began := time.Now()
		testbed.Eventually(t, "audits", func() bool {
			for _, in := range f.instances {
				in.wantMany(ids, allAt(ids, 4900))
			}
			return f.origin.loads() > 5
		})
		if loads, took := f.origin.loads()-1, time.Since(began); loads > 1+int(10*took.Seconds()) {
			t.Fatalf("%d audit loads in %v", loads, took)
		}
		equal(t, "audits at a rate of next to nothing", off.cache.Stats().Audits+rare.cache.Stats().Audits, 0)
		equal(t, "Loads, which leaves audits out", on.cache.Stats().Loads, 0)
	})
}
