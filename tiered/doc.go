// Package tiered is a two-tier cache with a bound on staleness. Each process keeps its hottest values in memory, Redis
// holds the rest, and a miss calls your loader.
//
// Most programs need five calls: [New], [NewCache], [Cache.Get], [Cache.Update] and [Client.Close].
//
//	client, err := tiered.New(rdb, tiered.Options{Service: "shop"}) // one for each process
//	defer client.Close()
//
//	products, err := tiered.NewCache(client, tiered.CacheOptions[int64, Product]{ // one for each kind of value
//		Name:    "product",
//		Load:    loadProduct,
//		Version: func(p Product) int64 { return p.Version },
//	})
//
//	p, err := products.Get(ctx, 42) // from memory, Redis or loadProduct
//
//	err = products.Update(ctx, 42, func(ctx context.Context) (version int64, err error) {
//		return savePrice(ctx, 42, 5900) // commits, and returns the row's new version, or zero
//	})
//
// # The promise
//
// An instance is one [Client], normally one for each process. From a commit inside Update, no instance serves the old value
// for longer than [Options.MaxStaleness], even if that instance is cut off, was stalled or lost the message, or the writer
// dies. Usually it takes one network hop, and the writer's own instance never serves it once Update has returned. For a
// write that follows its commit, such as [Cache.Invalidate], the bound runs from when it returns nil. Under
// [CacheOptions.Strict] or [AdmitNone], no instance serves the old value once Redis has confirmed the write and its call has
// returned. The bound needs Redis to have heard of the write, and docs/promise.md states its other limits.
//
// When Redis fails, reads go to the loader. Those beyond [CacheOptions.MaxLoads] can fail with [ErrOverloaded].
//
// What a loader reads through any cache of the same client is a dependency: a write to it drops the loader's value too.
// [CacheOptions.DependsOn] names further ones.
//
// # Terms
//
// The origin is what a loader reads. A local copy is a value in an instance's memory. A tenant is a customer whose keys
// are kept apart from all others'. A key's spelling is the text that stands for it in Redis.
//
// After Invalidate(ctx, 42, 7), version 7 is that key's floor: the lowest version that the cache accepts. The fence is
// the rule that refuses anything below the floor, so that a lagging database replica cannot bring version 6 back. It
// lasts for [CacheOptions.FenceTTL].
//
// A lease is the right to store a loaded value in Redis. A read takes one before it loads, and a write revokes it. So a
// slow load cannot store what it read before that write, and other instances wait for one load in place of making their own.
// An instance with a strict cache also holds a lease of its own: the right to serve that cache's local copies.
//
// To announce a write is to invalidate before the commit, and leave an intent in Redis. Under an intent, whatever is loaded is
// short-lived: it expires within MaxStaleness.
//
// The bus is the pub/sub channel that tells every instance of each write. The bus vouches while an instance has proof
// that it has heard every write up to less than MaxStaleness ago. When it does not, local copies live only MaxStaleness.
//
// Three things call your code in the background. A refresh loads a value again before it is needed. An audit loads a sample
// of hits again, to find forgotten invalidations. A scan calls [CacheOptions.ListKeys], to learn which keys exist.
//
// # Options
//
// A zero option means its default. A negative one is an error unless stated.
//
// # Contexts and keys
//
// A load may be shared by other callers, and may outlive its own. So the values that [Options.Tenant] looked up stay as
// they were for the loader, and other lookups pass on to the caller's context. If that context has moved on to another
// tenant, the load is thrown away and made again. If Tenant reaches a framework's pooled context through a lookup, no
// load that outlives its call is kept, and nothing is refreshed or audited, unless [Options.LoadContext] copies it.
//
// A key may point into a buffer that you reuse after the call. A loader gets a copy of the key and of what it points to,
// so it must not tell keys apart by their addresses. A key that holds a lock, an atomic, a channel or over 4,096 objects
// is not copied. It is spelled again after its load, and the load is thrown away if the spelling has changed.
//
// # Panics
//
// A panic in a loader, or in Version, TTLFor or IsNotFound during a load, becomes the error of the reads that share the
// load. One in a codec leaves the value uncached, or is a miss. One in Cost, in a hook, or during a refresh, an audit or
// a scan is logged. Any other callback runs on your goroutine, and its panic is yours.
//
// Loaders that read each other's keys in a circle get an error that names it. Across instances that takes MaxWait.
package tiered
