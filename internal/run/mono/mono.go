// Package mono reads the monotonic clock, the only clock that an instance trusts.
//
// Invariant: time never goes back, and is never zero. It does not follow the wall clock, and may stand still while the
// machine is suspended.
package mono

import "time"

// Time is a moment, in nanoseconds since the process began. Zero stands for "never".
type Time int64

var origin = time.Now().Add(-time.Nanosecond)

// Now costs half of time.Now, which also reads the wall clock.
func Now() Time { return Time(time.Since(origin)) }

// Since is the time that has passed since t.
func Since(t Time) time.Duration { return Now().Sub(t) }

// Until is the time that is left until t.
func Until(t Time) time.Duration { return t.Sub(Now()) }

// Add returns the moment d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Within reports whether t has happened, less than d before now.
func (t Time) Within(d time.Duration, now Time) bool { return t != 0 && now < t.Add(d) }

// Earlier is min for times of which zero means never.
func Earlier(a, b Time) Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
