package pgcdc

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
)

// slot is a row of pg_replication_slots.
type slot struct {
	Exists, Active, Lost bool
	Foreign              bool // of another database, plugin or kind
	Confirmed            pglogrepl.LSN
	Lag, Retained        int64
}

// prepareSlot leaves a slot that has missed nothing since the caches were last cleared, and returns its position.
func (r *run) prepareSlot(ctx context.Context, s slot) (pglogrepl.LSN, error) {
	switch {
	case s.Active:
		return 0, errStandby
	case s.Lost:
		if err := r.dropSlot(ctx); err != nil {
			return 0, err
		}
	case s.Exists:
		return s.Confirmed, nil
	}
	position, err := r.createSlot(ctx)
	if hasCode(err, duplicateObject) {
		return 0, errStandby
	} else if err != nil {
		return 0, fmt.Errorf("make the slot: %w", err)
	}
	r.opts.Logger.Info("made the slot, and cleared the caches")
	return position, nil
}

func (r *run) dropSlot(ctx context.Context) error {
	r.opts.Logger.Warn("the slot cannot be read any further; making a new one")
	return r.db.get(ctx, nil, `SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots WHERE slot_name = $1`, r.opts.Slot)
}

// createSlot clears the caches between making a temporary slot and giving it its name. Clearing first would miss the
// changes in between. Clearing last would be lost in a crash, since the next follower trusts a slot that exists.
func (r *run) createSlot(ctx context.Context) (position pglogrepl.LSN, err error) {
	conn, err := pgx.ConnectConfig(ctx, r.postgres.ConnConfig)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx) // which drops the temporary slot

	r.opts.Logger.Info("making the slot, once the transactions under way have ended")
	temporary := "pgcdc_" + strings.ToLower(rand.Text())
	if _, err := conn.Exec(ctx, `SELECT pg_create_logical_replication_slot($1, 'pgoutput', true)`, temporary); err != nil {
		return 0, err
	}
	if err := r.db.awaitEarlier(ctx); err != nil {
		return 0, err
	}
	if err := r.sink.confirm(ctx, clearAll(r.rules)); err != nil {
		return 0, err
	}
	err = conn.QueryRow(ctx, `SELECT lsn::text FROM pg_copy_logical_replication_slot($1, $2, false)`, temporary, r.opts.Slot).Scan(&position)
	return position, err
}
