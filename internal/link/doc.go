// Package link carries commands to Redis's primaries and replicas. It finds each key's shard, merges concurrent
// commands into one round trip, enforces its own timeouts, and knows each shard's health and clock.
//
// # The way of a command
//
//	Link.Do      finds the server of each Op                                   do.go, cluster.go
//	  alone      a lone caller sends for itself                                alone.go
//	  lane       any other joins a batch, which a goroutine leads              lane.go, batch.go, lead.go
//	exchange     packs the ops into commands, and repeats what may be repeated server.go, plan.go, call.go
//	roundTrip    runs one pipeline of go-redis, and parses its replies         trip.go, clients.go, resp.go
//
// Beside that, the watch ends the wait for a silent server, and the breaker keeps reads away from a failing one.
//
// # Invariants
//
// The promise rests on these:
//
//  1. A reply comes from a command that was sent after its call began. A batch takes no caller once it is sealed.
//  2. Only a primary answers an op that names no Replica. A Cluster's replica refuses by itself. Any other server has to
//     take a write in the same round trip, or all its replies are discarded (primary.go).
//  3. Nothing reaches a plain client's server until that has shown that a script's writes land where reads look
//     (survey.go).
//  4. An op marked Once is sent again only if Redis has said that it did not run, or as its Verb allows (stale.go). Any
//     other may run twice, or late.
//  5. In a round trip, First verbs run before all else and Last verbs after it. The ops of one call for a Replica are
//     answered by one round trip, and so on one connection.
//  6. A Clock errs so that a deadline in Redis is no later here.
//
// These keep a fault from spreading:
//
//  7. A caller that gives up breaks no connection and counts against no server. Only silence and errors do, and time
//     that this process has spent waiting for a CPU is not silence.
//  8. Each class of traffic has its own lanes, and so have bulky calls. A lane has a bounded number of batches on the
//     wire, and sends nothing from its queue for a caller that has gone.
//  9. A panic in a go-redis hook is an error of its round trip.
//  10. No read of a primary asks for many records that may be large (unsized.go), and no pipeline is very long.
//
// No lock is held during I/O, and none while another is taken.
package link
