package catalog

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/nearcache/nearcache/tiered"
)

type txKey struct{}

// querier is a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// transact runs work in a transaction, which queries take from its context. Under that context the caches hold their
// writes until the commit, and keep nothing that they load.
//
// It goes on if the caller hangs up, so that it learns whether the commit succeeded.
func (s *store) transact(ctx context.Context, work func(context.Context) error) error {
	ctx, held := s.client.Begin(context.WithoutCancel(ctx))
	defer held.Discard()
	if err := pgx.BeginFunc(ctx, s.primary, func(tx pgx.Tx) error {
		if err := work(context.WithValue(ctx, txKey{}, tx)); err != nil {
			return err
		}
		return prepare(ctx, held)
	}); err != nil {
		return err
	}
	// The commit stands, so this does not fail the request. The cache retries a deferred write, and pgcdc repeats it.
	if err := held.Commit(ctx); err != nil {
		slog.WarnContext(ctx, "an invalidation is late", "error", err)
	}
	return nil
}

// prepare announces the held writes, so that they take effect even if this process dies right after the commit.
func prepare(ctx context.Context, held *tiered.Tx) error {
	err := held.Prepare(ctx)
	if errors.Is(err, tiered.ErrDeferred) { // trouble with Redis is no reason to roll back
		slog.WarnContext(ctx, "an announcement is late", "error", err)
		return nil
	}
	return err
}

// db is the context's transaction. Without one it is the replica, unless what is being loaded was written so recently
// that the replica may lack it.
func (s *store) db(ctx context.Context) querier {
	if tx, ok := ctx.Value(txKey{}).(pgx.Tx); ok {
		return tx
	}
	if tiered.NeedsPrimary(ctx) {
		return s.primary
	}
	return s.replica
}
