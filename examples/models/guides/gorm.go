package guides

import (
	"context"
	"errors"
	"log/slog"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/nearcache/nearcache/tiered"
)

// Dish is a GORM model with a version column.
type Dish struct {
	gorm.Model
	Price   int64
	Version int64 `gorm:"default:1"`
}

// NewDishes caches dishes by id.
func NewDishes(client *tiered.Client, db *gorm.DB) (*tiered.Cache[uint, Dish], error) {
	return tiered.NewCache(client, tiered.CacheOptions[uint, Dish]{
		Name: "dish",
		Load: func(ctx context.Context, id uint) (Dish, error) {
			var dish Dish
			err := db.WithContext(ctx).First(&dish, id).Error
			return dish, err
		},
		IsNotFound: func(err error) bool { return errors.Is(err, gorm.ErrRecordNotFound) },
		Version:    func(dish Dish) int64 { return dish.Version },
	})
}

// SetDishPrice changes a dish, and tells the cache.
func SetDishPrice(ctx context.Context, db *gorm.DB, dishes *tiered.Cache[uint, Dish], id uint, price int64) error {
	return dishes.Update(ctx, id, func(ctx context.Context) (int64, error) {
		var dish Dish
		err := db.WithContext(ctx).Model(&dish).Clauses(clause.Returning{}).Where("id = ?", id).
			Updates(map[string]any{"price": price, "version": gorm.Expr("version + 1")}).Error
		return dish.Version, err
	})
}

// InGORMTx runs work in a transaction, and holds the cache's writes until that has committed.
func InGORMTx(ctx context.Context, db *gorm.DB, client *tiered.Client, work func(context.Context, *gorm.DB) error) error {
	ctx, writes := client.Begin(ctx)
	defer writes.Discard()
	err := db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := work(ctx, tx); err != nil {
			return err
		}
		if err := writes.Prepare(ctx); !errors.Is(err, tiered.ErrDeferred) {
			return err
		}
		return nil // trouble with Redis is no reason to roll back
	})
	if err != nil {
		return err
	}
	if err := writes.Commit(ctx); err != nil {
		slog.WarnContext(ctx, "committed, but the cache has not confirmed", "error", err)
	}
	return nil
}
