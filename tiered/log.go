package tiered

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/mono"
)

const logEvery = 10 * time.Second

// logger writes each message about each subject at most once per logEvery.
type logger struct {
	out *slog.Logger

	mu   sync.Mutex // guards next
	next map[[2]string]mono.Raw
}

// log takes its subject, such as a cache or a shard, from a small set: never a key.
func (l *logger) log(level slog.Level, message string, subject slog.Attr, attrs ...slog.Attr) {
	id, now := [2]string{message, subject.Value.String()}, mono.Now().Raw()
	l.mu.Lock()
	due := now >= l.next[id]
	if due {
		l.next[id] = now + logEvery
	}
	l.mu.Unlock()
	if due {
		l.out.LogAttrs(context.Background(), level, "nearcache: "+message, append(attrs, subject)...)
	}
}

func (l *logger) warn(message string, subject slog.Attr, cause error) {
	l.log(slog.LevelWarn, message, subject, slog.Any("error", cause))
}

func (ks *keyspace[K]) subject() slog.Attr { return slog.String("cache", ks.name) }
