package repair

import (
	_ "embed"
	"strconv"
	"strings"

	"github.com/nearcache/nearcache/internal/link"
)

const format = "nc1|"

var (
	//go:embed witness.lua
	witnessLua    string
	witnessScript = link.Script("witness", witnessLua).Last()
)

func (t trip) op(key string) link.Op {
	return link.Op{Verb: witnessScript, Key: key, Args: []string{strconv.FormatUint(t.number, 10) + t.void.String()}}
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
