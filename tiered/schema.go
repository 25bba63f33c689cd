package tiered

import (
	"reflect"
	"strconv"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/remote"
)

// schemas says under which numbers a cache's values are in their records.
type schemas struct {
	// fingerprint is for what can be loaded again. It changes with the types, so each side of a deploy loads its own.
	fingerprint string
	// onlyCopy is for what is Set in a cache with no loader, which must outlast a change of type. It is Schema alone, and
	// empty in a cache with a loader.
	onlyCopy string
}

func newSchemas[K comparable, V any](opts *CacheOptions[K, V], kit *value.Kit[V]) schemas {
	schema, key := strconv.Itoa(opts.Schema), keys.ShapeOf(opts.Key).String()
	if opts.Key != nil {
		key += value.PlanOf(reflect.TypeFor[K]()).Outline()
	}
	s := schemas{fingerprint: value.Fingerprint(schema, kit.Outline(), key)}
	if opts.Load == nil && opts.LoadMany == nil {
		s.onlyCopy = schema
	}
	return s
}

// want has a read take either kind, since a cache with no loader may hold what GetOrLoad stored as well as what was Set.
// A Set drops every value of its record, so a loaded one that is there is the newer.
func (s *schemas) want(ref *remote.Ref) { ref.Schema, ref.SetSchema = s.fingerprint, s.onlyCopy }
