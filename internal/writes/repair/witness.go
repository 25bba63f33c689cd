package repair

import (
	_ "embed"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/link"
)

const format = "nc1|"

var (
	//go:embed witness.lua
	witnessLua    string
	witnessScript = link.UntimedScript("witness", witnessLua).Last()
)

func (t trip) op(key string) link.Op {
	return link.Op{Verb: witnessScript, Key: key, Args: []string{strconv.FormatUint(t.number, 10) + t.void.String()}}
}

// witnessParser remembers its last text, which all the ops of a batch get. The spans that it returns are shared.
type witnessParser struct{ last atomic.Pointer[parsedWitness] }

type parsedWitness struct {
	text string
	witness
}

func (p *witnessParser) parse(text string) (witness, bool) {
	if last := p.last.Load(); last != nil && last.text == text {
		return last.witness, true
	}
	w, ok := parseWitness(text)
	if ok {
		p.last.Store(&parsedWitness{text, w})
	}
	return w, ok
}

func parseWitness(text string) (w witness, ok bool) {
	text, w.twice = strings.CutPrefix(text, "+")
	text, ours := strings.CutPrefix(text, format)
	born, numbers, _ := strings.Cut(text, "|")
	var err error
	w.born, err = strconv.ParseUint(born, 10, 63)
	w.numbers, ok = parseSpans(numbers)
	return w, ok && ours && err == nil && len(w.numbers) > 0
}
