package frameworks_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nearcache/nearcache/tiered"
)

type Session struct{ User string }

func Example_sessions() {
	rdb, stop := startRedis()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", RedisTimeout: patience})
	check(err)
	defer client.Close()

	sessions, err := tiered.NewCache(client, tiered.CacheOptions[string, Session]{
		Name:  "session",
		TTL:   12 * time.Hour,
		Admit: tiered.AdmitNone, // a logout holds everywhere at once
	})
	check(err)

	authenticate := func(ctx context.Context, id string) (Session, int) {
		switch entry, err := sessions.GetEntry(ctx, id); {
		case err == nil:
			_ = sessions.Touch(ctx, id) // if this fails, the session keeps its earlier expiry
			return entry.Value, http.StatusOK
		case errors.Is(err, tiered.ErrMiss) && !entry.Offline:
			return Session{}, http.StatusUnauthorized // it has ended: clear the cookie
		default:
			return Session{}, http.StatusServiceUnavailable // nobody knows: keep the cookie
		}
	}

	ctx := context.Background()
	check(sessions.Set(ctx, "s1", Session{"anna"}))
	fmt.Println(authenticate(ctx, "s1"))
	fmt.Println(authenticate(ctx, "s2"))
	stop()
	fmt.Println(authenticate(ctx, "s1"))
	// Output:
	// {anna} 200
	// {} 401
	// {} 503
}

type Cart struct{ SKUs []string }

func Example_carts() {
	rdb, stop := startRedis()
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", RedisTimeout: patience})
	check(err)
	defer client.Close()
	carts, err := tiered.NewCache(client, tiered.CacheOptions[string, Cart]{Name: "cart", TTL: 72 * time.Hour, Admit: tiered.AdmitNone})
	check(err)

	add := func(ctx context.Context, id, sku string) error {
		return carts.Modify(ctx, id, func(cart Cart, _ bool) (Cart, error) { // empty, if there is none yet
			cart.SKUs = append(cart.SKUs, sku)
			return cart, nil
		})
	}

	ctx := context.Background()
	check(add(ctx, "c1", "kettle"))
	check(add(ctx, "c1", "mug"))
	fmt.Println(carts.Get(ctx, "c1"))
	stop()
	fmt.Println("added without Redis:", add(ctx, "c1", "spoon") == nil)
	// Output:
	// {[kettle mug]} <nil>
	// added without Redis: false
}
