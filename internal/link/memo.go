package link

import "sync"

// Memo lets the readers of one reply share what they make of it.
type Memo struct {
	once sync.Once
	made any // link cannot know its type
}

// Once returns what build gave the first reader of m's reply.
func Once[T any](m *Memo, build func() T) T {
	m.once.Do(func() { m.made = build() })
	if made, ok := m.made.(T); ok {
		return made
	}
	return build()
}
