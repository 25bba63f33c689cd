package frameworks_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nearcache/nearcache/tiered"
)

// inTx runs work in a transaction, which the repository finds in the context.
func inTx(ctx context.Context, db *database, client *tiered.Client, work func(context.Context) error) error {
	ctx, writes := client.Begin(ctx)
	defer writes.Discard()
	tx, err := db.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	if err := work(context.WithValue(ctx, txKey{}, tx)); err != nil {
		return err
	}
	if err := writes.Prepare(ctx); err != nil && !errors.Is(err, tiered.ErrDeferred) {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	if err := writes.Commit(ctx); err != nil {
		slog.WarnContext(ctx, "committed, but the cache has not confirmed", "error", err)
	}
	return nil
}

func Example_transaction() {
	rdb, stop := startRedis()
	defer stop()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", Tenant: shopOf})
	check(err)
	defer client.Close()
	db, outside := newDatabase(), inShop("acme")
	products := newProducts(client, db)
	show := func(ctx context.Context, where string) {
		fmt.Println(where, must(products.Get(ctx, "kettle")).Price)
	}

	for _, outcome := range []error{errors.New("rolled back"), nil} {
		err := inTx(outside, db, client, func(ctx context.Context) error {
			version := db.SetPrice(ctx, "acme", "kettle", 5900)
			check(products.Invalidate(ctx, "kettle", version)) // held until Commit
			show(ctx, "inside")
			show(outside, "outside")
			return outcome
		})
		show(outside, fmt.Sprint("after, with error ", err, ":"))
	}
	// Output:
	// inside 5900
	// outside 4900
	// after, with error rolled back: 4900
	// inside 5900
	// outside 4900
	// after, with error <nil>: 5900
}
