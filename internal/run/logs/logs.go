// Package logs keeps a fault that repeats from flooding the user's log.
//
// Invariant: it remembers one time for each message and subject, so subjects must come from a small set. A handler that
// panics does not reach the caller.
package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/mono"
)

const every = 10 * time.Second

// Logger is safe for concurrent use.
type Logger struct {
	out *slog.Logger

	mu   sync.Mutex // guards next
	next map[[2]string]mono.Time
}

// New returns a Logger that writes to out.
func New(out *slog.Logger) *Logger { return &Logger{out: out, next: map[[2]string]mono.Time{}} }

// Log writes each message about each subject at most once in ten seconds. The subject, such as a cache or a shard,
// must come from a small set: never a key.
func (l *Logger) Log(level slog.Level, message string, subject slog.Attr, attrs ...slog.Attr) {
	id, now := [2]string{message, subject.Value.String()}, mono.Now()
	l.mu.Lock()
	due := now >= l.next[id]
	if due {
		l.next[id] = now.Add(every)
	}
	l.mu.Unlock()
	if due {
		l.Always(level, message, append(attrs, subject)...)
	}
}

// Warn is Log for a fault.
func (l *Logger) Warn(message string, subject slog.Attr, cause error) {
	l.Log(slog.LevelWarn, message, subject, slog.Any("error", cause))
}

// Always writes a message that is rare by itself.
func (l *Logger) Always(level slog.Level, message string, attrs ...slog.Attr) {
	defer guard.Ignore() // a handler that panics leaves nowhere to say so
	l.out.LogAttrs(context.Background(), level, "nearcache: "+message, attrs...)
}
