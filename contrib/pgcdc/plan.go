package pgcdc

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// plan works out the SQL that puts the rules' tables in the publication, and leaves each of them writable.
type plan struct {
	*survey
	publication string
	members     []*member
	byName      map[string]*member
}

// member is a table, and what all of its rules ask of it.
type member struct {
	*table
	needed     []string // the columns whose old values the log must have
	wanted     []string // those, and the ones that Rule.Columns compares
	withParent bool     // it is published through a partitioned table
}

func newPlan(s *survey, publication string) *plan {
	return &plan{survey: s, publication: publication, byName: map[string]*member{}}
}

func (p *plan) include(r *rule, family []*table) {
	_, keyed := family[0].primaryKey()
	for _, t := range family {
		m := p.byName[t.Name]
		if m == nil {
			m = &member{table: t}
			p.members, p.byName[t.Name] = append(p.members, m), m
		}
		m.withParent = m.withParent || keyed && t.Partition && !t.Root
		m.needed, m.wanted = including(m.needed, r.columns...), including(m.wanted, r.columns...)
		if !slices.ContainsFunc(r.watched, func(name string) bool { c, _ := t.column(name); return !p.logs(c) }) {
			m.wanted = including(m.wanted, r.watched...)
		}
	}
}

func (p *plan) alter() string { return "ALTER PUBLICATION " + quote(p.publication) }

func (p *plan) check() {
	pub := p.server.Publication
	if pub == nil {
		create := "CREATE PUBLICATION " + quote(p.publication)
		if p.server.publishesGenerated() {
			create += " WITH (publish_generated_columns = stored)" // so that adding one later breaks nothing
		}
		p.addAt(publishStage, create, "There is no publication %q.", p.publication)
		p.blocked = true
	}
	for _, m := range p.members {
		id := p.checkIdentity(m)
		if name := id.generated(m.table, stored); name != "" && pub != nil && !pub.Stored && p.server.publishesGenerated() {
			p.addAt(publishStage, p.alter()+" SET (publish_generated_columns = stored)",
				"Publication %q leaves out generated columns. A table with one in its replica identity refuses updates and deletes.", p.publication)
		}
	}
	for _, m := range p.members {
		p.checkListed(m)
	}
	if pub != nil {
		p.checkOptions(pub)
	}
}

// checkIdentity returns the identity that m has after the script.
func (p *plan) checkIdentity(m *member) identity {
	if m.Kind == partitioned {
		key, _ := m.primaryKey()
		return identity{index: key}
	}
	if !m.Logged {
		// This puts it in any publication of all tables, or of its schema, so it must come with an identity that suits those.
		p.addAt(publishStage, "ALTER TABLE "+m.Name+" SET LOGGED", "Table %s is not logged.", m.Name)
	}
	now, _ := m.identity()
	suits := m.Logged || p.server.allows(m.table, now) == nil
	if suits && m.suffices(m.wanted) {
		return now
	}
	// Rule.Columns is worth asking for while a table is being set up, and no reason to stop a follower afterwards.
	id, err := p.server.chooseIdentity(m.table, m.wanted)
	if suits && m.suffices(m.needed) && (err != nil || len(m.Listings) > 0) {
		p.warn("the replica identity of %s lacks some of the rule's Columns, so updates that change none of them invalidate too", m.Name)
		return now
	}
	if err != nil {
		id, err = p.server.chooseIdentity(m.table, m.needed)
	}
	if err != nil {
		p.refuse("Table %s cannot be followed: %v. Change the table, or name other columns in its rules.", m.Name, err)
		return now
	}
	p.setIdentity(m, id)
	return id
}

func (p *plan) setIdentity(m *member, id identity) {
	cause := fmt.Sprintf("The log of %s lacks old values that its rules need.", m.Name)
	if now, _ := m.identity(); now.generated(m.table, virtual) != "" {
		cause = fmt.Sprintf("Table %s has a virtual column, so with REPLICA IDENTITY FULL it refuses updates and deletes once published.", m.Name)
	}
	alter := "ALTER TABLE " + m.Name + " REPLICA IDENTITY "
	switch {
	case id.full:
		cost := "This writes the whole old row to the log at each update and delete."
		if p.server.publishesGenerated() {
			cost += " Do not add a " + p.unpublishable(m) + " column afterwards: the table would refuse both."
		}
		p.addAt(publishStage, alter+"FULL", "%s No index will do, since %v. %s", cause, id.whyFull, cost)
	case id.Primary:
		p.addAt(publishStage, alter+"DEFAULT", "%s", cause)
	case id.Name != "":
		p.addAt(publishStage, alter+"USING INDEX "+quote(id.Name), "%s", cause)
	default:
		name := p.buildIndex(m, id.Columns)
		p.addAt(publishStage, alter+"USING INDEX "+name, "%s While the table is published, do not drop that index or its columns.", cause)
	}
}

// unpublishable names the columns that some publication of m would leave out.
func (p *plan) unpublishable(m *member) string {
	if pub := p.server.Publication; pub != nil && !pub.Stored || slices.ContainsFunc(m.Others, func(o otherPublication) bool { return !o.Stored }) {
		return "generated"
	}
	return "virtual"
}

func (p *plan) buildIndex(m *member, columns []string) (name string) {
	on := "ON " + m.Name + " " + quoteAll(columns)
	name = fmt.Sprintf("pgcdc_identity_%.4x", sha256.Sum256([]byte(on)))
	const cause = "Table %s needs an index for its replica identity."
	if m.Large {
		// An attempt that fails leaves an invalid index. ALTER TABLE takes one, and the table then has no identity.
		// A valid one is never dropped: if the script is run again, it is the identity of a published table.
		index := "'" + strings.ReplaceAll(m.Schema, "'", "''") + "." + name + "'"
		ifInvalid := func(then string) string {
			body := "DECLARE i regclass := to_regclass(" + index + "); BEGIN " +
				"IF (SELECT NOT indisvalid FROM pg_index WHERE indexrelid = i) THEN " + then + "; END IF; END"
			return "DO $" + name + "$ " + body + " $" + name + "$" // a schema's name may hold "$$"
		}
		p.addAt(cleanupStage, ifInvalid("EXECUTE 'DROP INDEX ' || i"), "Drop what a failed attempt to index %s has left.", m.Name)
		p.addAt(indexStage, fmt.Sprintf("CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS %s %s", name, on), cause, m.Name)
		p.addAt(publishStage, ifInvalid("RAISE 'index % was not built', i"), "Stop here if the index of %s was not built.", m.Name)
	} else {
		p.addAt(publishStage, fmt.Sprintf("CREATE UNIQUE INDEX %s %s", name, on), cause, m.Name)
	}
	return name
}

// strandsPartitions reports whether publishing m would make each partition that it gets later refuse updates and
// deletes: a partition is published with its parent, and inherits a primary key but no other replica identity.
func (m *member) strandsPartitions() bool {
	_, keyed := m.primaryKey()
	return m.Kind == partitioned && !keyed
}

func (p *plan) checkListed(m *member) {
	add := p.alter() + " ADD TABLE ONLY " + m.Name
	switch listed := len(m.Listings) > 0; {
	case m.Filtered:
		p.addAt(publishStage, p.alter()+" DROP TABLE ONLY "+m.Name+";\n"+add, "Publication %q has only some rows or columns of %s.", p.publication, m.Name)
	case listed && m.strandsPartitions():
		p.warn("%s is published and has no primary key, so a new partition refuses updates and deletes until it has a replica identity", m.Name)
	case listed, m.withParent, m.strandsPartitions():
	case m.Partition && !m.Root:
		p.addAt(publishStage, add, "Table %s is not in publication %q. Its parent has no primary key, so check again after adding a partition.", m.Name, p.publication)
	default:
		p.addAt(publishStage, add, "Table %s is not in publication %q.", m.Name, p.publication)
	}
}

// checkOptions changes a publication as a whole only if that cannot harm a table that no rule names.
func (p *plan) checkOptions(pub *publication) {
	strangers, filtered := pub.Wide, false
	for _, t := range pub.Tables {
		m := p.byName[t.Name]
		strangers = strangers || m == nil || m.strandsPartitions()
		filtered = filtered || m == nil && t.Filtered
	}
	const useAnother = "Changing that could make some of its tables refuse updates and deletes. Give the follower a publication of its own."
	if cause := fmt.Sprintf("Publication %q leaves out some kinds of change.", p.publication); !pub.Updates && strangers {
		p.refuse("%s %s", cause, useAnother)
	} else if !pub.Complete {
		p.addAt(publishStage, p.alter()+" SET (publish = 'insert, update, delete, truncate')", "%s", cause)
	}
	if !pub.ViaRoot || !slices.ContainsFunc(p.members, func(m *member) bool { return m.Partition }) {
		return
	}
	if cause := fmt.Sprintf("Publication %q hides the TRUNCATE of a partition.", p.publication); filtered {
		p.refuse("%s %s", cause, useAnother) // a partition's own filter would take the place of its parent's
	} else {
		p.addAt(publishStage, p.alter()+" SET (publish_via_partition_root = false)", "%s", cause)
	}
}
