package describe

import (
	"context"
	_ "embed"
	"encoding/json"
	"log/slog"
	"strconv"
	"strings"
	"sync"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/run/mono"
)

const (
	life     = 3 * every
	maxBytes = 1 << 20 // for a service's descriptions, of about 200 bytes each
)

var (
	//go:embed announce.lua
	announceLua    string
	announceScript = link.Script("describe", announceLua)
)

// Announcer keeps an instance's descriptions in Redis.
type Announcer struct {
	census *Census
	key    string
	room   int
	log    *logs.Logger
	chore  *chore

	mu    sync.Mutex // guards lines
	lines []byte     // only grows
}

// NewAnnouncer sends nothing until a cache is added. It tells census what the others describe.
func NewAnnouncer(census *Census, log *logs.Logger) *Announcer {
	a := &Announcer{census: census, key: Key(census.service, census.link.Sharded()), room: maxBytes, log: log}
	a.chore = newChore(a.announce)
	return a
}

// Add describes one more cache, in the background.
func (a *Announcer) Add(c Cache) {
	if c.Strict {
		a.census.addStrict(c)
	}
	object, _ := json.Marshal(c) // it holds nothing that can fail
	a.mu.Lock()
	a.lines = append(append(a.lines, object...), '\n')
	a.mu.Unlock()
	a.chore.ask()
}

// Renew is for when Redis may have lost the descriptions. It never blocks.
func (a *Announcer) Renew() { a.chore.ask() }

// Await waits until the caches added so far have been sent, or that has failed.
func (a *Announcer) Await(ctx context.Context) { a.chore.await(ctx) }

// Close leaves the descriptions to expire: other instances may share them.
func (a *Announcer) Close() { a.chore.stop() }

// announce does not log a fault of Redis, which the heartbeat reports.
func (a *Announcer) announce(ctx context.Context) error {
	a.mu.Lock()
	lines := string(a.lines)
	a.mu.Unlock()
	if lines == "" {
		return nil
	}
	args := []string{strconv.FormatInt(life.Milliseconds(), 10), strconv.Itoa(a.room), lines}
	l, asked := a.census.link, mono.Now()
	reply := do(ctx, l, l.Timeout(link.Beat), link.Op{Verb: announceScript, Key: a.key, Args: args})
	if reply.Err == nil {
		a.census.learn(linesOf(&reply), asked)
	}
	if strings.HasPrefix(reply.Text, "full") {
		a.log.Log(slog.LevelWarn, "the service's descriptions pass 1 MiB, so some caches work but are not described", slog.Attr{})
	}
	return reply.Err
}
