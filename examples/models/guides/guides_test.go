package guides_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/nearcache/nearcache/examples/models/guides"
	"github.com/nearcache/nearcache/internal/test/pgtest"
	"github.com/nearcache/nearcache/tiered"
	"github.com/nearcache/nearcache/tieredtest"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func TestGuidesOnPostgreSQL(t *testing.T) {
	url := pgtest.Run(t).URL()

	t.Run("GORM", func(t *testing.T) {
		db, ctx := must(gorm.Open(postgres.Open(url))), t.Context()
		defer must(db.DB()).Close()
		check(db.AutoMigrate(&guides.Dish{}))
		check(db.Create(&guides.Dish{Price: 900}).Error)
		client := tieredtest.New(t, tiered.Options{})
		dishes := must(guides.NewDishes(client, db))
		must(dishes.Get(ctx, 1))

		check(guides.SetDishPrice(ctx, db, dishes, 1, 1100))
		if dish := must(dishes.Get(ctx, 1)); dish.Price != 1100 || dish.Version != 2 {
			t.Errorf("after the write: %+v", dish)
		}
		for _, outcome := range []error{errors.New("rolled back"), nil} {
			err := guides.InGORMTx(ctx, db, client, func(ctx context.Context, tx *gorm.DB) error {
				check(guides.SetDishPrice(ctx, tx, dishes, 1, 1300))
				return outcome
			})
			if dish := must(dishes.Get(ctx, 1)); !errors.Is(err, outcome) || (dish.Price == 1300) != (outcome == nil) {
				t.Errorf("after a transaction that returned %v: %+v", err, dish)
			}
		}
		if _, err := dishes.Get(ctx, 2); !errors.Is(err, tiered.ErrNotFound) {
			t.Errorf("a dish that does not exist: %v", err)
		}
	})

	t.Run("pgx", func(t *testing.T) {
		ctx := t.Context()
		db := must(pgxpool.New(ctx, url))
		defer db.Close()
		must(db.Exec(ctx, `CREATE SEQUENCE versions; CREATE TABLE products AS SELECT 1 AS id, 900 AS price, nextval('versions') AS version`))
		products := must(guides.NewProducts(tieredtest.New(t, tiered.Options{}), db, db))
		must(products.Get(ctx, 1))

		check(guides.SetPrice(ctx, db, products, 1, 1100))
		if p := must(products.Get(ctx, 1)); p.Price != 1100 || p.Version != 2 {
			t.Errorf("after the write: %+v", p)
		}
		if _, err := products.Get(ctx, 2); !errors.Is(err, tiered.ErrNotFound) {
			t.Errorf("a product that does not exist: %v", err)
		}
	})
}
