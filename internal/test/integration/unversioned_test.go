package integration_test

import "testing"

// In a cache without Version, the versions that writes name say nothing of its values, so none of them outranks a write.
func TestMarkDeletedYieldsToNothingWithoutVersion(t *testing.T) {
	t.Parallel()
	t.Run("with a loader", func(t *testing.T) {
		onEach(t, 1, func(t *testing.T, f *fleet) {
			a := f.instances[0]
			f.origin.commit(1, 100)
			check(t, a.cache.Invalidate(a.ctx, 1, 5))
			a.want(1, 100)
			f.origin.remove(1)
			check(t, a.cache.MarkDeleted(a.ctx, 1, 0))
			a.wantNotFound(1)
		}, unversioned)
	})
	t.Run("with none", func(t *testing.T) {
		onEach(t, 1, func(t *testing.T, f *fleet) {
			a := f.instances[0]
			check(t, a.cache.Invalidate(a.ctx, 1, 5))
			check(t, a.cache.Set(a.ctx, 1, product{Price: 100}))
			check(t, a.cache.MarkDeleted(a.ctx, 1, 0))
			a.wantMiss(1)
		}, onlyCopy, unversioned)
	})
}
