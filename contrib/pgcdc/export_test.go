package pgcdc

import "time"

// WatchEvery sets how often f looks at the catalogs. Call it before Run.
func WatchEvery(f *Follower, d time.Duration) { f.watchEvery = d }
