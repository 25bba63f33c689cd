package remote

import (
	"strings"

	"github.com/nearcache/nearcache/internal/link"
)

// Both steps of a Set must take effect at most once, and a pooled connection that has died must not fail them.
func init() {
	// With a nonce of its own, a second placeholder cannot be brought back by the first one's late arrival.
	setCommand.Repeats(link.Repeat{Renew: func(args []string) []string {
		return append([]string{placeholder("", 0).Args[0]}, args[1:]...)
	}})
	// A second swap that succeeds shows that the first had not run, and leaves it no record to match. One that finds another
	// record may have found the first one's.
	setScript.Repeats(link.Repeat{Doubts: func(text string) bool { return strings.HasPrefix(text, "-") }})
}
