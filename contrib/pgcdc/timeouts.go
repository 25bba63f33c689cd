package pgcdc

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// A server, a database or a role may have timeouts that are meant for an application. A follower has its own, and those
// would cut it off at the same place each time: it replays a transaction in one of its own, waits for others to make a
// slot, and reads nothing while Redis is down.

// withoutTimeouts is the ones that every server knows. They go with the login, so they hold from the first statement.
var withoutTimeouts = map[string]string{
	"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0",
}

// clearLaterTimeouts clears those that came with PostgreSQL 12, 14 and 17. An older server would refuse a login that
// named them.
func clearLaterTimeouts(ctx context.Context, conn *pgconn.PgConn) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := conn.Exec(ctx, `
		SELECT set_config(name, '0', false)
		FROM (VALUES ('transaction_timeout'), ('idle_session_timeout'), ('tcp_user_timeout')) timeouts(name)
		WHERE current_setting(name, true) IS NOT NULL`).Close()
	if err != nil {
		return fmt.Errorf("clear the server's timeouts: %w", err)
	}
	return nil
}
