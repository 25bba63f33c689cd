// Package remote keeps records and namespace tokens in Redis. It takes bytes and gives bytes, and is a building block
// of package tiered. docs/reference/formats.md describes what it stores.
//
// Go alone parses and spells records. A lease, a fill and a Set each work out the next record from the one that they
// saw, and swap.lua stores it if that one is still there. Only a tombstone edits a record in Redis.
//
// Any command may run twice, or long after its caller has given up. The invariants hold all the same:
//
//   - No record comes back once it has been replaced, since each has a time or a nonce of its own. So a swap that is
//     late finds another record, and does nothing. The one exception would be "no record", to which eviction can
//     return; so a Set first gives such a key a placeholder.
//   - A nonce lasts until a write or a fill. A load stores its value only under the nonce that it began with.
//   - While a floor lasts it only rises, and no value below it is stored.
//   - A write that is late, or is repeated, leaves alone the work of a later one that does as much.
//   - A value counts only while all its tokens are those that were read before it was made.
//   - A record's generation lasts through leases and fills. Every write erases it, and it never comes back.
package remote
