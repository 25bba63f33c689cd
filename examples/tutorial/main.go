// Command tutorial takes a food-delivery service through its evening peak, as docs/tutorial.md describes. It runs on an
// embedded Redis and a database in memory.
//
// service.go is the part to copy. evening.go plays the customers, and database.go stands for your database.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func main() {
	logging.Disable() // in the last step go-redis would log each failed dial
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "tutorial:", err)
		os.Exit(1)
	}
}

func run() error {
	server := miniredis.NewMiniRedis()
	server.ClockTTL(true)
	if err := server.Start(); err != nil {
		return err
	}
	defer server.Close()
	addr := server.Addr()
	e := evening{
		out:       os.Stdout,
		connect:   func() *redis.Client { return redis.NewClient(&redis.Options{Addr: addr}) },
		stopRedis: server.Close,
	}
	return e.play(context.Background())
}
