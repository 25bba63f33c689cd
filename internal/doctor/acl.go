package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

var clusterRights = []string{"+cluster|slots", "+cluster|shards", "+asking", "+command"}

// verdict is what a reply says of its command.
type verdict int

const (
	allowed verdict = iota
	silent          // no reply, or the login failed
	forbidden
	keyForbidden
	channelForbidden
	missing // the server has no such command, or will not run it for anyone
	failed  // because of the server's state
)

func judge(err error) verdict {
	if err == nil || errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "NOSCRIPT") {
		return allowed
	}
	answer, answered := errors.AsType[redis.Error](err)
	if !answered || redis.IsAuthError(err) || redis.IsMaxClientsError(err) {
		return silent
	}
	code, text, _ := strings.Cut(answer.Error(), " ")
	switch {
	case code == "NOPERM" && strings.Contains(text, "to run"):
		return forbidden
	case code == "NOPERM" && strings.Contains(text, "channel"):
		return channelForbidden
	case code == "NOPERM" && strings.Contains(text, "key"):
		return keyForbidden
	case code == "NOPERM":
		return forbidden
	case code == "ERR" || code != strings.ToUpper(code): // proxies send no code
		return missing
	}
	return failed
}

// userOf does not ask the server, since the least ACL has no ACL WHOAMI.
func userOf(ctx context.Context, o *redis.Options) string {
	user := o.Username
	switch {
	case o.StreamingCredentialsProvider != nil:
		user = "<user>"
	case o.CredentialsProviderContext != nil:
		var err error
		if user, _, err = o.CredentialsProviderContext(ctx); err != nil {
			user = "<user>"
		}
	case o.CredentialsProvider != nil:
		user, _ = o.CredentialsProvider()
	}
	return cmp.Or(user, "default")
}

func grant(user string, rights ...string) string {
	words := []string{"ACL", "SETUSER", quote(user)}
	for _, right := range rights {
		words = append(words, quote(right))
	}
	return strings.Join(words, " ")
}

// literal makes an ACL pattern that matches name. A pattern cannot hold white space.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`,
	" ", "?", "\t", "?", "\n", "?", "\r", "?", "\v", "?", "\f", "?", "\x00", "?").Replace

// quote writes a word as redis-cli's prompt reads it.
func quote(word string) string {
	var out strings.Builder
	for _, b := range []byte(word) {
		switch {
		case b == '"' || b == '\\':
			out.Write([]byte{'\\', b})
		case b < ' ' || b > '~':
			fmt.Fprintf(&out, `\x%02x`, b)
		default:
			out.WriteByte(b)
		}
	}
	if out.Len() == len(word) && !strings.ContainsAny(word, " '") {
		return word
	}
	return `"` + out.String() + `"`
}
