package link

import (
	_ "embed"

	"github.com/nearcache/nearcache/internal/run/lua"
)

var (
	//go:embed force.lua
	forceLua string
	//go:embed clock.lua
	clockLua string
)

// Verb is what an Op does: a plain command, or a script. The methods that return it are for its declaration only.
type Verb struct {
	command string     // empty for a script
	script  lua.Script // zero for a command
	timed   bool       // the script's last answer is Redis's time
	rank    int        // a round trip runs its calls in order of rank
	after   bool
	joined  bool
	repeat  *Repeat
}

// mget stands for the nil Verb of a plain read. Unlike GET, it takes a key of another type for a missing one.
var mget = Command("mget")

// Command is a plain command that takes a key, and returns one string or nil.
func Command(name string) *Verb { return &Verb{command: name} }

// Script makes a Verb of Lua that serves many ops in one run: their keys are KEYS, and their arguments follow one
// another in ARGV. It may use what force.lua and clock.lua define, and returns a string for each op, then micros.
func Script(name, source string) *Verb {
	v := UntimedScript(name, clockLua+source)
	v.timed = true
	return v
}

// UntimedScript is Script without clock.lua and micros. A lone op's string need not be in a table.
func UntimedScript(name, source string) *Verb { return &Verb{script: lua.New(name, forceLua+source)} }

// First makes v run before all else in its round trip.
func (v *Verb) First() *Verb {
	v.rank = -1
	return v
}

// Last makes v run after all else in its round trip, and again whenever any of that has to be sent again.
func (v *Verb) Last() *Verb {
	v.rank = 1
	return v
}

// After is Last for a verb that must not even overlap the others. Behind one address, the commands of a round trip may
// run on several servers at once, so there v gets a round trip of its own.
func (v *Verb) After() *Verb {
	v.after = true
	return v.Last()
}

// Joined makes the ops of v on one key into one, whose reply they share. It has the first's arguments, and as its last
// argument all of theirs, end to end.
func (v *Verb) Joined() *Verb {
	v.joined = true
	return v
}

func (v *Verb) isScript() bool { return v.command == "" }

func (v *Verb) isLast() bool { return v.rank > 0 }

func (op *Op) verb() *Verb {
	if op.Verb == nil {
		return mget
	}
	return op.Verb
}
