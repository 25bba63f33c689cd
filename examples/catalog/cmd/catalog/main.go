// Command catalog runs one instance of the service, on servers of your own. Load internal/catalog/schema.sql first.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "catalog:", err)
		os.Exit(1)
	}
}

func run() error {
	var c catalog.Config
	flag.StringVar(&c.Primary, "primary", "", "connection string of the PostgreSQL primary (required)")
	flag.StringVar(&c.Replica, "replica", "", "connection string of a replica (default: the primary)")
	flag.StringVar(&c.Redis, "redis", "", "redis:// URL (required)")
	flag.BoolVar(&c.FollowLog, "pgcdc", false, "invalidate from the change log too, which makes a replication slot")
	apiAddr := flag.String("listen", "127.0.0.1:8080", "address of the API")
	adminAddr := flag.String("admin", "127.0.0.1:8081", "address of the metrics and the debug page")
	if flag.Parse(); c.Primary == "" || c.Redis == "" {
		return errors.New("-primary and -redis are required; to have the servers started for you, run ./cmd/demo")
	}
	c.Replica = cmp.Or(c.Replica, c.Primary)

	api, apiErr := net.Listen("tcp", *apiAddr)
	admin, adminErr := net.Listen("tcp", *adminAddr)
	if err := errors.Join(apiErr, adminErr); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return catalog.Serve(ctx, c, api, admin)
}
