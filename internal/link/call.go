package link

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/lua"
)

const (
	// Redis serves nobody else during a script, so each run is kept short.
	maxScriptOps   = 128
	maxScriptBytes = 1 << 20
)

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
	lost       error // of the connection that an earlier copy was sent on, if the call is marked once
}

// joins reports whether op can share the call's one key and reply.
func (c *call) joins(op *Op) bool {
	return c.verb.joined && c.keys[0] == op.Key && c.bytes < maxScriptBytes
}

// takes reports whether the call has room for op as one more key.
func (c *call) takes(op *Op, sp spans) bool {
	switch {
	case c.verb.joined, !sp.allows(c.verb) && c.keys[0] != op.Key:
		return false
	case c.verb == mget:
		return len(c.keys) < fullBatchOps
	default:
		return c.verb.isScript() && len(c.keys) < maxScriptOps && c.bytes < maxScriptBytes
	}
}

func (c *call) failedWith(prefix string) bool {
	return c.err != nil && redis.HasErrorPrefix(c.err, prefix)
}

func (c *call) lacksScript() bool { return lua.Missing(c.err) }

// brief is the call's command, with a script named by its hash. It takes go-redis's untyped form.
func (c *call) brief() []any {
	words := make([]any, 0, 3+len(c.keys)+len(c.args))
	if c.verb.isScript() {
		words = append(words, "evalsha", c.verb.script.SHA, len(c.keys))
	} else if c.verb == mget {
		words = append(words, "mget") // as a constant, it takes no allocation
	} else {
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
	case c.verb == mget:
		words[0] = "get"
	case c.verb.isScript():
		words[0], words[1] = "eval", c.verb.script.Source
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

// settle records an answer, which must have a text for each key.
func (c *call) settle(texts []string, err error) {
	want := len(c.keys)
	if c.verb.timed {
		want++
	} else if !c.verb.isScript() && err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") {
		texts, err = []string{""}, nil
	}
	if err == nil && len(texts) != want {
		err = fmt.Errorf("got %d answers from Redis for %d", len(texts), want)
	}
	c.texts, c.err = texts, err
}

// time is Redis's clock as the call's script read it.
func (c *call) time() (time.Time, bool) {
	if !c.verb.timed || c.err != nil || c.redirected {
		return time.Time{}, false
	}
	micros, err := strconv.ParseInt(c.texts[len(c.keys)], 10, 64)
	return time.UnixMicro(micros), err == nil
}
