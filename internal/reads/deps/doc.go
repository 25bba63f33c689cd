// Package deps makes a value follow what it was built from. Writers know nothing of it, and no list of dependents is kept,
// since Redis could evict one. Instead a value lists its dependencies, each with the state that it had: a record's generation,
// or a token's id. Any write ends that state for good.
//
//	Tracker        notes what a loader reads through any cache, with the states that stood with those values
//	Checker.Prove  follows the load: it adds what DependsOn names, checks all, and keeps them alive
//	Checker.Check  follows a Redis hit: a value is served only if every state is still the one that it lists
//
// A local copy needs no check, since the local tier finds it by the marks of its dependencies.
//
// Invariants:
//   - A state that a value lists was made before the value's loader looked at what it stands for. Where that cannot be
//     shown, the value is short-lived.
//   - A value lists the dependencies of what its loader read too, so one round trip checks any depth.
//   - A value that is kept anywhere lists every key that its loader read through this client, however many they are.
//   - A state that is missing or cannot be read is never taken for the listed one.
//   - A read gets a load that began before it did only if the load's dependencies were checked after the read began.
//
// model_test.go explores these rules, and shows that each weaker one fails.
package deps
