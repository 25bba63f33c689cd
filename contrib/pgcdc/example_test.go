package pgcdc_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

// Every instance of a service can run this. One follows the log, and the others wait as standbys.
func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer rdb.Close()

	follower, err := pgcdc.New(rdb, pgcdc.Options{
		Postgres: os.Getenv("DATABASE_URL"),
		Rules: []pgcdc.Rule{
			{Table: "products", Service: "shop", Cache: "product", Key: []string{"id"}, Version: "version"},
			{Table: "products", Service: "shop", Cache: "list", Namespaces: []string{"category:{category_id}"}},
		},
	})
	if err == nil {
		err = follower.Run(ctx)
	}
	if err != nil {
		log.Print(err) // with the SQL that fixes it
	}
}
