package main

import (
	"slices"
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

// dependents shows that each write of the other build drops what the head has built from its key, and that the other build
// reads a record which has been given a generation.
func (p pair) dependents(t *testing.T) {
	head, other := p.b, p.a
	if !slices.Equal(p.reader, headBuild()) {
		head, other = p.a, p.b
	}
	session := p.newKey("session")
	other.write(t, Write{Key: session, Op: "Set", Row: oldRow})
	head.want(t, Key{"from-session", "", session.ID}, oldRow, tiered.SourceOrigin)
	other.want(t, session, oldRow, tiered.SourceRedis)
	if head == p.a {
		return
	}
	for _, w := range allWrites("product") {
		key := p.newKey("product")
		built := Key{"from-product", "", key.ID}
		head.load(t, built, oldRow)
		head.want(t, built, oldRow, tiered.SourceLocal)
		other.read(t, key, oldRow) // its fill may move the generation
		p.apply(t, key, w)
		if got := head.read(t, built, w.outcome()); got.Row != w.outcome() {
			t.Errorf("after %s: got %+v, want %+v", w.name(), got, w.outcome())
		}
	}
}
