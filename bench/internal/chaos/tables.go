package chaos

import (
	"fmt"
	"strconv"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

// Times are short, so that a round of seconds sees many of each.
const (
	service      = "chaos"
	maxStaleness = 250 * time.Millisecond
	redisTimeout = 100 * time.Millisecond
	writeTimeout = 10 * redisTimeout
	loadTimeout  = time.Second
	maxWait      = 100 * time.Millisecond
	fenceTTL     = 3 * time.Second
	usualLag     = 20 * time.Millisecond
	worstLag     = 400 * time.Millisecond
	replicaLag   = 500 * time.Millisecond
	maxLoads     = 8
	groups       = 32 // namespaces
)

var tenants = []string{"acme", "globex"}

// routing says where a table's loader reads.
type routing int

const (
	primaryOnly routing = iota
	hinted              // the replica, unless NeedsPrimary
	replicaOnly
)

// table is one kind of row in the origin, and how it is cached.
type table struct {
	name                            string
	admit                           tiered.Admission
	routing                         routing
	versioned, grouped, perTenant   bool
	listed, strict                  bool
	cold                            bool // only Warm earns a row a local copy, so most reads can go to Redis's replicas
	copies                          int  // the write-only handle is not told, and must learn it
	replicaLag                      time.Duration
	ttl, whileRevalidating, ifError time.Duration
	maxStaleness                    time.Duration // its own
	thirdParty                      bool          // its loader calls FreshFor and RetryAfter

	shows     []string // the earlier tables that its values are built from
	named     bool     // its loader reads them in the origin, and DependsOn names them with its key's namespace
	namespace bool     // it has no cache: each row stands for what a page shows of its namespace, and only Bump changes it

	sources []*table // those of shows, and then a page's namespace
	index   int
	rows    [][]*row // by tenant, then id
}

func newTables() []*table {
	const s = time.Second
	return []*table{
		{name: "hot", admit: tiered.AdmitHot, versioned: true, grouped: true, ttl: s / 2, whileRevalidating: 2 * s},
		{name: "plain", admit: tiered.AdmitAll, grouped: true, ttl: s, ifError: 2 * s},
		{name: "listed", admit: tiered.AdmitAll, versioned: true, listed: true, ttl: 4 * s},
		{name: "tenanted", admit: tiered.AdmitAll, versioned: true, grouped: true, perTenant: true, copies: 2, ttl: s, whileRevalidating: 3 * s},
		{name: "hinted", admit: tiered.AdmitHot, routing: hinted, versioned: true, grouped: true, ttl: 4 * s},
		{name: "lagging", admit: tiered.AdmitAll, routing: replicaOnly, versioned: true, grouped: true, ttl: 4 * s},
		{name: "lag-stated", admit: tiered.AdmitAll, routing: replicaOnly, versioned: true, grouped: true, ttl: 4 * s, replicaLag: replicaLag},
		{name: "remote", admit: tiered.AdmitNone, versioned: true, grouped: true, ttl: s / 2, whileRevalidating: s, ifError: 2 * s},
		{name: "remote-listed", admit: tiered.AdmitNone, listed: true, ttl: 4 * s},
		{name: "remote-copied", admit: tiered.AdmitNone, grouped: true, copies: 4, ttl: 4 * s},
		{name: "cold", admit: tiered.AdmitHot, cold: true, versioned: true, grouped: true, ttl: 4 * s},
		{name: "third-party", thirdParty: true, grouped: true, ttl: 2 * s, ifError: s, maxStaleness: 3 * maxStaleness},

		{name: "sum", shows: []string{"hot", "listed", "remote-copied"}, admit: tiered.AdmitAll, versioned: true, ttl: s, whileRevalidating: 2 * s},
		{name: "sum-tenanted", shows: []string{"tenanted", "third-party"}, perTenant: true, grouped: true, copies: 2, ttl: 2 * s, ifError: 2 * s},
		{name: "sum-lagging", shows: []string{"hinted", "lagging", "lag-stated"}, admit: tiered.AdmitAll, ttl: 4 * s},
		{name: "page", shows: []string{"plain", "tenanted"}, named: true, perTenant: true, versioned: true, ttl: 2 * s, whileRevalidating: s},
		{name: "page-hinted", shows: []string{"cold"}, named: true, routing: hinted, cold: true, ttl: 4 * s},
		{name: "total", shows: []string{"sum", "sum-tenanted"}, versioned: true, grouped: true, ttl: 4 * s},
		{name: "total-remote", shows: []string{"sum", "page"}, admit: tiered.AdmitNone, copies: 2, ttl: 2 * s, ifError: s},

		{name: "strict", strict: true, versioned: true, grouped: true, ttl: s, whileRevalidating: 2 * s},
		{name: "strict-tenanted", strict: true, admit: tiered.AdmitAll, grouped: true, perTenant: true, ttl: 4 * s, ifError: s},
		{name: "strict-sum", strict: true, shows: []string{"strict", "strict-tenanted"}, perTenant: true, versioned: true, ttl: 2 * s, whileRevalidating: s},
		{name: "strict-page", strict: true, shows: []string{"strict"}, named: true, admit: tiered.AdmitAll, ttl: 4 * s},
	}
}

// bound is how long another instance may miss w once Redis has confirmed it. A strict write that was deferred has waited for nobody.
func (t *table) bound(w *write) time.Duration {
	if t.admit == tiered.AdmitNone || t.strict && !w.deferred() {
		return 0
	}
	return max(maxStaleness, t.maxStaleness)
}

// keepsCopies reports whether reads earn a row a local copy.
func (t *table) keepsCopies() bool { return t.admit != tiered.AdmitNone && !t.cold }

// depth is how many loaders stand between a value and the furthest row that it shows.
func (t *table) depth() (depth int) {
	for _, source := range t.sources {
		depth = max(depth, 1+source.depth())
	}
	return depth
}

// lifeOf is the longest that one of t's values shows a row of another table after that row's load began, or zero if none does.
// A dependency's expiry does not end a value, so the lives add up.
func (t *table) lifeOf(shown *table) (life time.Duration) {
	if t == shown {
		return t.life()
	}
	for _, source := range t.sources {
		switch through := source.lifeOf(shown); {
		case through == 0:
		case t.named:
			return t.life()
		default:
			life = max(life, t.life()+through)
		}
	}
	return life
}

// life is the longest that a value is served after its load began.
func (t *table) life() time.Duration {
	return loadTimeout + writeTimeout + t.ttl*11/10 + max(t.whileRevalidating, t.ifError)
}

// shortLife is the longest that a value lives which was loaded from the replica so long after a write with no version.
func (t *table) shortLife(afterWrite time.Duration) time.Duration {
	switch {
	case t.replicaLag > 0:
		return t.replicaLag
	case afterWrite < maxStaleness-redisTimeout: // a round trip, for the error in clocks
		return maxStaleness
	}
	return fenceTTL * 11 / 10
}

func (t *table) tenants() []string {
	if t.perTenant {
		return tenants
	}
	return []string{""}
}

func (t *table) redisKey(tenant string, id int) string {
	if t.perTenant {
		return fmt.Sprintf("%s:tenant:%s:%s:%d", service, tenant, t.name, id)
	}
	return fmt.Sprintf("%s:%s:%d", service, t.name, id)
}

func idOf(key string) int {
	id, _ := strconv.Atoi(key) // even a key that was scribbled over is digits
	return id
}

// row finds some row for any key, so that a load for the wrong one shows in its value.
func (t *table) row(tenant int, key string) *row {
	rows := t.rows[tenant%len(t.rows)]
	return rows[idOf(key)%len(rows)]
}

func (t *table) kindOfSet() writeKind {
	switch {
	case !t.versioned:
		return unversioned
	case t.named:
		return versioned
	}
	return storing
}

func groupOf(id int) string { return "g" + strconv.Itoa(id%groups) }

func (t *table) writerOptions() tiered.CacheWriterOptions[string] {
	opts := tiered.CacheWriterOptions[string]{Name: t.name, Scope: tiered.ScopeGlobal, FenceTTL: fenceTTL, ReplicaLag: t.replicaLag}
	if t.perTenant {
		opts.Scope = tiered.ScopeTenant
	}
	return opts
}

func (t *table) options(l loader) tiered.CacheOptions[string, value] {
	shared := t.writerOptions()
	opts := tiered.CacheOptions[string, value]{
		Name: shared.Name, Scope: shared.Scope, FenceTTL: shared.FenceTTL, ReplicaLag: shared.ReplicaLag,
		Load: l.load, LoadMany: l.loadMany, Schema: l.schema, Admit: t.admit, Copies: t.copies,
		TTL: t.ttl, NotFoundTTL: t.ttl, StaleWhileRevalidate: t.whileRevalidating, StaleIfError: t.ifError,
		LoadTimeout: loadTimeout, MaxWait: maxWait, MaxLoads: maxLoads, MaxStaleness: t.maxStaleness, Strict: t.strict,
	}
	if t.thirdParty {
		opts.TTL = t.ttl / 4 // which FreshFor both shortens and lengthens
	}
	if t.named {
		opts.DependsOn = l.dependsOn
	}
	if t.cold {
		opts.HotReads = 1 << 30
	}
	if t.versioned {
		opts.Version = func(v value) int64 { return v.Version }
	}
	if t.grouped {
		opts.Namespaces = func(key string) []string { return []string{groupOf(idOf(key))} }
	}
	if t.listed {
		opts.ListKeys, opts.ListKeysEvery = l.list, t.ttl/2
	}
	return opts
}
