package pgcdc

import (
	"context"
	"slices"
)

// awaitVisible waits until every new snapshot on the primary sees these committed transactions. Otherwise:
//
//  1. A commit reaches the log, and then waits for a synchronous standby, or just for the CPU.
//  2. The follower reads it, and leaves a tombstone.
//  3. A reader takes a lease, loads the old row, and fills it: there is no floor, or the write was a bump.
//  4. The commit becomes visible, and nothing invalidates the old row again.
func (db database) awaitVisible(ctx context.Context, xids []uint32) error {
	return poll(ctx, func() (bool, error) {
		var now snapshot
		err := db.get(ctx, &now, `
			SELECT json_build_object('Next', pg_snapshot_xmax(s)::text::bigint, 'Running', ARRAY(SELECT pg_snapshot_xip(s)::text::bigint))
			FROM pg_current_snapshot() s`)
		return !slices.ContainsFunc(xids, now.hides), err
	})
}

// snapshot says which transactions have not ended: those from Next on, and those in Running.
type snapshot struct {
	Next    uint64
	Running []uint64
}

// hides takes an id as the log has it: the low 32 bits, which wrap around.
func (s snapshot) hides(xid uint32) bool {
	return int32(xid-uint32(s.Next)) >= 0 || slices.ContainsFunc(s.Running, func(id uint64) bool { return uint32(id) == xid })
}

// awaitEarlier waits for every transaction that has written so far. It is awaitVisible for commits that came just
// before a new slot, and whose ids are therefore unknown.
func (db database) awaitEarlier(ctx context.Context) error {
	var mine string
	if err := db.get(ctx, &mine, `SELECT pg_current_xact_id()::text`); err != nil {
		return err
	}
	return poll(ctx, func() (ended bool, err error) {
		err = db.get(ctx, &ended, `SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8`, mine)
		return ended, err
	})
}
