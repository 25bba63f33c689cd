package pubsub

import (
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Receipt is Redis's answer to a publish.
type Receipt struct {
	position
	denied       string
	clock        link.Clock    // unlike the link's own, it errs so that a lease ends no earlier here
	releaseIn    time.Duration // if the marks have opened a batch
	strictCaches string
	registry     string
}

// Strict reports whether the message asked for acknowledgements, which Bus.Await can wait for.
func (r *Receipt) Strict() bool { return r.registry != "" }

func parseReceipt(text string, received mono.Time) (r Receipt, ok bool) {
	var fields [5]string
	for i := range fields {
		if fields[i], text, ok = strings.Cut(text, "\n"); !ok {
			return Receipt{}, false
		}
	}
	r.position, ok = parsePosition(fields[1])
	at, err := strconv.ParseUint(fields[2], 10, 53)
	r.clock = link.Clock(time.Duration(at)*time.Microsecond - time.Duration(received))
	if fields[3] != "" {
		wait, _ := strconv.ParseUint(fields[3], 10, 32)
		r.releaseIn = time.Duration(wait) * time.Microsecond
	}
	r.denied, r.strictCaches, r.registry = fields[0], fields[4], text
	return r, ok && err == nil
}
