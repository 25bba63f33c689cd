// Package tiered is a two-tier cache with a bound on staleness. Hot keys live in each process, all keys live in
// Redis behind a version fence, and every write drops every instance's copy.
//
// Make one [Client] per service instance and one [Cache] per kind of value. Read with [Cache.Get]; after a commit,
// call [Cache.Invalidate] or [Cache.Delete].
//
// # The promise
//
// Once a write has returned nil, a read that starts later never gets the old value from the cache on the same
// instance, nor on any instance under [AdmitNone]. On another instance it may for about one network hop, and never
// after [Options.MaxStaleness], even if that instance is cut off, was stalled, or lost the message. A Redis fault
// makes a read slower, and is never its error. docs/promise.md states the limits.
//
// A zero option means its default; a negative one is an error unless stated.
package tiered
