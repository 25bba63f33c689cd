package tieredtest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/nearcache/nearcache/internal/value"
)

// losses holds what the instances have logged of values that did not come back whole from their codecs.
type losses struct {
	mu     sync.Mutex // guards causes
	causes []string
}

func (l *losses) add(attr slog.Attr) (more bool) {
	err, _ := attr.Value.Any().(error)
	if _, lost := errors.AsType[*value.Loss](err); !lost {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.causes, err.Error()) {
		l.causes = append(l.causes, err.Error())
	}
	return false
}

func (l *losses) check(tb testing.TB) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cause := range l.causes {
		tb.Errorf("tieredtest: a loaded value stayed out of Redis: %s", cause)
	}
}

// lossWatcher reads the errors on their way to the test's logger, even one that discards them.
type lossWatcher struct {
	slog.Handler
	losses *losses
}

func (w lossWatcher) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelError || w.Handler.Enabled(ctx, level)
}

func (w lossWatcher) Handle(ctx context.Context, r slog.Record) error {
	r.Attrs(w.losses.add)
	if !w.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return w.Handler.Handle(ctx, r)
}

func (w lossWatcher) WithAttrs(attrs []slog.Attr) slog.Handler {
	return lossWatcher{w.Handler.WithAttrs(attrs), w.losses}
}

func (w lossWatcher) WithGroup(name string) slog.Handler {
	return lossWatcher{w.Handler.WithGroup(name), w.losses}
}
