package main

import (
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/reads/deps"
	"github.com/nearcache/nearcache/remote"
)

// dependency is something that a value was built from.
type dependency struct {
	Key     string `json:"key"`
	Changed bool   `json:"changed"`
}

func (d dependency) String() string {
	if d.Changed {
		return word(d.Key) + ", which has changed"
	}
	return word(d.Key)
}

// follow checks a value's dependencies as a read would.
func (v *value) follow(s *session, store *remote.Store, spelled string) error {
	if spelled == "" {
		return nil
	}
	checker, stored := deps.Checker{Store: store, Keys: s.keys}, deps.Stored{Text: spelled}
	for key, stands := range checker.Explain(s.ctx, s.link.Timeout(link.Write), &stored) {
		v.Dependencies = append(v.Dependencies, dependency{key, !stands})
	}
	if stored.Void {
		v.State, v.outdated = voided, true
	}
	return stored.Err
}
