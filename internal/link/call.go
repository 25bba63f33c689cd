package link

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// Redis serves nobody else during a script, so each run is kept short.
	maxScriptOps   = 128
	maxScriptBytes = 1 << 20
)

var (
	//go:embed force.lua
	forceLua string
	//go:embed clock.lua
	clockLua string
)

// Verb is what an Op does: a plain command, or a script.
type Verb struct {
	command     string
	source, sha string
	timed       bool
	last, after bool
	joined      bool
}

// Command is a plain command that takes a key and returns a string or nil.
func Command(name string) *Verb { return &Verb{command: name} }

// Script makes a Verb of Lua that serves many ops in one run: their keys are KEYS, and their arguments follow one
// another in ARGV. It may use what force.lua and clock.lua define, and returns a string for each op, then micros.
func Script(name, source string) *Verb {
	v := UntimedScript(name, clockLua+source)
	v.timed = true
	return v
}

// UntimedScript is Script without clock.lua and micros. A lone op's string need not be in a table.
func UntimedScript(name, source string) *Verb {
	source = "-- nearcache:" + name + "\n" + forceLua + source
	sum := sha1.Sum([]byte(source))
	return &Verb{source: source, sha: hex.EncodeToString(sum[:])}
}

// Last makes v run after all else in its round trip, and again whenever any of that has to be sent again.
func (v *Verb) Last() *Verb {
	v.last = true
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

// call is one command on the wire, serving one or more ops.
type call struct {
	verb  *Verb
	keys  []string
	args  []string
	bytes int
	once  bool
	tails []string // the last arguments of joined ops

	texts      []string
	err        error
	redirected bool
}

func (v *Verb) isJoined() bool { return v != nil && v.joined }

func (v *Verb) isTimed() bool { return v != nil && v.timed }

func (c *call) joins(op *Op) bool {
	return c.verb.isJoined() && c.keys[0] == op.Key && c.bytes < maxScriptBytes
}

func (c *call) takes(op *Op, sp spans) bool {
	switch {
	case c.verb.isJoined(), !sp.allows(c.verb) && c.keys[0] != op.Key:
		return false
	case c.verb == nil:
		return len(c.keys) < fullBatchOps
	default:
		return c.isScript() && len(c.keys) < maxScriptOps && c.bytes < maxScriptBytes
	}
}

func (c *call) isScript() bool { return c.verb != nil && c.verb.source != "" }

func (c *call) failedWith(prefix string) bool {
	return c.err != nil && redis.HasErrorPrefix(c.err, prefix)
}

func (v *Verb) isLast() bool { return v != nil && v.last }

func (c *call) rank() int {
	if c.verb.isLast() {
		return 1
	}
	return 0
}

// brief is the call's command, with a script named by its hash. It takes go-redis's untyped form.
func (c *call) brief() []any {
	words := make([]any, 0, 3+len(c.keys)+len(c.args))
	switch {
	case c.verb == nil:
		words = append(words, "mget") // unlike GET, it takes a key of another type for a missing one
	case c.isScript():
		words = append(words, "evalsha", c.verb.sha, len(c.keys))
	default:
		words = append(words, c.verb.command)
	}
	for _, key := range c.keys {
		words = append(words, key)
	}
	for _, arg := range c.args {
		words = append(words, arg)
	}
	return words
}

// inFull is the call's command for a server that may not know the script, or for the Cluster client, which would
// take MGET apart.
func (c *call) inFull() []any {
	words := c.brief()
	switch {
	case c.verb == nil:
		words[0] = "get"
	case c.isScript():
		words[0], words[1] = "eval", c.verb.source
	}
	return words
}

// take records the Cluster client's answer, which may be one string or many.
func (c *call) take(cmd *redis.Cmd) {
	text, isText := cmd.Val().(string)
	switch err := cmd.Err(); {
	case errors.Is(err, redis.Nil):
		c.settle([]string{""}, nil)
	case isText:
		c.settle([]string{text}, err)
	default:
		c.settle(cmd.StringSlice())
	}
}

func (c *call) settle(texts []string, err error) {
	want := len(c.keys)
	if c.verb.isTimed() {
		want++
	} else if !c.isScript() && err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") {
		texts, err = []string{""}, nil
	}
	if err == nil && len(texts) != want {
		err = fmt.Errorf("got %d answers from Redis for %d", len(texts), want)
	}
	c.texts, c.err = texts, err
}

// time is Redis's clock as the call's script read it.
func (c *call) time() (time.Time, bool) {
	if !c.verb.isTimed() || c.err != nil || c.redirected {
		return time.Time{}, false
	}
	micros, err := strconv.ParseInt(c.texts[len(c.keys)], 10, 64)
	return time.UnixMicro(micros), err == nil
}
