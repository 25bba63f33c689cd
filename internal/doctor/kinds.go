package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/internal/reads/replica"
)

// judgeKind reports the servers that are known to break a rule, where INFO gives them away.
func (e *exam) judgeKind(s settings) {
	if version := s["dragonfly_version"]; version != "" {
		e.report(Warning, "The server is Dragonfly ("+version+"), which is not tested. By its source, a full one refuses a script's writes "+
			"even after a DEL, so invalidations would be deferred. Keep it from filling, or use Redis or Valkey.")
	}
	// Redis Enterprise has fields of its own for a CRDB. KeyDB gives the role.
	crdt := slices.ContainsFunc(slices.Collect(maps.Keys(s)), func(name string) bool { return strings.HasPrefix(name, "crdt_") })
	if crdt || s["role"] == "active-replica" {
		e.report(Error, "The server is one of several primaries that replicate to each other (active-active). Neither the staleness bound "+
			"nor a counter holds across them. Use a database with one primary, or point every instance and writer at the same one.")
	}
}

// judgeReplicaReads says which replicas are read.
func (p Patient) judgeReplicaReads() []Finding {
	const subject = "Options.Replicas"
	switch {
	case p.Replicas == nil:
		return nil
	case p.Link.HidesShards():
		return []Finding{{Severity: Warning, Server: subject, Problem: "No replica is read, because " + replica.HiddenShards + "."}}
	case len(p.Replicas) == 0:
		return []Finding{{Severity: Warning, Server: subject, Problem: "It knows of no replica that is up, so every read goes to the primary."}}
	}
	var findings []Finding
	for addr, inUse := range p.Replicas {
		if !inUse {
			findings = append(findings, Finding{Severity: Warning, Server: addr, Problem: "The replica is not read: it is down or slow, " +
				"lags by more than MaxStaleness, or follows another primary or database. The log says which."})
		}
	}
	problem := fmt.Sprintf("Reads go to %d of %d replicas.", len(p.Replicas)-len(findings), len(p.Replicas))
	return append(findings, Finding{Severity: Note, Server: subject, Problem: problem})
}
