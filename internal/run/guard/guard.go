// Package guard makes errors of panics in users' code: loaders, codecs, callbacks and go-redis hooks. That code often runs
// for many callers, on a goroutine in which none of them could recover. Each error has the stack, and names the code by
// the argument what.
package guard

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// GoRedis names any call of go-redis, since that runs the user's hooks.
const GoRedis = "go-redis or one of its hooks"

// ErrPanic is in each error that was made of a panic.
var ErrPanic = errors.New("panicked")

// Recover, deferred, makes a panic the function's error.
func Recover(what string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("nearcache: %s %w: %v\n\n%s", what, ErrPanic, cause, debug.Stack())
	}
}

// Ignore, deferred, ends a panic that there is nobody to tell of.
func Ignore() { _ = recover() }

// Try returns work's error, or its panic.
func Try(what string, work func() error) (err error) {
	defer Recover(what, &err)
	return work()
}

// Call is Try for work that has no error of its own.
func Call(what string, work func()) error {
	return Try(what, func() error { work(); return nil })
}

// Run calls work, and reports how it ended even if that was a panic or runtime.Goexit.
func Run(what string, work func() error, report func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = fmt.Errorf("nearcache: %s called runtime.Goexit\n\n%s", what, debug.Stack())
		}
		report(err)
	}()
	err = Try(what, work)
	returned = true
}

// Go is Run on a new goroutine, which its caller may leave behind.
func Go(what string, work func() error) <-chan error {
	done := make(chan error, 1)
	go Run(what, work, func(err error) { done <- err })
	return done
}
