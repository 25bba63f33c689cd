package dbtx

import (
	"context"
	"database/sql"
	"testing"
)

type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

type session struct {
	user string
	db   querier
	tx   *sql.Tx
	next *session
}

func TestHolds(t *testing.T) {
	tx, pool := new(sql.Tx), new(sql.DB)
	ring := &session{db: pool}
	ring.next = ring
	type key struct{}
	for name, c := range map[string]struct {
		value any
		want  bool
	}{
		"nothing":                     {nil, false},
		"a transaction":               {tx, true},
		"a nil one":                   {(*sql.Tx)(nil), false},
		"a pool":                      {pool, false},
		"a connection":                {new(sql.Conn), false},
		"a field":                     {session{user: "anna", tx: tx}, true},
		"an interface":                {&session{db: tx}, true},
		"an interface with a pool":    {&session{db: pool}, false},
		"a struct in a struct":        {&session{next: &session{db: tx}}, true},
		"a ring":                      {ring, false},
		"a context that leads to one": {context.WithValue(t.Context(), key{}, tx), false}, // package context looks itself up
	} {
		if got := Holds(c.value); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWatchSeesATransactionThatBeginsAfterTheLookup(t *testing.T) {
	type key struct{}
	w := &Watch{Context: context.WithValue(t.Context(), key{}, new(session))}
	s := w.Value(key{}).(*session)
	if w.Found() != nil {
		t.Fatal("found a transaction before there was one")
	}
	s.tx = new(sql.Tx)
	if found := w.Found(); found == nil || found.Key != (key{}) {
		t.Errorf("found %v", found)
	}
}
