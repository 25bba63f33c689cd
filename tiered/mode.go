package tiered

import (
	"fmt"
	"sync/atomic"
)

// Mode says which tiers this instance reads.
type Mode int

const (
	ModeNormal  Mode = iota
	ModeNoLocal      // Redis and the origin
	ModeBypass       // the origin only
)

func (m Mode) String() string { return enumName(int(m), "normal", "no-local", "bypass") }

func enumName(n int, names ...string) string {
	if n < 0 || n >= len(names) {
		return fmt.Sprintf("unknown(%d)", n)
	}
	return names[n]
}

// modeSwitch is an instance's Mode. A closed one bypasses both tiers.
type modeSwitch struct {
	set    atomic.Int32
	closed atomic.Bool
}

func (m *modeSwitch) current() Mode {
	if m.closed.Load() {
		return ModeBypass
	}
	return Mode(m.set.Load())
}
