// Package linear checks, with porcupine, that Update and Get on a strict cache are linearizable.
//
// Each instance is a process of its own: the test binary, started again. The parent holds the origin, makes every call,
// and times it from before it is sent until its answer is back, so the history needs only one clock.
package linear
