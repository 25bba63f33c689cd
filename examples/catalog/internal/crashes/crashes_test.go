//go:build linux

// These tests kill real writers at each step of Update and of Prepare, on real databases.
package crashes_test

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

const (
	maxStaleness = 300 * time.Millisecond
	// writerVar makes this program a writer. It holds the arguments of write, a line each.
	writerVar = "NEARCACHE_TEST_WRITER"
)

// steps is where each way to write can be killed, in order. Invalidate announces nothing, and shows that the test can fail.
var steps = map[string][]string{
	"Update":     {"started", "announced", "written", "committed", "invalidated"},
	"Prepare":    {"written", "announced", "committed", "invalidated"},
	"Bump":       {"written", "announced", "committed", "invalidated"},
	"Invalidate": {"written", "committed"},
}

func TestMain(m *testing.M) {
	if args := strings.Split(os.Getenv(writerVar), "\n"); len(args) == 5 {
		id, _ := strconv.Atoi(args[4])
		fmt.Println(write(context.Background(), args[0], args[1], args[2], args[3], id))
		return
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// instance is one process of the service. It caches each row's version.
type instance struct {
	db     *sql.DB
	rdb    *redis.Client
	client *tiered.Client
	cache  *tiered.Cache[int, int64]
}

func start(ctx context.Context, driver, dsn, addr string) (in *instance, err error) {
	in = &instance{rdb: redis.NewClient(&redis.Options{Addr: addr})}
	if in.db, err = sql.Open(driver, dsn); err != nil {
		return nil, err
	}
	if in.client, err = tiered.New(in.rdb, tiered.Options{Service: "shop", MaxStaleness: maxStaleness, RedisTimeout: 30 * time.Second}); err != nil {
		return nil, err
	}
	in.cache, err = tiered.NewCache(in.client, tiered.CacheOptions[int, int64]{
		Name: "row", TTL: time.Hour, Load: in.version, Version: func(v int64) int64 { return v },
		Namespaces: func(id int) []string { return []string{strconv.Itoa(id)} },
		ReplicaLag: -1, // so that only an intent makes a value short-lived
	})
	return in, errors.Join(err, in.client.WaitConnected(ctx))
}

func (in *instance) version(ctx context.Context, id int) (version int64, err error) {
	err = in.db.QueryRowContext(ctx, fmt.Sprintf("SELECT version FROM item WHERE id = %d", id)).Scan(&version)
	return version, err
}

// reach names a step to the test, and waits to be let go on, or to be killed.
func reach(step string, err error) {
	if err != nil {
		step = err.Error()
	}
	fmt.Println(step)
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		os.Exit(1)
	}
}

// write takes a row from version 1 to 2.
func write(ctx context.Context, driver, dsn, addr, way string, id int) error {
	in, err := start(ctx, driver, dsn, addr)
	if err != nil {
		return err
	}
	dbTx, err := in.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	change := func() error {
		_, err := dbTx.ExecContext(ctx, fmt.Sprintf("UPDATE item SET version = 2 WHERE id = %d", id))
		return err
	}
	if way == "Update" {
		reach("started", nil)
		reach("invalidated", in.cache.Update(ctx, id, func(context.Context) (int64, error) {
			reach("announced", nil)
			reach("written", change())
			reach("committed", dbTx.Commit())
			return 2, nil
		}))
		return nil
	}
	ctx, tx := in.client.Begin(ctx)
	defer tx.Discard()
	if way == "Bump" {
		err = in.cache.Bump(ctx, strconv.Itoa(id))
	} else {
		err = in.cache.Invalidate(ctx, id, 2)
	}
	reach("written", errors.Join(err, change()))
	if way != "Invalidate" {
		reach("announced", tx.Prepare(ctx))
	}
	reach("committed", dbTx.Commit())
	reach("invalidated", tx.Commit(ctx))
	return nil
}

// killAfter runs a writer through some steps, and kills it at the last. It calls read at each.
func killAfter(t *testing.T, steps []string, read func(), args ...string) {
	t.Helper()
	writer := exec.Command(os.Args[0])
	writer.Env, writer.Stderr = append(os.Environ(), writerVar+"="+strings.Join(args, "\n")), t.Output()
	goOn, err := writer.StdinPipe()
	check(t, err)
	output, err := writer.StdoutPipe()
	check(t, err)
	check(t, writer.Start())
	defer kill(writer)
	lines := bufio.NewScanner(output)
	for i, step := range steps {
		if i > 0 {
			_, err = io.WriteString(goOn, "\n")
			check(t, err)
		}
		if !lines.Scan() || lines.Text() != step {
			t.Fatalf("the writer said %q; want %q", lines.Text(), step)
		}
		read()
	}
}

func TestAKilledWriterLeavesNothingOldBeyondMaxStaleness(t *testing.T) {
	for driver, run := range map[string]func(*testing.T) string{
		"pgx":   func(t *testing.T) string { return pgtest.Run(t).URL() },
		"mysql": runMariaDB,
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			addr, dsn, ctx := testbed.RunServer(t).Addr(), run(t), t.Context()
			reader, err := start(ctx, driver, dsn, addr)
			check(t, err)
			defer func() { check(t, errors.Join(reader.client.Close(), reader.rdb.Close(), reader.db.Close())) }()
			_, err = reader.db.ExecContext(ctx, "CREATE TABLE item (id int PRIMARY KEY, version bigint)")
			check(t, err)

			type death struct{ way, step string }
			var deaths []death // by id
			for way, all := range steps {
				for i, step := range all {
					id := len(deaths)
					deaths = append(deaths, death{way, step})
					_, err = reader.db.ExecContext(ctx, fmt.Sprintf("INSERT INTO item VALUES (%d, 1)", id))
					check(t, err)
					// A read at each step puts the old value back, if anything can.
					killAfter(t, all[:i+1], func() {
						check(t, reader.client.WaitConnected(ctx))
						_, err := reader.cache.Get(ctx, id)
						check(t, err)
					}, driver, dsn, addr, way, strconv.Itoa(id))
				}
			}

			time.Sleep(maxStaleness)
			for id, d := range deaths {
				wantRow := int64(1)
				if d.step == "committed" || d.step == "invalidated" {
					wantRow = 2
				}
				wantCached := wantRow
				if d.way == "Invalidate" {
					wantCached = 1
				}
				row, err := reader.version(ctx, id)
				check(t, err)
				cached, err := reader.cache.Get(ctx, id)
				if row != wantRow || cached != wantCached || err != nil {
					t.Errorf("%+v: the row has version %d and the cache %d, %v; want %d and %d", d, row, cached, err, wantRow, wantCached)
				}
			}
		})
	}
}
