// Package hidden lets a released package offer more to the rest of this module than to users, for whom every exported
// name is permanent.
package hidden

// Door leads to a T, which has methods and no state. Embedded under an unexported alias, it adds no exported name.
type Door[T any] struct{}

func (Door[T]) behind() (t T) { return t }

// Open returns what is behind the Door that a type embeds.
func Open[T any](embedder interface{ behind() T }) T { return embedder.behind() }
