package repair

import (
	"context"
	_ "embed"
	"strings"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

const (
	// relistEvery mends a list that Redis has evicted, and learns of others' caches.
	relistEvery = time.Minute
	// The list and the pulse must be in any snapshot whose values have not expired, so they outlive those by this much.
	spareLife = 30 * time.Minute
)

var (
	//go:embed caches.lua
	cachesLua    string
	cachesScript = link.Script("caches", cachesLua)
)

// caches knows the service's caches, so that it can clear them all. The ACL allows no SCAN, and no token
// is wider than a cache's, so each sender puts the names that it has on a list in Redis.
type caches struct {
	opts   *Options
	key    string
	prefix string // of a cache's token

	exchanging chan struct{} // holds a token during an exchange

	mu       sync.Mutex          // guards what follows
	own      map[string]bool     // tokens, and whether each is on the list
	cleared  map[string]bool     // every token known, and whether it has been cleared since the last clear began
	date     func(*remote.Write) // gives a bump the time of the last clear; nil until there has been one
	listedAt mono.Time
	life     time.Duration // of the longest-lived value
	losses   int           // voids an answer that was on its way
}

func newCaches(opts *Options) *caches {
	return &caches{
		opts: opts, key: opts.Keys.Own("caches"), prefix: opts.Keys.Own("cache:"),
		exchanging: make(chan struct{}, 1), own: map[string]bool{}, cleared: map[string]bool{},
	}
}

// add takes the token of a cache that this sender has, and how long its values may live.
func (c *caches) add(token string, life time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.life = max(c.life, life)
	if _, known := c.own[token]; !known {
		c.own[token] = false
		c.learn(token)
	}
}

func (c *caches) longestLife() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life + spareLife
}

// learn needs c.mu. A cache that comes to light after a clear is cleared then.
func (c *caches) learn(tokens ...string) {
	var bumps []remote.Write
	for _, token := range tokens {
		if c.date != nil && !c.cleared[token] {
			// Every sender that notices the loss does this, and only the first changes anything.
			bump := remote.Write{Key: token, Mark: keys.CacheMark(token), Bump: true}
			c.date(&bump)
			bumps = append(bumps, bump)
		}
		c.cleared[token] = c.date != nil
	}
	if len(bumps) > 0 {
		c.opts.Repeat(bumps)
	}
}

// clear voids every value whose cache's token is older than the time that date gives.
func (c *caches) clear(date func(*remote.Write)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.date, c.listedAt = date, 0
	c.losses++
	tokens := make([]string, 0, len(c.cleared))
	for token := range c.cleared {
		tokens, c.cleared[token] = append(tokens, token), false
	}
	c.learn(tokens...)
}

func (c *caches) hasCleared() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.date != nil
}

// doubt notes that Redis may have lost the list.
func (c *caches) doubt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listedAt = 0
	c.losses++
}

// exchange lists this sender's caches and learns the others, if that is due. A failure leaves it due.
func (c *caches) exchange(ctx context.Context, patience time.Duration) {
	select {
	case c.exchanging <- struct{}{}:
		defer func() { <-c.exchanging }()
	case <-ctx.Done():
		return
	}
	c.mu.Lock()
	var names strings.Builder
	losses, due := c.losses, !c.listedAt.Within(relistEvery, mono.Now())
	for token, listed := range c.own {
		names.WriteString(strings.TrimPrefix(token, c.prefix) + ":")
		due = due || !listed
	}
	c.mu.Unlock()
	if !due || !c.opts.Link.Up(c.key) {
		return
	}
	var reply [1]link.Reply
	op := link.Op{Verb: cachesScript, Key: c.key, Args: []string{names.String(), millis(c.longestLife())}}
	c.opts.Link.Do(ctx, link.Beat, patience, []link.Op{op}, reply[:])
	list, ok := strings.CutPrefix(reply[0].Text, format)
	if !ok {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if losses == c.losses {
		c.listedAt = mono.Now()
	}
	var tokens []string
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ':' }) {
		token := c.prefix + name
		if _, own := c.own[token]; own {
			c.own[token] = true
		}
		tokens = append(tokens, token)
	}
	c.learn(tokens...)
}
