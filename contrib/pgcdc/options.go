package pgcdc

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Options configures a [Follower].
type Options struct {
	// Postgres is a connection string for the primary itself, not for a pooler. Required.
	// The PG* variables and ~/.pgpass fill in what it leaves out.
	Postgres string
	// Slot names the replication slot, which Run makes. Followers that share one need the same Rules. Default "nearcache".
	Slot string
	// Publication names the publication that lists the tables. Default: the same as Slot.
	Publication string
	// Rules says what each table's changes invalidate. A table or a cache may have several.
	Rules []Rule
	// RedisTimeout is as in tiered.Options: a write is tried again after ten times this long. Default 100 ms.
	RedisTimeout time.Duration
	// Logger gets changes of state, faults and lag. Default slog.Default().
	Logger *slog.Logger
}

// Rule maps a table to a cache. With neither Key nor Namespaces, every change clears the cache.
//
// Names are as the catalog has them: case matters, and they take no quotes.
type Rule struct {
	// Table is "schema.table", or "table" in the schema public. Its partitions and children are included.
	Table string
	// Service and Cache are the cache's Options.Service and CacheOptions.Name.
	Service, Cache string
	// Key has a column for each field of the cache's key, in order. A part with braces is a template, such as
	// "{region}/{id}" for a cache with its own Key function, "{id|hex}" for a uuid held in a [16]byte, "{slug|lower}" for
	// text that the service passes through strings.ToLower, or "{price|trim}" for a number without trailing zeros.
	Key []string
	// Version is the integer column that the cache's Version function returns. Key must then name one row.
	Version string
	// Tenant is the column that holds the tenant, or a template, for a cache with ScopeTenant.
	Tenant string
	// Namespaces are templates, such as "category:{category_id}", to bump for the old row and the new.
	// TRUNCATE names no rows and clears only Cache, so give each cache that uses them a rule.
	Namespaces []string
	// FenceTTL and ReplicaLag must agree with the cache's.
	FenceTTL, ReplicaLag time.Duration
	// Copies is the cache's. It may be left out: the follower writes as many key copies as the cache's instances
	// describe, or this many if that is more.
	Copies int
	// Columns names the columns that the cached value depends on. Default: all. An update that changes none of them,
	// nor a column of Key, Tenant or Namespaces, invalidates nothing. Version counts only if it is listed here.
	// The log shows that a column is unchanged only if it is in the replica identity; otherwise the update invalidates.
	Columns []string
}

// rule is a checked Rule.
type rule struct {
	cache           cacheID
	schema, table   string
	key, namespaces []template
	tenant          template // nil if there is none
	version         string
	spelled         []string // the columns that keys, tenants and namespaces are made of
	columns         []string // those and the version
	watched         []string // the columns whose update invalidates; nil for all
}

// cacheID is all that a write-only handle needs.
type cacheID struct {
	service, name        string
	tenanted             bool
	fenceTTL, replicaLag time.Duration
	copies               int
}

func (id cacheID) String() string { return fmt.Sprintf("cache %q of service %q", id.name, id.service) }

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// complete fills in defaults, and returns the checked rules.
func (o *Options) complete() ([]*rule, error) {
	o.Slot = cmp.Or(o.Slot, "nearcache")
	o.Publication = cmp.Or(o.Publication, o.Slot)
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("slot", o.Slot)
	switch {
	case strings.TrimSpace(o.Postgres) == "":
		return nil, errors.New("a Postgres connection string is required")
	case !slotName.MatchString(o.Slot):
		return nil, fmt.Errorf("the Slot is %q: want up to 63 lower-case letters, digits and underscores", o.Slot)
	case len(o.Publication) > 63:
		return nil, fmt.Errorf("the Publication is %q: want up to 63 bytes", o.Publication)
	case len(o.Rules) == 0:
		return nil, errors.New("at least one rule is required")
	}
	if err := checkDuration("RedisTimeout", o.RedisTimeout); err != nil {
		return nil, err
	}
	var rules []*rule
	for i, given := range o.Rules {
		r, err := compile(given)
		if err == nil {
			err = r.agrees(rules)
		}
		if err != nil {
			return nil, fmt.Errorf("rule %d (table %q): %w", i+1, given.Table, err)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func checkDuration(name string, d time.Duration) error {
	if d != 0 && d < time.Millisecond {
		return fmt.Errorf("%s is %v: want 1ms or more, or 0 for the default", name, d)
	}
	return nil
}

// maxCopies is the limit of tiered.CacheOptions.Copies. Checking it here spares a bad rule the wait for Run.
const maxCopies = 64

func compile(given Rule) (*rule, error) {
	r := &rule{
		cache:  cacheID{given.Service, given.Cache, given.Tenant != "", given.FenceTTL, given.ReplicaLag, given.Copies},
		schema: "public", table: given.Table, version: given.Version,
	}
	if schema, table, qualified := strings.Cut(given.Table, "."); qualified {
		r.schema, r.table = schema, table
	}
	switch {
	case r.schema == "" || r.table == "":
		return nil, errors.New("a Table is required")
	case given.Service == "":
		return nil, errors.New("a Service is required")
	case given.Cache == "":
		return nil, errors.New("a Cache is required")
	case given.Version != "" && len(given.Key) == 0:
		return nil, errors.New("a Version needs a Key")
	case given.Copies < 0 || given.Copies > maxCopies:
		return nil, fmt.Errorf("the number of Copies is %d: want from 2 to %d, or 0 to learn it", given.Copies, maxCopies)
	case slices.Contains(given.Columns, ""):
		return nil, errors.New("in Columns: a name is empty")
	}
	for _, part := range given.Key {
		t, err := r.parse(braced(part))
		if err != nil {
			return nil, fmt.Errorf("in Key: %w", err)
		}
		r.key = append(r.key, t)
	}
	for _, namespace := range given.Namespaces {
		t, err := r.parse(namespace)
		if err != nil {
			return nil, fmt.Errorf("in Namespaces: %w", err)
		}
		r.namespaces = append(r.namespaces, t)
	}
	if given.Tenant != "" {
		t, err := r.parse(braced(given.Tenant))
		if err != nil {
			return nil, fmt.Errorf("in Tenant: %w", err)
		}
		r.tenant = t
	}
	r.columns = including(r.spelled, r.version)
	if len(given.Columns) > 0 {
		r.watched = including(r.spelled, given.Columns...)
	}
	return r, cmp.Or(checkDuration("FenceTTL", given.FenceTTL), checkDuration("ReplicaLag", max(given.ReplicaLag, 0)))
}

// braced makes a template of a column's name.
func braced(part string) string {
	if strings.ContainsAny(part, "{}") {
		return part
	}
	return "{" + part + "}"
}

func (r *rule) parse(text string) (template, error) {
	t, err := parseTemplate(text)
	for _, p := range t {
		r.spelled = including(r.spelled, p.column)
	}
	return t, err
}

// pieces is all that the rule spells.
func (r *rule) pieces() template {
	return slices.Concat(slices.Concat(r.key...), slices.Concat(r.namespaces...), r.tenant)
}

// including returns the union, in order, and leaves names as it is.
func including(names []string, more ...string) []string {
	for _, name := range more {
		if name != "" && !slices.Contains(names, name) {
			names = append(slices.Clip(names), name)
		}
	}
	return names
}

// agrees refuses two rules that describe one cache in different ways: one of them would miss its keys.
func (r *rule) agrees(earlier []*rule) error {
	for i, other := range earlier {
		if other.cache.service != r.cache.service || other.cache.name != r.cache.name || r.clearsAlways() || other.clearsAlways() {
			continue
		}
		if other.cache != r.cache || len(r.key) > 0 && len(other.key) > 0 && len(r.key) != len(other.key) {
			return fmt.Errorf("rule %d gives cache %q another FenceTTL, ReplicaLag, Copies, tenant scope or number of Key parts", i+1, r.cache.name)
		}
	}
	return nil
}

func (r *rule) clearsAlways() bool { return len(r.key) == 0 && len(r.namespaces) == 0 }

func (r *rule) tableName() string { return r.schema + "." + r.table }
