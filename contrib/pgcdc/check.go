package pgcdc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func (s *survey) checkServer(slotName string) {
	v := s.server
	if v.Version < 15 {
		s.add("", "This is PostgreSQL %d, and 15 or later is needed.", v.Version)
	}
	if v.Replica {
		s.add("", "This server is a replica. Connect to the primary.")
	}
	if v.WALLevel != "logical" {
		s.add("ALTER SYSTEM SET wal_level = logical", "wal_level is %s. Restart PostgreSQL after this:", v.WALLevel)
	}
	if v.MaxSenders == 0 {
		s.add("ALTER SYSTEM SET max_wal_senders = 10", "max_wal_senders is 0. Restart PostgreSQL after this:")
	}
	if !v.Slot.Exists && v.MaxSlots-v.UsedSlots < 2 {
		s.add(fmt.Sprintf("ALTER SYSTEM SET max_replication_slots = %d", v.UsedSlots+10),
			"Making the slot takes two free ones, and there are %d. Restart PostgreSQL after this:", v.MaxSlots-v.UsedSlots)
	}
	if !v.MayReplicate {
		s.add("ALTER ROLE "+quote(v.Role)+" REPLICATION", "Role %q may not read the log.", v.Role)
	}
	if v.Slot.Foreign {
		s.add("", "Slot %q belongs to another database or program. Choose another name for the slot.", slotName)
	}
	s.checkSynchronous()
	s.blocked = len(s.problems) > 0
}

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()]+`)

// checkSynchronous refuses to count as a synchronous standby. A commit would wait for the follower, which waits for
// that commit to become visible.
func (s *survey) checkSynchronous() {
	var standbys []string
	for _, name := range s.server.Standbys {
		standbys = append(standbys, quote(name))
	}
	matched := false
	named := standbyName.ReplaceAllStringFunc(s.server.Synchronous, func(name string) string {
		if bare := strings.Trim(name, `"`); bare != "*" && !strings.EqualFold(bare, s.server.Application) {
			return name
		}
		matched = true
		return strings.Join(standbys, ", ")
	})
	if !matched {
		return
	}
	fix := ""
	if len(standbys) > 0 {
		fix = "ALTER SYSTEM SET synchronous_standby_names = '" + strings.ReplaceAll(named, "'", "''") + "';\nSELECT pg_reload_conf()"
	}
	s.add(fix, "synchronous_standby_names is %q, so commits would wait for this follower. List the real standbys by name.", s.server.Synchronous)
}

// checkRule reports whether the rule names a table.
func (s *survey) checkRule(r *rule, family []table) bool {
	if len(family) == 0 {
		s.add("", "There is no table %q. Correct the rule: case matters, and a name takes no quotes.", r.tableName())
		return false
	}
	for _, t := range family {
		if t.Kind != ordinary && t.Kind != partitioned {
			s.add("", "%s is not a table, so the log has none of its changes. Give a rule to each table behind it.", t.Name)
			return false
		}
	}
	for _, name := range r.columns {
		s.checkColumn(r, family[0], name)
	}
	for _, t := range family {
		if t.Kind != ordinary {
			continue
		}
		if !t.Logged {
			s.add("ALTER TABLE "+t.Name+" SET LOGGED", "Table %s is not logged.", t.Name)
		}
		if !t.identifies(r.columns) {
			s.add("ALTER TABLE "+t.Name+" REPLICA IDENTITY FULL", "The log of %s lacks old values that its rules need.", t.Name)
		}
	}
	return true
}

func (s *survey) checkColumn(r *rule, t table, name string) {
	c, exists := t.column(name)
	alter := "ALTER TABLE " + t.Name
	switch {
	case !exists:
		var names []string
		for _, c := range t.Columns {
			names = append(names, c.Name)
		}
		definition := " text"
		if name == r.version {
			definition = " bigint NOT NULL DEFAULT 1"
		}
		s.add(alter+" ADD COLUMN "+quote(name)+definition,
			"Table %s has no column %q. Name one of %s in the rule, or add it:", t.Name, name, strings.Join(names, ", "))
	case c.Generated:
		s.add(alter+" ALTER COLUMN "+quote(name)+" DROP EXPRESSION",
			"The log leaves out the generated column %q of %s. Name its sources in the rule, or fill it by a trigger after this:", name, t.Name)
	case name == r.version && !c.isInteger():
		s.add("", "Column %q of %s is of type %s, and a version is an integer. Name another, or none.", name, t.Name, c.Type)
	case !c.hasSpelling():
		s.add("", "Column %q of %s is of type %s, which has no one spelling in a key. Bump a namespace made of other columns.", name, t.Name, c.Type)
	case c.Type != "uuid" && slices.Contains(slices.Concat(slices.Concat(r.key, r.namespaces)...), piece{column: name, hex: true}):
		s.add("", "Column %q of %s is of type %s, and |hex is for a uuid. Remove it from the rule.", name, t.Name, c.Type)
	}
}

func (t table) column(name string) (column, bool) {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return t.Columns[i], true
	}
	return column{}, false
}

// identifies reports whether the table has a replica identity, with these columns in it.
func (t table) identifies(names []string) bool {
	outside := func(name string) bool {
		c, _ := t.column(name)
		return !c.Identity
	}
	return t.FullIdentity || slices.ContainsFunc(t.Columns, func(c column) bool { return c.Identity }) && !slices.ContainsFunc(names, outside)
}

func (s *survey) checkPublication(name string, tables []table) {
	alter := "ALTER PUBLICATION " + quote(name)
	p := s.server.Publication
	switch {
	case p == nil:
		s.add("CREATE PUBLICATION "+quote(name), "There is no publication %q.", name)
		s.blocked = true
	case !p.Complete:
		s.add(alter+" SET (publish = 'insert, update, delete, truncate')", "Publication %q leaves out some kinds of change.", name)
	}
	if p != nil && p.ViaRoot && slices.ContainsFunc(tables, func(t table) bool { return t.Partition }) {
		s.add(alter+" SET (publish_via_partition_root = false)", "Publication %q hides the TRUNCATE of a partition.", name)
	}
	for _, t := range tables {
		add := alter + " ADD TABLE ONLY " + t.Name
		switch {
		case t.Filtered:
			s.add(alter+" DROP TABLE ONLY "+t.Name+";\n"+add, "Publication %q has only some rows or columns of %s.", name, t.Name)
		case len(t.Listings) == 0 && (t.Root || !t.Partition): // a partition comes with its parent
			s.add(add, "Table %s is not in publication %q.", t.Name, name)
		}
	}
}
