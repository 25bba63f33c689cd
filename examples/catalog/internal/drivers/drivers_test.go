// These tests try the cache with real database libraries. They look for no leaked goroutine, since GORM never stops
// that of its prepared statements.
package drivers_test

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

type (
	handleKey struct{}

	// rowQuerier is a pool or a transaction, as in the code that sqlc makes.
	rowQuerier interface {
		QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	}

	// requestScope is how a service might carry its database handle.
	requestScope struct{ db rowQuerier }
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// queryBy runs a statement that returns one number, through whichever handle ctx has.
func queryBy(ctx context.Context, statement string) (n int, err error) {
	switch db := ctx.Value(handleKey{}).(type) {
	case *gorm.DB:
		err = db.WithContext(ctx).Raw(statement).Scan(&n).Error
	case *requestScope:
		err = db.db.QueryRow(ctx, statement).Scan(&n)
	case rowQuerier:
		err = db.QueryRow(ctx, statement).Scan(&n)
	case *sql.DB:
		err = db.QueryRowContext(ctx, statement).Scan(&n)
	case *sql.Tx:
		err = db.QueryRowContext(ctx, statement).Scan(&n)
	}
	return n, err
}

// A loader takes its database handle from its context, and nobody calls Begin.
func TestEachLibrarysTransactionIsKeptOutOfTheCache(t *testing.T) {
	testbed.RequireServer(t)
	pg := pgtest.Run(t)
	_, err := pg.Psql("CREATE TABLE stock AS SELECT 1 AS n")
	check(t, err)
	pool, err := pgxpool.New(t.Context(), pg.URL())
	check(t, err)
	defer pool.Close()
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	defer func() { check(t, db.Close()) }()
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}))
	check(t, err)
	prepared := orm.Session(&gorm.Session{PrepareStmt: true})

	rdb := testbed.Connect(t, testbed.RunServer(t), testbed.ClientOptions{})
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", RedisTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer func() { check(t, client.Close()) }()

	beginPgx := func(t *testing.T) pgx.Tx {
		tx, err := pool.Begin(t.Context())
		check(t, err)
		t.Cleanup(func() { check(t, tx.Rollback(context.Background())) })
		return tx
	}
	beginGorm := func(t *testing.T, from *gorm.DB) *gorm.DB {
		tx := from.Begin()
		check(t, tx.Error)
		t.Cleanup(func() { check(t, tx.Rollback().Error) })
		return tx
	}
	for name, c := range map[string]struct {
		plain any
		begin func(*testing.T) any
	}{
		"database/sql": {db, func(t *testing.T) any {
			tx, err := db.BeginTx(context.Background(), nil)
			check(t, err)
			t.Cleanup(func() { check(t, tx.Rollback()) })
			return tx
		}},
		"pgx":                 {pool, func(t *testing.T) any { return beginPgx(t) }},
		"pgx in a struct":     {&requestScope{pool}, func(t *testing.T) any { return &requestScope{beginPgx(t)} }},
		"GORM":                {orm, func(t *testing.T) any { return beginGorm(t, orm) }},
		"GORM, with prepares": {prepared, func(t *testing.T) any { return beginGorm(t, prepared) }},
	} {
		t.Run(name, func(t *testing.T) {
			stock, err := tiered.NewCache(client, tiered.CacheOptions[int, int]{
				Name: name, TTL: time.Hour,
				Load: func(ctx context.Context, _ int) (int, error) { return queryBy(ctx, "SELECT n FROM stock") },
			})
			check(t, err)
			want := func(ctx context.Context, n int, from tiered.Source) {
				t.Helper()
				if got, err := stock.GetEntry(ctx, 1); err != nil || got.Value != n || got.Source != from {
					t.Fatalf("got %+v, %v; want %d from %v", got, err, n, from)
				}
			}
			inTx := context.WithValue(t.Context(), handleKey{}, c.begin(t))
			_, err = queryBy(inTx, "UPDATE stock SET n = 0 RETURNING n")
			check(t, err)
			want(inTx, 0, tiered.SourceOrigin)
			want(inTx, 0, tiered.SourceOrigin)

			outside := context.WithValue(t.Context(), handleKey{}, c.plain)
			want(outside, 1, tiered.SourceOrigin)
			want(outside, 1, tiered.SourceLocal) // a pool is no transaction
		})
	}
}
