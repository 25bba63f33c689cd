package pgcdc

import (
	_ "embed"
	"slices"
)

//go:embed server.sql
var serverSQL string

type server struct {
	Replica, Unlimited, MayReplicate         bool
	RDS, MayAlterSystem                      bool
	WALLevel, Role                           string
	Version, MaxSenders, MaxSlots, UsedSlots int
	Synchronous, Application                 string
	Standbys                                 []string
	Slot                                     slot
	Publication                              *publication
}

// publishesGenerated reports whether stored generated columns can be published. Such a server also refuses updates
// and deletes if the replica identity has a generated column that is not.
func (v server) publishesGenerated() bool { return v.Version >= 18 }

type publication struct {
	Revision          string
	Complete, Updates bool // it has every kind of change; it has updates and deletes
	ViaRoot, Stored   bool
	Wide              bool // it has all tables, or a schema's
	Tables            []struct {
		Name     string
		Filtered bool
	}
}

//go:embed tables.sql
var tablesSQL string

type table struct {
	Name, Schema                                    string // quoted
	Kind, Storage                                   string
	Root, Partition, Logged, FullIdentity, Filtered bool
	Large                                           bool  // building an index takes more than a moment
	Referenced                                      bool  // by a foreign key
	Written                                         int64 // rows, by the server's statistics
	Columns                                         []column
	Indexes                                         []index  // those that can be a replica identity
	Listings                                        []string // the catalog rows that put it in the publication
	Others                                          []otherPublication
}

// Kinds of table.
const (
	ordinary    = "r"
	partitioned = "p"
)

type column struct {
	Name, Type, Category, Generated string
	Number                          int
	NotNull                         bool
	Numbered                        bool // GENERATED ALWAYS AS IDENTITY, so no two inserts bring the same value
	Loose                           bool // its collation finds different bytes equal
	Width                           int  // the most that it adds to an index entry; 0 if that has no bound, or none can hold it
}

// Kinds of generated column.
const (
	stored  = "s"
	virtual = "v"
)

type index struct {
	Name              string
	Columns           []string
	Primary, Identity bool
	Plain             bool // it compares as a new index on these columns would
}

// otherPublication is somebody else's, and has a table's updates or deletes.
type otherPublication struct {
	Name    string
	Stored  bool
	Columns []string // nil for all
}

func (t *table) column(name string) (column, bool) {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return t.Columns[i], true
	}
	return column{}, false
}

// primaryKey is what a new partition of t gets as its replica identity.
func (t *table) primaryKey() (index, bool) {
	if len(t.Indexes) > 0 && t.Indexes[0].Primary {
		return t.Indexes[0], true
	}
	return index{}, false
}
