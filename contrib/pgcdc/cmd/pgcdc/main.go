// Command pgcdc invalidates nearcache's caches from PostgreSQL's change log. contrib/pgcdc/README.md describes its config file.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

func main() {
	check := flag.Bool("check", false, "check the file, PostgreSQL and Redis, print the SQL that fixes what is wrong, and exit")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: pgcdc [-check] CONFIG.toml")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	err := run(flag.Arg(0), *check)
	if setup, ok := errors.AsType[*pgcdc.SetupError](err); ok {
		fmt.Fprintln(os.Stderr, "pgcdc: the database does not fit the rules. Read this, and run it as a superuser:")
		fmt.Print(setup.SQL())
		os.Exit(1)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(path string, check bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	c, err := readConfig(path)
	if err != nil {
		return err
	}
	opts, err := c.options()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	rdb, err := c.redisClient()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer rdb.Close()
	follower, err := pgcdc.New(rdb, opts)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}

	if check {
		if err := follower.Check(ctx); err != nil {
			return err
		}
		if err := rdb.Time(ctx).Err(); err != nil { // the least ACL has no PING
			return fmt.Errorf("pgcdc: Redis does not answer: %w", err)
		}
		fmt.Fprintln(os.Stderr, "pgcdc: the database fits the rules, and Redis answers")
		return nil
	}
	if c.Listen != "" {
		stop, err := serveMetrics(c.Listen, follower)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		defer func() { _ = stop() }()
	}
	return follower.Run(ctx)
}
