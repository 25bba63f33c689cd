package pgcdc

import "time"

// WatchEvery sets how often f looks at the catalogs. Call it before Run.
func WatchEvery(f *Follower, d time.Duration) { f.watchEvery = d }

// HoldBack sets how long the slot stays behind the receipts, and has f write them often. Call it before Run.
func HoldBack(f *Follower, d time.Duration) { f.holdBack, f.receiptEvery = d, 25*time.Millisecond }
