package counter

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"
)

// This is the saver's side of aside.lua, which has the rule.

const (
	keysInALine = 100
	// After a retry has failed, the saver makes none for this many times as long as it took. So a batch whose Save hangs
	// leaves most of the time to the others.
	retryPause = 4
)

// classes is how often the saver must go round the hash for every key to have had its turn.
func (s *saver[K]) classes() int {
	if s.anyAside {
		return 3
	}
	return 1
}

// setAside tells Redis that a batch has failed. It returns nil if later batches need no longer wait for that one.
func (s *saver[K]) setAside(ctx context.Context, failed turn, cause error) error {
	// That is the third offer, if one instance makes them all.
	patience := 2 * min(s.every, s.pace.lease)
	t, err := s.turn(ctx, request{want: fail, failed: failed.id, patience: patience, bound: s.bound}, true)
	if err != nil || t.outcome != aside {
		return errors.Join(cause, err)
	}
	for keys := range slices.Chunk(failed.keys(), keysInALine) {
		s.member.report.alarm("a counter's batch is set aside, and its deltas for these keys wait in Redis until Save takes it",
			slog.Any("keys", keys), slog.Any("error", cause))
	}
	return nil
}

// retryAside offers the batches that are set aside, in turn, until one fails. Its error is one of Redis.
//
// It comes before any new batch, since a Save may delete old IDs, and one of these may have committed unheard.
func (s *saver[K]) retryAside(ctx context.Context) error {
	for s.anyAside && !time.Now().Before(s.retryAt) {
		t, err := s.turn(ctx, request{want: retry}, true)
		if err != nil || t.id == "" {
			return err
		}
		began := time.Now()
		if err := s.offer(ctx, t); err != nil && ctx.Err() == nil {
			s.retryAt = time.Now().Add(retryPause * time.Since(began))
			s.member.report.warn("a counter's batch that was set aside still fails, and waits in Redis", err)
			break
		}
	}
	return nil
}
