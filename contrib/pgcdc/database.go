package pgcdc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const queryTimeout = 30 * time.Second

// SQLSTATE codes.
const (
	badLogin        = "28000"
	badPassword     = "28P01"
	noDatabase      = "3D000"
	notAllowed      = "42501"
	undefinedObject = "42704"
	duplicateObject = "42710"
	objectInUse     = "55006"
	wrongState      = "55000"
	badBytes        = "22021"
	untranslatable  = "22P05"
)

func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

func parseConnection(text string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(text)
	if err != nil {
		return nil, err
	}
	config.MaxConns, config.MinConns, config.MinIdleConns = 2, 0, 0 // a survey does not hold up a batch
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	params := config.ConnConfig.RuntimeParams
	params["application_name"] = cmp.Or(params["application_name"], "pgcdc")
	params["wal_sender_timeout"] = cmp.Or(params["wal_sender_timeout"], "30s") // frees the slot of a follower that is cut off
	// The log spells values by the session's settings, and the role's defaults must not change that.
	fixed := map[string]string{
		"client_encoding": "UTF8", "datestyle": "ISO", "bytea_output": "hex", "jit": "off",
		"default_transaction_read_only": "off",
		"extra_float_digits":            "3",       // or two floats could look the same to Rule.Columns
		"client_min_messages":           "warning", // which is all that PostgreSQL 18 says of a missing publication
	}
	maps.Copy(fixed, withoutTimeouts)
	config.ConnConfig.AfterConnect = clearLaterTimeouts
	maps.DeleteFunc(params, func(name, _ string) bool {
		return name == "replication" || fixed[strings.ToLower(name)] != ""
	})
	maps.Copy(params, fixed)
	return config, nil
}

// database asks the primary questions over ordinary connections.
type database struct{ pool *pgxpool.Pool }

func connect(ctx context.Context, config *pgxpool.Config) (database, error) {
	pool, err := pgxpool.NewWithConfig(ctx, config.Copy())
	return database{pool}, err
}

// get scans the one value that a query returns.
func (db database) get(ctx context.Context, into any, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return db.pool.QueryRow(ctx, query, args...).Scan(into)
}

// lineage names a table and all of its ancestors.
func (db database) lineage(ctx context.Context, table uint32) (names []string, err error) {
	err = db.get(ctx, &names, `
		WITH RECURSIVE line(oid) AS (SELECT $1::oid UNION SELECT inhparent FROM pg_inherits JOIN line ON inhrelid = line.oid)
		SELECT array_agg(nspname || '.' || relname) FROM line JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace`, table)
	return names, err
}
