package nearcache_test

import (
	"testing"

	"github.com/nearcache/nearcache/tiered"
)

func TestReadsClimbTheTiersAndWritesReachThemAll(t *testing.T) {
	onEach(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.origin.commit(1, 4900)
		a.want(1, 4900, tiered.SourceOrigin)
		a.want(1, 4900, tiered.SourceLocal)
		b.want(1, 4900, tiered.SourceRedis)
		b.want(1, 4900, tiered.SourceLocal)

		f.update(a, 1, 5900)
		a.want(1, 5900, tiered.SourceOrigin)
		f.settle()
		b.want(1, 5900, tiered.SourceRedis)
		equal(t, "loads", f.origin.loads(), 2)
	})
}
