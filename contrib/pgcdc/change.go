package pgcdc

import (
	"bytes"
	"cmp"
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
	places map[string]place
	unfit  error // the log lacks something that the rule needs, so no change can be mapped
	pads   bool  // it has a char(n) or numeric column
}

type place struct {
	index    int
	typeName string
	identity bool // the log has its old value
}

func bind(r *rule, table *pglogrepl.RelationMessage, types map[uint32]string) *binding {
	b := &binding{rule: r, places: map[string]place{}}
	for i, c := range table.Columns {
		b.places[c.Name] = place{i, types[c.DataType], c.Flags&1 != 0}
	}
	for _, name := range r.columns {
		at, logged := b.places[name]
		if !logged {
			b.unfit = fmt.Errorf("the log has no column %q", name)
		} else if !at.identity {
			b.unfit = fmt.Errorf("column %q is outside the replica identity", name)
		}
		b.pads = b.pads || at.typeName == "bpchar" || at.typeName == "numeric"
	}
	return b
}

// ignores reports whether the log shows that an update left the rule's Columns as they were.
func (b *binding) ignores(before, after *pglogrepl.TupleData) bool {
	if b.watched == nil || before == nil || after == nil {
		return false
	}
	return !slices.ContainsFunc(b.watched, func(name string) bool {
		at, logged := b.places[name]
		if !logged {
			return true
		}
		was, is := before.Columns[at.index], after.Columns[at.index]
		if is.DataType == pglogrepl.TupleDataTypeToast { // left out because it did not change
			return false
		}
		return !at.identity || was.DataType != is.DataType || !bytes.Equal(was.Data, is.Data)
	})
}

// row is what a rule needs of one state of a row. The zero row is one that does not exist.
type row struct {
	tenant     string
	key        tiered.KeyParts
	keyed      bool  // false if a part is NULL, which no reader can ask for
	version    int64 // negative if there is none
	namespaces []string
}

var (
	errLeftOut  = errors.New("the log leaves out a large value that the rule needs")
	errNotText  = errors.New("a value that the rule needs has no spelling in UTF-8")
	errNoTenant = errors.New("the row's tenant is NULL or empty")
)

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
		switch c.DataType {
		case pglogrepl.TupleDataTypeText:
			return spell(at.typeName, string(c.Data), padded), true
		case pglogrepl.TupleDataTypeToast:
			err = errLeftOut
		case notText:
			err = errNotText
		}
		return "", false
	}

	if b.tenant != nil {
		tenant, complete := b.tenant.fill(value)
		if r.tenant = tenant; tenant == "" || !complete {
			return r, cmp.Or(err, errNoTenant) // any tenant may have read a row that belongs to none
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
// It fails for a change that it cannot map to keys.
func (b *binding) changed(before, after *pglogrepl.TupleData) ([]write, error) {
	switch {
	case b.unfit != nil:
		return nil, b.unfit
	case b.ignores(before, after):
		return nil, nil
	case b.clearsAlways():
		return b.clear(), nil
	}
	writes, err := b.writes(before, after, false)
	if err != nil || !b.pads {
		return writes, err
	}
	// A key from a request has no padding, of spaces or zeros, and one scanned from the row has. Both find the row.
	padded, err := b.writes(before, after, true)
	for _, w := range padded {
		if !slices.Contains(writes, w) {
			writes = append(writes, w)
		}
	}
	return writes, err
}

func (b *binding) writes(before, after *pglogrepl.TupleData, padded bool) (writes []write, err error) {
	was, wasErr := b.read(before, nil, padded)
	is, isErr := b.read(after, before, padded)
	if err := cmp.Or(wasErr, isErr); err != nil {
		return nil, err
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
	return writes, nil
}

// clear is the answer to a change whose rows are not known.
func (r *rule) clear() []write { return []write{{target: target{cache: r.cache}, kind: clearing}} }
