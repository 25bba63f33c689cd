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

// end is where the log ends.
func (s slot) end() pglogrepl.LSN { return s.Confirmed + pglogrepl.LSN(s.Lag) }

// prepareSlot leaves a slot that has missed nothing since the caches were last cleared.
func (r *run) prepareSlot(ctx context.Context, found *survey) error {
	if s := found.server.Slot; s.Lost {
		if err := r.dropSlot(ctx); err != nil {
			return err
		}
	} else if s.Exists {
		return nil
	}
	err := r.createSlot(ctx, found.shapes)
	if hasCode(err, duplicateObject) {
		return errStandby
	} else if err != nil {
		return fmt.Errorf("make the slot: %w", err)
	}
	r.opts.Logger.Info("made the slot, and cleared the caches")
	return nil
}

// awaitFree gives the server a moment to notice that a stream has closed, or its slot would seem to be another's.
func (r *run) awaitFree(ctx context.Context, pid uint32) {
	ctx, cancel := context.WithTimeout(ctx, 2*retryEvery)
	defer cancel()
	_ = poll(ctx, func() (free bool, err error) {
		err = r.db.get(ctx, &free, `SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = $1)`, int64(pid))
		return free, err
	})
}

func (r *run) dropSlot(ctx context.Context) error {
	r.opts.Logger.Warn("the slot cannot be read any further; making a new one")
	return r.db.get(ctx, nil, `SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots WHERE slot_name = $1`, r.opts.Slot)
}

// createSlot clears the caches between making a temporary slot and giving it its name. Clearing first would miss the
// changes in between. Clearing last would be lost in a crash, since the next follower trusts a slot that exists.
func (r *run) createSlot(ctx context.Context, now shapes) error {
	conn, err := pgx.ConnectConfig(ctx, r.postgres.ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx) // which drops the temporary slot

	r.status.expect()
	r.opts.Logger.Info("making the slot, once the transactions under way have ended")
	temporary := "pgcdc_" + strings.ToLower(rand.Text())
	var from pglogrepl.LSN
	if err := conn.QueryRow(ctx, `SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput', true)`, temporary).Scan(&from); err != nil {
		return err
	}
	if err := r.db.awaitEarlier(ctx); err != nil {
		return err
	}
	err = poll(ctx, func() (bool, error) {
		err := r.clearForSlot(ctx, from, now)
		r.status.report(redisFault, err)
		return err == nil, nil
	})
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, `SELECT pg_copy_logical_replication_slot($1, $2, false)`, temporary, r.opts.Slot)
	return err
}
