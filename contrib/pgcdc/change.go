package pgcdc

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pglogrepl"

	"github.com/nearcache/nearcache/tiered"
)

// binding is a rule applied to a table as it was at one point in the log.
type binding struct {
	*rule
	places map[string]place // nil if the log lacks something that the rule needs
	pads   bool             // it has a char(n) column
}

type place struct {
	index    int
	typeName string
}

// bind always returns a binding. With an error, it is one that answers every change by clearing the cache.
func bind(r *rule, table *pglogrepl.RelationMessage, typeName func(oid uint32) string) (*binding, error) {
	b := &binding{rule: r, places: map[string]place{}}
	for _, name := range r.columns {
		i := slices.IndexFunc(table.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		if i < 0 {
			return &binding{rule: r}, fmt.Errorf("the log has no column %q", name)
		}
		if table.Columns[i].Flags&1 == 0 {
			return &binding{rule: r}, fmt.Errorf("column %q is outside the replica identity", name)
		}
		b.places[name] = place{i, typeName(table.Columns[i].DataType)}
		b.pads = b.pads || b.places[name].typeName == "bpchar"
	}
	return b, nil
}

// row is what a rule needs of one state of a row. The zero row is one that does not exist.
type row struct {
	tenant     string
	key        tiered.KeyParts
	keyed      bool  // false if a part is NULL, which no reader can ask for
	version    int64 // negative if there is none
	namespaces []string
}

var errUnreadable = errors.New("the row does not say what it covers")

// read takes values that the log left out of tuple, because they are large and did not change, from before.
func (b *binding) read(tuple, before *pglogrepl.TupleData, padded bool) (r row, err error) {
	if tuple == nil {
		return r, nil
	}
	value := func(name string) (string, bool) {
		at := b.places[name]
		c := tuple.Columns[at.index]
		if c.DataType == pglogrepl.TupleDataTypeToast && before != nil {
			c = before.Columns[at.index]
		}
		if c.DataType == pglogrepl.TupleDataTypeToast {
			err = errUnreadable
		}
		if c.DataType != pglogrepl.TupleDataTypeText {
			return "", false
		}
		return spell(at.typeName, string(c.Data), padded), true
	}

	if b.tenant != "" {
		if r.tenant, _ = value(b.tenant); r.tenant == "" {
			return r, errUnreadable // any tenant may have read a row that belongs to none
		}
	}
	parts := make([]string, len(b.key))
	r.keyed = len(parts) > 0
	for i, t := range b.key {
		part, complete := t.fill(value)
		parts[i], r.keyed = part, r.keyed && complete
	}
	r.key, r.version = tiered.KeyOf(parts...), -1
	if b.version != "" {
		text, _ := value(b.version)
		if version, err := strconv.ParseInt(text, 10, 64); err == nil {
			r.version = version
		}
	}
	for _, t := range b.namespaces {
		namespace, _ := t.fill(value)
		r.namespaces = append(r.namespaces, namespace)
	}
	return r, err
}

// changed returns the writes for an insert (no before), an update, or a delete (no after).
func (b *binding) changed(before, after *pglogrepl.TupleData) []write {
	writes := b.writes(before, after, false)
	if b.pads {
		// A key from a request has no padding, and one scanned from the row has. Both find the row.
		for _, w := range b.writes(before, after, true) {
			if !slices.Contains(writes, w) {
				writes = append(writes, w)
			}
		}
	}
	return writes
}

func (b *binding) writes(before, after *pglogrepl.TupleData, padded bool) (writes []write) {
	if b.places == nil || b.clearsAlways() {
		return b.clear()
	}
	was, wasErr := b.read(before, nil, padded)
	is, isErr := b.read(after, before, padded)
	if wasErr != nil || isErr != nil {
		return b.clear()
	}

	tombstone := func(r row, k kind) {
		if r.version < 0 {
			k = deletion
		}
		writes = append(writes, write{target: target{b.cache, r.tenant}, kind: k, key: r.key, version: r.version})
	}
	same := was.keyed && is.keyed && was.tenant == is.tenant && was.key == is.key
	if was.keyed && !same {
		tombstone(was, removal)
	}
	if is.keyed {
		tombstone(is, invalidation)
	}
	if same && is.version >= 0 && is.version <= was.version {
		tombstone(is, deletion) // the writer did not raise the version, so no floor tells the old row from the new
	}
	for _, r := range []row{was, is} {
		for _, namespace := range r.namespaces {
			writes = append(writes, write{target: target{b.cache, r.tenant}, kind: bump, namespace: namespace})
		}
	}
	return writes
}

// clear is the answer to a change whose rows are not known.
func (r *rule) clear() []write { return []write{{target: target{cache: r.cache}, kind: clearing}} }
