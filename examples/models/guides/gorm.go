package guides

import (
	"context"
	"errors"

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

// SetDishPrice changes a dish, and then tells the cache.
func SetDishPrice(ctx context.Context, db *gorm.DB, dishes *tiered.Cache[uint, Dish], id uint, price int64) error {
	var dish Dish
	result := db.WithContext(ctx).Model(&dish).Clauses(clause.Returning{}).Where("id = ?", id).
		Updates(map[string]any{"price": price, "version": gorm.Expr("version + 1")})
	if result.Error != nil || result.RowsAffected == 0 {
		return result.Error
	}
	return dishes.Invalidate(ctx, id, dish.Version)
}
