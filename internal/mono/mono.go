// Package mono reads the monotonic clock, the only clock that an instance trusts.
package mono

import "time"

// Time is an instant, as the time since the process began. Zero stands for "never".
type Time = time.Duration

var origin = time.Now().Add(-time.Nanosecond)

// Now costs half of time.Now, which also reads the wall clock.
func Now() Time { return time.Since(origin) }
