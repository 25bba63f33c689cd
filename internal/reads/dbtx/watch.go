package dbtx

import (
	"context"
	"reflect"
	"sync"
)

// maxSuspects bounds the lookups that one Watch remembers.
const maxSuspects = 32

// Lookup is a value that a context gave, and its key.
type Lookup struct{ Key, Value any }

// Watch is a context that notices when a lookup gives a transaction.
type Watch struct {
	context.Context

	mu       sync.Mutex // guards what follows
	found    *Lookup
	suspects []Lookup // could hold a transaction, but did not yet: some begin theirs at the first query
}

// Value implements context.Context.
func (w *Watch) Value(key any) any {
	value := w.Context.Value(key)
	if value != nil && mayHold(reflect.TypeOf(value), reach) {
		w.note(Lookup{key, value})
	}
	return value
}

func (w *Watch) note(l Lookup) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.found != nil:
	case Holds(l.Value):
		w.found = &l
	case len(w.suspects) < maxSuspects:
		w.suspects = append(w.suspects, l)
	}
}

// Found returns the first lookup that gave a transaction, or nil.
func (w *Watch) Found() *Lookup {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.found != nil {
		return w.found
	}
	for _, l := range w.suspects {
		if Holds(l.Value) {
			return &l
		}
	}
	return nil
}
