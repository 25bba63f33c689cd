// Package local holds an instance's own copies, and decides whether each may still be served. It is a building
// block of package tiered, and knows nothing of Redis.
//
// Two parts of it are independent. Tickets, drops and vouching (ticket.go, trust.go and dependents.go) keep the promise. The
// policy (policy.go and balance.go) only chooses which copies get the room: a mistake there costs a miss, and never serves an old value.
//
// These hold at all times:
//
//   - A copy is served only if it has not expired, nothing that covers it has been dropped since its ticket, and either
//     the bus vouches or the ticket is younger than MaxStaleness. A cache's Trust can ask for more than that, or less.
//   - What covers a copy includes the marks of its Bases.
//   - Every copy that can be served is in the index, where Drop finds it. A copy is killed before it leaves the index.
//   - A hit takes no lock, allocates nothing and never calls ristretto. Drop takes only the locks of the indexes, so neither
//     waits for eviction.
//
// These hold whenever Tier.mu is free:
//
//   - A copy that has been kept is in the table, in the index, and in one place: the window or the store. A copy that has
//     been released is in none of them, and never comes back.
//   - The window is within its share of the room, and ristretto holds the store to the rest. Ristretto works in the
//     background, so the tier can exceed its budget by a little: store.offer and settleEvictions each bound a part.
//
// Tier.mu is taken before a lock of the index, or store.mu. Ristretto's goroutine takes only store.mu.
package local
