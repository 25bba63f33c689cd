// Package dbtx notices a loader that takes a database transaction from its context. Such a loader may read rows that
// are never committed.
//
// It imports no database library, and knows a transaction by its shape: a Commit and a Rollback that return an error.
// That fits database/sql, pgx and what wraps them. A *gorm.DB has those methods too, but they return a *gorm.DB; it
// counts only while it holds a real transaction, as any struct does.
//
// Invariant: it calls none of a value's methods, and reads no field whose type could not lead to a transaction. A
// context's values belong to other goroutines too.
package dbtx

import (
	"context"
	"reflect"
	"sync"
)

// reach is how many pointers and fields may lie between a context's value and a transaction. GORM's takes four.
const reach = 10

type (
	sqlTx interface {
		Commit() error
		Rollback() error
	}
	pgxTx interface {
		Commit(context.Context) error
		Rollback(context.Context) error
	}
)

func isTx(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[sqlTx]()) || t.Implements(reflect.TypeFor[pgxTx]())
}

// Holds reports whether value is a transaction, or has one in its fields.
func Holds(value any) bool { return value != nil && holds(reflect.ValueOf(value), reach) }

func holds(v reflect.Value, steps int) bool {
	if !mayHold(v.Type(), steps) {
		return false
	}
	switch v.Kind() {
	case reflect.Interface:
		return !v.IsNil() && holds(v.Elem(), steps)
	case reflect.Pointer:
		return !v.IsNil() && (isTx(v.Type()) || holds(v.Elem(), steps-1))
	case reflect.Struct:
		for i := range v.NumField() {
			if holds(v.Field(i), steps-1) {
				return true
			}
		}
	}
	return isTx(v.Type())
}

type typeWithin struct {
	reflect.Type
	steps int
}

// verdicts has a bool for each typeWithin. It lasts as long as the process, so it must not use a sync.Cond as xsync's maps do:
// one that is touched in two tests' synctest bubbles is a fatal error.
var verdicts sync.Map

// mayHold reports whether a value of some type can be a transaction, or lead to one within so many steps.
func mayHold(t reflect.Type, steps int) bool {
	if steps < 0 {
		return false
	}
	if may, known := verdicts.Load(typeWithin{t, steps}); known {
		return may.(bool)
	}
	may := isTx(t) || mayLeadOn(t, steps)
	verdicts.Store(typeWithin{t, steps}, may)
	return may
}

func mayLeadOn(t reflect.Type, steps int) bool {
	switch t.Kind() {
	case reflect.Interface:
		return runsQueries(t)
	case reflect.Pointer:
		return mayHold(t.Elem(), steps-1)
	case reflect.Struct:
		for field := range t.Fields() {
			if mayHold(field.Type, steps-1) {
				return true
			}
		}
	}
	return false
}

// runsQueries reports whether an interface is one that stands for either a pool or a transaction, as sqlc's DBTX and
// GORM's ConnPool do. The names are constants, or the linker would have to keep every method of the program.
func runsQueries(t reflect.Type) bool {
	return found(t.MethodByName("Exec")) || found(t.MethodByName("ExecContext")) ||
		found(t.MethodByName("Query")) || found(t.MethodByName("QueryContext")) ||
		found(t.MethodByName("QueryRow")) || found(t.MethodByName("QueryRowContext"))
}

func found(_ reflect.Method, ok bool) bool { return ok }
