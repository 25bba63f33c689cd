package pgcdc

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
)

// SetupError lists what must change in the database, or in the rules, before the log can be followed.
type SetupError struct{ problems []problem }

type problem struct{ cause, fix string }

func (e *SetupError) Error() string {
	return "pgcdc: the database does not fit the rules:\n" + strings.TrimSpace(e.SQL())
}

// SQL is a script for psql, to be read and then run by a superuser. Each problem is a comment, followed by the
// statements that fix it, where any can.
func (e *SetupError) SQL() string {
	var script strings.Builder
	oneLine := strings.NewReplacer("\n", " ", "\r", " ") // a name must not end the comment
	for _, p := range e.problems {
		fmt.Fprintf(&script, "-- %s\n", oneLine.Replace(p.cause))
		if p.fix != "" {
			fmt.Fprintf(&script, "%s;\n", p.fix)
		}
	}
	return script.String()
}

//go:embed server.sql
var serverSQL string

type server struct {
	Replica, Unlimited, MayReplicate         bool
	WALLevel, Role                           string
	Version, MaxSenders, MaxSlots, UsedSlots int
	Synchronous, Application                 string
	Standbys                                 []string
	Slot                                     slot
	Publication                              *publication
}

type publication struct {
	Revision          string
	Complete, ViaRoot bool
}

//go:embed tables.sql
var tablesSQL string

type table struct {
	Name, Kind, Storage                             string
	Root, Partition, Logged, FullIdentity, Filtered bool
	Columns                                         []column
	Listings                                        []string // the catalog rows that put it in the publication
}

// Kinds of table.
const (
	ordinary    = "r"
	partitioned = "p"
)

type column struct {
	Name, Type, Category string
	Number               int
	Generated, Identity  bool
}

// survey is one look at the catalogs.
type survey struct {
	server   server
	shapes   map[*rule]string // each changes when its rule's tables do
	problems []problem
	blocked  bool // no rule can be followed
}

func (f *Follower) survey(ctx context.Context, db database) (*survey, error) {
	s := &survey{shapes: map[*rule]string{}}
	if err := db.get(ctx, &s.server, serverSQL, f.opts.Slot, f.opts.Publication); err != nil {
		return nil, err
	}
	if s.checkServer(f.opts.Slot); s.server.Version < 15 {
		return s, nil
	}
	families := map[string][]table{}
	var all []table
	for _, r := range f.rules {
		family, known := families[r.tableName()]
		if !known {
			if err := db.get(ctx, &family, tablesSQL, r.schema, r.table, f.opts.Publication); err != nil {
				return nil, err
			}
			families[r.tableName()] = family
		}
		s.shapes[r] = fmt.Sprint(s.server.Publication, family)
		if s.checkRule(r, family) {
			all = append(all, family...)
		}
	}
	// This comes last: publishing a table that has no replica identity makes its updates fail.
	s.checkPublication(f.opts.Publication, all)
	return s, nil
}

func (s *survey) add(fix, format string, args ...any) {
	if p := (problem{fmt.Sprintf(format, args...), fix}); !slices.Contains(s.problems, p) {
		s.problems = append(s.problems, p)
	}
}

func (s *survey) err() error {
	if len(s.problems) == 0 {
		return nil
	}
	return &SetupError{s.problems}
}
