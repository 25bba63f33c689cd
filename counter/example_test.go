package counter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/counter"
)

func Example() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	// Two tables of a database, which a real Save changes in one transaction.
	totals, batches := map[int64]int64{}, map[string]bool{}
	views, err := counter.New(rdb, counter.Options[int64]{
		Service: "shop", Name: "views",
		Save: func(_ context.Context, batch counter.Batch[int64]) error {
			if batches[batch.ID] {
				return nil
			}
			batches[batch.ID] = true
			for product, delta := range batch.Deltas {
				totals[product] += delta
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	for range 1000 {
		if err := views.Add(42, 1); err != nil {
			log.Print(err)
		}
	}
	if err := views.Shutdown(context.Background()); err != nil {
		log.Print(err)
	}
	fmt.Println(totals)
	// Output: map[42:1000]
}
