// Package pgcdc invalidates nearcache's caches from PostgreSQL's change log, so that no write can be forgotten:
// not a migration, not an UPDATE typed into psql, not the commit of a process that died just after it.
//
// Embed a [Follower] in a service, or run cmd/pgcdc beside it. It needs PostgreSQL 15 or later.
//
// A follower makes a replication slot. While no follower runs, the slot keeps the log, and can fill the server's disk:
// set max_slot_wal_keep_size, and drop the slot when you stop using it. contrib/pgcdc/README.md has the set-up and the limits.
package pgcdc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/contrib/pgcdc/internal/pace"
)

// Follower reads one database's change log, and invalidates what its rules name.
type Follower struct {
	rdb      redis.UniversalClient
	opts     Options
	rules    []*rule
	postgres *pgxpool.Config
	status   *status
}

// New checks opts, and connects to nothing. rdb stays the caller's. It must be a client that tiered.New would take,
// on the same Redis database as the caches.
func New(rdb redis.UniversalClient, opts Options) (*Follower, error) {
	if rdb == nil {
		return nil, errors.New("pgcdc: the Redis client is nil")
	}
	rules, err := opts.complete()
	if err != nil {
		return nil, fmt.Errorf("pgcdc: %w", err)
	}
	postgres, err := parseConnection(opts.Postgres)
	if err != nil {
		return nil, fmt.Errorf("pgcdc: the Postgres connection string: %w", err)
	}
	return &Follower{
		rdb: rdb, opts: opts, rules: rules, postgres: postgres,
		status: &status{log: opts.Logger, nextLog: map[string]time.Time{}},
	}, nil
}

// Check looks at the server, the role, the publication and the tables, and changes nothing.
// It returns a [*SetupError] if they do not fit the rules.
func (f *Follower) Check(ctx context.Context) error {
	db, err := connect(ctx, f.postgres)
	if err != nil {
		return fmt.Errorf("pgcdc: %w", err)
	}
	defer db.pool.Close()
	found, err := f.survey(ctx, db)
	if err != nil {
		return fmt.Errorf("pgcdc: %w", err)
	}
	return found.err()
}

// Run follows the log until ctx ends, and then returns nil. While another follower holds the slot, it waits as a standby.
//
// It returns an error only at the start: if PostgreSQL refuses the login, or for what [Follower.Check] finds.
// It outlasts every other fault, and reports it in the log and in [Stats].
func (f *Follower) Run(ctx context.Context) error {
	db, err := connect(ctx, f.postgres)
	if err != nil {
		return fmt.Errorf("pgcdc: %w", err)
	}
	defer db.pool.Close()
	sink, err := openSink(f.rdb, f.opts, f.rules, f.status)
	if err != nil {
		return fmt.Errorf("pgcdc: %w", err)
	}
	defer sink.close()
	r := &run{Follower: f, db: db, sink: sink, pace: pace.Of(ctx)}
	f.status.start(r.pace.StallAfter)
	defer f.status.stop()
	return r.loop(ctx)
}

// Stats returns the follower's state and lag. It may be called at any time, and asks no server.
func (f *Follower) Stats() Stats { return f.status.snapshot() }
