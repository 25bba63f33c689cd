// Command demo starts PostgreSQL, a replica that lags on purpose, Redis, and two instances of the catalog with pgcdc,
// all on loopback. It prints what to try, and removes everything at Ctrl-C.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nearcache/nearcache/examples/catalog/internal/catalog"
)

const replicaDelay = 20 * time.Second // within the catalog's FenceTTL

const tour = `
The catalog is running, and its replica is %v behind. Paste this into another terminal:

  A=%s B=%s
  PRIMARY='%s'
  REPLICA='%s'

  # Read a product on A, and twice on B. X-Cache goes from origin to redis to local.
  for i in $A $B $B; do curl -si $i/acme/products/1 | grep X-Cache; done

  # Each read was a view. They are saved within a second or two, and the product stays cached.
  curl -s $B/acme/products/1/views; sleep 2; curl -s $A/acme/products/1/views

  # Change its price on A. B has the new price, while the replica still has the old.
  curl -s -X PATCH -d '{"price_cents": 4900}' $A/acme/products/1
  curl -s $B/acme/products/1
  psql "$REPLICA" -c 'SELECT name, price_cents FROM products WHERE id = 1'

  # The home page and the lookup by slug are cached too. They follow the product, though no write names them.
  curl -s $B/acme/home $B/acme/slugs/anvil
  curl -s -X PATCH -d '{"price_cents": 3900}' $A/acme/products/1
  curl -s $B/acme/home $B/acme/slugs/anvil

  # Go behind the service's back. pgcdc tells both instances.
  curl -s $A/acme/categories/tools
  psql "$PRIMARY" -c "UPDATE products SET category = 'tools', price_cents = 100 WHERE id = 3"
  curl -s $A/acme/categories/tools $B/acme/categories/tools

  # Another tenant does not see it.
  curl -s $B/globex/products/1

B's debug page is %s/debug/nearcache and its metrics are at %[6]s/metrics
Ctrl-C stops everything.

`

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var s stack
	defer func() { err = errors.Join(err, s.close()) }()
	fmt.Println("Starting PostgreSQL, a replica, Redis and two instances...")
	if err := s.start(ctx, replicaDelay, catalog.Config{FollowLog: true, Logger: slog.Default()}); err != nil {
		return err
	}
	fmt.Printf(tour, replicaDelay, s.a.api, s.b.api, s.primary.URL(), s.replica.URL(), s.b.admin)
	<-ctx.Done()
	return nil
}
