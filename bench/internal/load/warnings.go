package load

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
)

// warnings keeps the first thing that a run logs, which is usually the cause of the rest.
type warnings struct{ line atomic.Pointer[string] }

func (w *warnings) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

func (w *warnings) Write(line []byte) (int, error) {
	w.line.CompareAndSwap(nil, new(strings.TrimSpace(string(line))))
	return len(line), nil
}

func (w *warnings) first() error {
	if line := w.line.Load(); line != nil {
		return errors.New(*line)
	}
	return nil
}
