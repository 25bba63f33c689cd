package guides

import (
	"context"
	"database/sql"
	"strings"

	"github.com/nearcache/nearcache/tiered"
)

// Coupon is a row whose key MySQL compares without regard to case.
type Coupon struct{ Percent, Version int64 }

// NewCoupons caches coupons by code.
func NewCoupons(client *tiered.Client, db *sql.DB) (*tiered.Cache[string, Coupon], error) {
	return tiered.NewCache(client, tiered.CacheOptions[string, Coupon]{
		Name: "coupon",
		Key:  func(code string) string { return strings.ToLower(strings.TrimRight(code, " ")) },
		Load: func(ctx context.Context, code string) (Coupon, error) {
			var c Coupon
			row := db.QueryRowContext(ctx, `SELECT percent, version FROM coupons WHERE code = ?`, code)
			err := row.Scan(&c.Percent, &c.Version)
			return c, err
		},
		Version: func(c Coupon) int64 { return c.Version },
	})
}

// SetPercent changes a coupon, and tells the cache.
func SetPercent(ctx context.Context, db *sql.DB, coupons *tiered.Cache[string, Coupon], code string, percent int64) error {
	const update = `UPDATE coupons SET percent = ?, version = LAST_INSERT_ID(version + 1) WHERE code = ?`
	return coupons.Update(ctx, code, func(ctx context.Context) (int64, error) {
		result, err := db.ExecContext(ctx, update, percent, code)
		if err != nil {
			return 0, err
		}
		return result.LastInsertId() // zero if no row has this code
	})
}
