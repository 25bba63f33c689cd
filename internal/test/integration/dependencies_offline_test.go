package integration_test

// What a loader reads is as fresh as its own caller was promised, also without Redis.

import "testing"

func TestAdmitNoneTakesNoLocalCopyAtAnyDepth(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, f *fleet) {
		a, b := f.pair()
		f.share(0, 10)
		f.share(1, 10)
		pages := b.derive("page", b.totals().Get, neverLocal)
		defer b.proxy.Refuse()()
		f.update(a, 0, 500)
		pages.want(0, 510)
	})
}
