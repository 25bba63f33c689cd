package chaos

import "github.com/nearcache/nearcache/tiered"

// Feature is something that a cache can use. The report counts the checked reads of the caches that use each.
type Feature string

// features are in the order of the report.
var features = []struct {
	name Feature
	in   func(*table) bool
}{
	{"default_admission", func(t *table) bool { return t.admit == tiered.AdmitHot && !t.cold }},
	{"admit_all", func(t *table) bool { return t.admit == tiered.AdmitAll }},
	{"admit_none", func(t *table) bool { return t.admit == tiered.AdmitNone }},
	{"versions", func(t *table) bool { return t.versioned }},
	{"namespaces", func(t *table) bool { return t.grouped }},
	{"tenants", func(t *table) bool { return t.perTenant }},
	{"list_keys", func(t *table) bool { return t.listed }},
	{"key_copies", func(t *table) bool { return t.copies > 0 }},
	{"stale_windows", func(t *table) bool { return t.whileRevalidating+t.ifError > 0 }},
	{"origin_replica", func(t *table) bool { return t.routing != primaryOnly }},
	{"dependencies", func(t *table) bool { return t.depth() > 0 && !t.named }},
	{"dependencies_two_deep", func(t *table) bool { return t.depth() > 1 }},
	{"depends_on", func(t *table) bool { return t.named }},
	{"fresh_for_and_retry_after", func(t *table) bool { return t.thirdParty }},
	{"own_max_staleness", func(t *table) bool { return t.maxStaleness > 0 }},
	{"strict", func(t *table) bool { return t.strict }},
	{"strict_dependencies", func(t *table) bool { return t.strict && t.depth() > 0 }},
}

// countReads takes how many reads of a table were checked.
func (f *Findings) countReads(t *table, reads int64) {
	f.Reads += reads
	for _, feature := range features {
		if feature.in(t) {
			f.Features[feature.name] += reads
		}
	}
}
