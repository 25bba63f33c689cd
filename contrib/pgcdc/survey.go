package pgcdc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// SetupError lists what must change in the database, or in the rules, before the log can be followed.
type SetupError struct{ problems []problem }

type problem struct {
	stage      stage
	cause, fix string
}

// stage orders the script. A table that is published without a replica identity that suits the publication refuses
// updates and deletes, so the last stage is one transaction: it takes effect whole, or not at all.
type stage int

const (
	serverStage stage = iota
	cleanupStage
	indexStage // CONCURRENTLY, which no transaction allows
	publishStage
)

func (e *SetupError) Error() string {
	return "pgcdc: the database does not fit the rules:\n" + strings.TrimSpace(e.SQL())
}

// SQL is a script for psql, to be read and then run by a superuser. Each problem is a comment, followed by the
// statements that fix it, where any can. The tables stay writable, even if a statement fails.
func (e *SetupError) SQL() string {
	var script strings.Builder
	oneLine := strings.NewReplacer("\n", " ", "\r", " ") // a name must not end the comment
	for i, p := range e.problems {
		together := p.fix != "" && (p.stage == cleanupStage || p.stage == publishStage)
		if together && (i == 0 || e.problems[i-1].stage != p.stage) {
			script.WriteString("BEGIN;\nSET LOCAL lock_timeout = '2s';\n") // the application queues behind a wait for a lock
		}
		fmt.Fprintf(&script, "-- %s\n", oneLine.Replace(p.cause))
		if p.fix != "" {
			fmt.Fprintf(&script, "%s;\n", p.fix)
		}
		if together && (i == len(e.problems)-1 || e.problems[i+1].stage != p.stage) {
			script.WriteString("COMMIT;\n")
		}
	}
	return script.String()
}

// survey is one look at the catalogs.
type survey struct {
	server   server
	shapes   shapes
	problems []problem
	warnings []string // of what works, but not as well as it could
	blocked  bool     // no rule can be followed
	refused  bool     // a rule or a table needs more than SQL
}

// shapes has a digest for each rule, in order. It changes when the rule does, or its tables in a way that leaves no
// rows in the log.
type shapes []string

func (f *Follower) survey(ctx context.Context, db database) (*survey, error) {
	s := &survey{}
	if err := db.get(ctx, &s.server, serverSQL, f.opts.Slot, f.opts.Publication); err != nil {
		return nil, err
	}
	if s.checkServer(f.opts.Slot); s.server.Version < 15 {
		return s, nil
	}
	families := map[string][]*table{}
	for _, r := range f.rules {
		family, known := families[r.tableName()]
		if !known {
			if err := db.get(ctx, &family, tablesSQL, r.schema, r.table, f.opts.Publication); err != nil {
				return nil, err
			}
			families[r.tableName()] = family
		}
		s.shapes = append(s.shapes, shape(r, s.server.Publication, family))
	}
	plan := newPlan(s, f.opts.Publication)
	for _, r := range f.rules {
		if family := families[r.tableName()]; s.checkRule(r, family) {
			plan.include(r, family)
		}
	}
	plan.check()
	return s, nil
}

func shape(r *rule, p *publication, family []*table) string {
	digest := sha256.New()
	fmt.Fprintln(digest, r.cache.service, r.cache.name, r.key, r.namespaces, r.tenant, r.watched)
	if p != nil {
		fmt.Fprintln(digest, p.Revision)
	}
	for _, t := range family {
		fmt.Fprintln(digest, t.Name, t.Storage, t.Listings)
		for _, c := range t.Columns {
			fmt.Fprintln(digest, c.Name, c.Number, c.Type, c.Generated)
		}
		if len(t.Listings) == 0 || t.Filtered {
			fmt.Fprintln(digest, t.Written) // the only sign of changes that the publication leaves out
		}
	}
	return fmt.Sprintf("%.6x", digest.Sum(nil))
}

func (s *survey) add(fix, format string, args ...any) { s.addAt(serverStage, fix, format, args...) }

func (s *survey) addAt(at stage, fix, format string, args ...any) {
	if p := (problem{at, fmt.Sprintf(format, args...), fix}); !slices.Contains(s.problems, p) {
		s.problems = append(s.problems, p)
	}
}

// refuse adds a problem that no SQL fixes, and returns false.
func (s *survey) refuse(format string, args ...any) bool {
	s.add("", format, args...)
	s.refused = true
	return false
}

func (s *survey) warn(format string, args ...any) {
	s.warnings = including(s.warnings, fmt.Sprintf(format, args...))
}

func (s *survey) err() error {
	if len(s.problems) == 0 {
		return nil
	}
	problems := slices.SortedStableFunc(slices.Values(s.problems), func(a, b problem) int { return cmp.Compare(a.stage, b.stage) })
	if s.refused && problems[len(problems)-1].stage != serverStage {
		// The fixes are safe only together: a parent, or a wider publication, would publish the table that was refused.
		first := slices.IndexFunc(problems, func(p problem) bool { return p.stage != serverStage })
		problems = slices.Insert(problems, first, problem{cause: "Mend that first. The check will then print the SQL for what follows."})
		for i := first; i < len(problems); i++ {
			problems[i].fix = ""
		}
	}
	return &SetupError{problems}
}
