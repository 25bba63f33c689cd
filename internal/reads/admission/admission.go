// Package admission is the rule by which a key earns a local copy. Package tiered follows it, and the harness's advice
// follows it in virtual time.
//
// By default a key's first read earns a copy on trial. A hit gives that copy its whole life, and a key that comes back gets that at
// once. While the tier is crowded, only keys that come back, and a sample of the others, get a copy.
//
// Every read that reaches Redis is counted, and local hits are sampled with a weight that keeps the count unbiased. So a key stays
// hot while its copy serves it. Counts choose only where a key is kept, and have no part in whether a copy may be served.
package admission

// Hot reports whether a key with this count of reads is read often.
func Hot(count float64, hotReads int) bool {
	const decayed = 0.9 // of one read, which a burst may lose before its last
	return count > float64(hotReads)-decayed
}

// SampleEvery is how many of a copy's hits go to one that is counted. Counting costs several hits' time, so a key gets
// about the same few samples in each Window however often it is read, and more only if HotKeys may report its rate.
// ranking says that the count does nothing else. Then the many keys that are seldom read need not have every hit counted.
func SampleEvery(count float64, top, ranking bool) float64 {
	const few, many, rarest, ofSeldomRead = 4, 64, 4096, 3
	switch {
	case top:
		return min(count/many, rarest)
	case ranking:
		return min(max(count/few, ofSeldomRead), rarest)
	}
	return min(count/few, rarest)
}
