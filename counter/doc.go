// Package counter keeps counts that change too often to write through, such as views and likes. [Counter.Add] returns
// at once, Redis gets each instance's sums four times a second, and the database gets batches.
//
// Each add that Redis has confirmed is counted exactly once, through lost replies, retries, a failing Save and the
// death of any instance, provided that Save records a batch's ID in the same transaction as its deltas. A key that
// Save can never store keeps only its first batch waiting, and its own later adds.
// README.md says what a crash, an eviction or a failover can lose or repeat.
package counter
