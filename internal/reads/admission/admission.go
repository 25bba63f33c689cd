// Package admission is the rule by which a key earns a local copy. Package tiered follows it, and the harness's advice
// follows it in virtual time.
package admission

// Hot reports whether a key with this count of reads earns a copy under AdmitHot.
func Hot(count float64, hotReads int) bool {
	const decayed = 0.9 // of one read, which a burst may lose before its last
	return count > float64(hotReads)-decayed
}

// SampleEvery is how many of a copy's hits go to one that is counted. Counting costs several hits' time, so a key gets
// about the same few samples in each LocalTTL however often it is read, and more only if HotKeys may report its rate.
func SampleEvery(count float64, top bool) float64 {
	const few, many, rarest = 4, 64, 4096
	if top {
		return min(count/many, rarest)
	}
	return min(count/few, rarest)
}
