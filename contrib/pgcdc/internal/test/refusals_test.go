package pgcdc_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

var priceRule = pgcdc.Rule{Table: "products", Cache: "price", Key: []string{"id"}}

func mismatched(s pgcdc.Stats) bool { return errors.Is(s.Err, tiered.ErrMismatch) }

func healthy(s pgcdc.Stats) bool { return s.Active && s.Err == nil }

// retire stops a follower, and waits until the slot is free.
func (w *world) retire(f follower) {
	w.t.Helper()
	f.stop()
	w.await("SELECT NOT bool_or(active) FROM pg_replication_slots")
}

func TestRuleThatMissesItsCacheFailsAndLosesNothing(t *testing.T) {
	w := newWorld(t, products)
	w.retire(w.follow(productRule, priceRule))
	rows, prices := watchKeys(w, "product", five...), watchKeys(w, "price", five...)
	check(t, w.client.WaitConnected(t.Context()))
	mistyped := productRule
	mistyped.Cache = "prodcut"
	opts := w.options(mistyped, priceRule)
	logs := w.logOf(&opts)
	f := w.start(opts).until("it fails", mismatched)

	for _, id := range []string{"1", "2"} {
		w.change(raise + "WHERE id = " + id)
	}
	prices.lost(1, 2)
	rows.lost()
	if s := f.Stats(); !mismatched(s) || logs("cache=prodcut") == 0 {
		t.Fatalf("stats are %+v, and want the cache in the log", s)
	}

	w.retire(f)
	f = w.follow(productRule, priceRule)
	w.change("")
	check(t, f.Stats().Err)
	rows.lost(five...)
	prices.lost()
}

func TestKeyThatDoesNotFitItsCacheHoldsNothingUp(t *testing.T) {
	w := newWorld(t, products+"CREATE TABLE codes (code text PRIMARY KEY)")
	codes, rows := watchKeys(w, "code", five...), watchKeys(w, "product", five...)
	check(t, w.client.WaitConnected(t.Context()))
	opts := w.options(productRule, pgcdc.Rule{Table: "codes", Cache: "code", Key: []string{"code"}})
	logs := w.logOf(&opts)
	f := w.start(opts).until("it is active", active)
	codes.lost(five...)
	rows.lost(five...)

	w.change("BEGIN; INSERT INTO codes SELECT generate_series(5, 900); INSERT INTO codes VALUES ('n/a');" + raise + "WHERE id = 1; COMMIT")
	w.change(raise + "WHERE id = 2")
	rows.lost(1, 2)
	codes.lost(five...)
	if s := f.Stats(); !mismatched(s) || s.Unmapped != 1 || logs("n/a") != 1 {
		t.Fatalf("stats are %+v, and want the key in the log", s)
	}

	w.change("INSERT INTO codes VALUES ('3')")
	codes.lost(3)
	check(t, f.Stats().Err)
}

func TestCacheThatRedisRefusesHoldsNothingUp(t *testing.T) {
	for name, restarts := range map[string]bool{"the same follower": false, "the next follower": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, products)
			server := w.redis.(*testbed.Server)
			do(t, server, leastACL)
			do(t, server, "ACL SETUSER shop ~till:* &till:#bus:*")
			w.login = testbed.ClientOptions{Username: "shop", Password: "secret"}
			till, err := tiered.New(testbed.Connect(t, server, testbed.ClientOptions{}), tiered.Options{
				Service: "till", RedisTimeout: w.options().RedisTimeout, Logger: w.logger(),
			})
			check(t, err)
			defer till.Close()
			opts := w.options(productRule, priceRule)
			opts.Rules[1].Service = "till"
			logs := w.logOf(&opts)
			f := w.start(opts).until("it is active", active)
			rows := watchKeys(w, "product", five...)
			shop := w.client
			w.client = till
			prices := watchKeys(w, "price", five...)
			w.client = shop

			do(t, server, "ACL SETUSER shop resetkeys ~shop:*")
			w.change(raise + "WHERE id = 1")
			w.change(raise + "WHERE id = 2")
			rows.lost(1, 2)
			if err := f.Stats().Err; err == nil || !strings.Contains(err.Error(), `"price"`) || logs(`cache=price write="key {1}"`) != 1 {
				t.Fatalf("the error is %v, and want the cache there and in the log", err)
			}

			if restarts {
				w.retire(f)
			}
			do(t, server, "ACL SETUSER shop ~till:*")
			if restarts {
				f = w.start(opts)
			}
			f.until("it has recovered", healthy)
			check(t, till.WaitConnected(t.Context()))
			prices.lost(five...)
			rows.lost()
		})
	}
}
