// Package guard runs users' code on goroutines that are not theirs.
package guard

import (
	"fmt"
	"runtime/debug"
)

// Run calls work, and reports how it ended even if that was a panic or runtime.Goexit. what names it in the error.
func Run(what string, work func() error, report func(error)) {
	var err error
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			err = panicked(what, cause)
		} else if !returned {
			err = fmt.Errorf("tiered: %s called runtime.Goexit\n\n%s", what, debug.Stack())
		}
		report(err)
	}()
	err = work()
	returned = true
}

// Recover, deferred, makes a panic the function's error.
func Recover(what string, err *error) {
	if cause := recover(); cause != nil {
		*err = panicked(what, cause)
	}
}

// Call returns a panic in work as an error.
func Call(what string, work func()) (err error) {
	defer Recover(what, &err)
	work()
	return nil
}

func panicked(what string, cause any) error {
	return fmt.Errorf("tiered: %s panicked: %v\n\n%s", what, cause, debug.Stack())
}
