package link

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// Plans of all sizes follow one another, so each gets memory that another has used.
func TestAPlanReadsEachKeyOnce(t *testing.T) {
	random, script := rand.New(rand.NewPCG(1, 1)), Script("test", "")
	for range 500 {
		ops := make([]Op, random.IntN(1<<random.IntN(12)))
		readers := map[string]int{}
		for i := range ops {
			if ops[i].Key = strconv.Itoa(random.IntN(len(ops))); random.IntN(4) == 0 {
				ops[i].Verb, ops[i].Args = script, []string{strconv.Itoa(i)}
			} else {
				readers[ops[i].Key]++
			}
		}
		p := newPlan(ops, spans{reads: random.IntN(2) == 0, scripts: random.IntN(2) == 0})
		for i, op := range ops {
			at := p.places[i]
			switch {
			case at.call.verb != op.verb() || at.call.keys[at.at] != op.Key || op.Verb != nil && at.call.args[at.at] != op.Args[0]:
				t.Fatalf("op %d, %+v, is placed at %d of %+v", i, op, at.at, at.call)
			case (at.memo != nil) != (op.Verb == nil && readers[op.Key] > 1):
				t.Fatalf("a key with %d readers has memo %p", readers[op.Key], at.memo)
			}
		}
		read := 0
		for _, c := range p.calls {
			if c.err != nil || len(c.texts) > 0 || c.redirected {
				t.Fatalf("a new call has an answer: %+v", c)
			}
			if c.verb == mget {
				read += len(c.keys)
			}
			c.texts, c.err, c.redirected = append(c.texts, "old"), ErrTimeout, true
		}
		if p.release(); read != len(readers) {
			t.Fatalf("%d reads of %d keys", read, len(readers))
		}
	}
}
