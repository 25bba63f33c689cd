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
	if v.WALLevel != "logical" && v.RDS {
		s.add("", "wal_level is %s. Set rds.logical_replication = 1 in the parameter group, and reboot.", v.WALLevel)
	} else if v.WALLevel != "logical" {
		s.addSetting("wal_level", "logical", restart, fmt.Sprintf("wal_level is %s.", v.WALLevel))
	}
	if v.MaxSenders == 0 {
		s.addSetting("max_wal_senders", "10", restart, "max_wal_senders is 0.")
	}
	if free := v.MaxSlots - v.UsedSlots; !v.Slot.Exists && free < 2 {
		s.addSetting("max_replication_slots", fmt.Sprint(v.UsedSlots+10), restart,
			fmt.Sprintf("Making the slot takes two free ones, and there are %d.", free))
	}
	if !v.MayReplicate && v.RDS {
		s.add("GRANT rds_replication TO "+quote(v.Role), "Role %q may not read the log.", v.Role)
	} else if !v.MayReplicate {
		s.add("ALTER ROLE "+quote(v.Role)+" REPLICATION", "Role %q may not read the log.", v.Role)
	}
	if v.Unlimited {
		s.warn("max_slot_wal_keep_size is not set: if no follower runs, the slot will fill the server's disk")
	}
	if v.Slot.Foreign {
		s.add("", "Slot %q belongs to another database or program. Choose another name for the slot.", slotName)
	}
	s.checkSynchronous()
	s.blocked = len(s.problems) > 0
}

// What makes a setting take effect.
const (
	restart = "restart PostgreSQL"
	reload  = "reload its configuration"
)

// addSetting always names the setting, since a provider may forbid ALTER SYSTEM in ways that do not show.
func (s *survey) addSetting(name, value, then, cause string) {
	setting := name + " = " + value
	switch {
	case s.server.RDS:
		s.add("", "%s Set %s in the parameter group, and reboot if RDS asks for it.", cause, setting)
	case !s.server.MayAlterSystem:
		s.add("", "%s ALTER SYSTEM is not allowed here: set %s in the server's configuration, and %s.", cause, setting, then)
	case then == reload:
		s.add("ALTER SYSTEM SET "+setting+";\nSELECT pg_reload_conf()",
			"%s Where ALTER SYSTEM is not allowed, set %s in the provider's settings.", cause, setting)
	default:
		s.add("ALTER SYSTEM SET "+setting,
			"%s Where ALTER SYSTEM is not allowed, set %s in the provider's settings. Restart PostgreSQL after this:", cause, setting)
	}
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
	cause := fmt.Sprintf("synchronous_standby_names is %q, so commits would wait for this follower. List the real standbys by name.", s.server.Synchronous)
	if len(standbys) == 0 {
		s.add("", "%s", cause)
		return
	}
	s.addSetting("synchronous_standby_names", "'"+strings.ReplaceAll(named, "'", "''")+"'", reload, cause)
}

// checkRule reports whether the rule can be followed, once the tables are set up.
func (s *survey) checkRule(r *rule, family []*table) bool {
	if len(family) == 0 {
		return s.refuse("There is no table %q. Correct the rule: case matters, and a name takes no quotes.", r.tableName())
	}
	for _, t := range family {
		if t.Kind != ordinary && t.Kind != partitioned {
			return s.refuse("%s is not a table, so the log has none of its changes. Give a rule to each table behind it.", t.Name)
		}
	}
	fit := true
	for _, name := range including(r.columns, r.watched...) {
		fit = s.checkColumn(r, family[0], name) && fit
	}
	return fit
}

func (s *survey) checkColumn(r *rule, t *table, name string) bool {
	c, exists := t.column(name)
	if !exists {
		var names []string
		for _, c := range t.Columns {
			names = append(names, c.Name)
		}
		// Not even a version is added: a new column fails statements that rely on the table's shape, such as COPY.
		return s.refuse("Table %s has no column %q. Name one of %s in the rule.", t.Name, name, strings.Join(names, ", "))
	}
	switch {
	case !s.logs(c) && slices.Contains(r.columns, name):
		return s.refuse("The log leaves out the generated column %q of %s. Name its sources in the rule.", name, t.Name)
	case !s.logs(c):
		s.warn("the log leaves out the generated column %q of %s, so every update invalidates: name its sources in Columns", name, t.Name)
	case name == r.version && !c.isInteger():
		return s.refuse("Column %q of %s is of type %s, and a version is an integer. Name another, or none.", name, t.Name, c.Type)
	}
	for _, p := range r.pieces() {
		if why := c.misspells(p); p.column == name && why != "" {
			return s.refuse("Column %q of %s %s", name, t.Name, why)
		}
	}
	return true
}

// logs reports whether a publication can have the column.
func (s *survey) logs(c column) bool {
	return c.Generated == "" || c.Generated == stored && s.server.publishesGenerated()
}
