package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestNotFoundMatchesTheLoadersSentinelOnEveryTier(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sentinel, other error
		isNotFound      func(error) bool
	}{
		"by default": {sql.ErrNoRows, fs.ErrNotExist, nil},
		"IsNotFound": {fs.ErrNotExist, sql.ErrNoRows, func(err error) bool { return errors.Is(err, fs.ErrNotExist) }},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 2, func(t *testing.T, f *fleet) {
				a, b := f.pair()
				wantAbsent := func(in *instance, id int, from tiered.Source) {
					t.Helper()
					entry, err := in.cache.GetEntry(in.ctx, id)
					equal(t, "source", entry.Source, from)
					for _, err := range []error{err, errOf(in.cache.Get(in.ctx, id))} {
						wantErr(t, err, c.sentinel)
						wantErr(t, err, tiered.ErrNotFound)
						equal(t, "whether it matches other errors", errors.Is(err, c.other) || errors.Is(err, tiered.ErrMiss), false)
					}
				}
				wantAbsent(a, 1, viaOrigin)
				wantAbsent(a, 1, viaLocal)
				wantAbsent(b, 1, viaRedis)

				check(t, a.cache.MarkDeleted(a.ctx, 2, 1))
				wantAbsent(b, 2, viaRedis)

				ctx, tx := a.client.Begin(a.ctx)
				defer tx.Discard()
				wantErr(t, errOf(a.cache.Get(ctx, 3)), c.sentinel)

				filtered := f.filtered(new(scanner))
				filtered.awaitFilter()
				before := filtered.cache.Stats().FilteredReads
				wantErr(t, errOf(filtered.cache.Get(a.ctx, 4)), c.sentinel)
				equal(t, "reads that the filter answered", filtered.cache.Stats().FilteredReads, before+1)
			}, func(cfg *config) {
				cfg.Cache.IsNotFound = c.isNotFound
				cfg.Cache.Load = func(_ context.Context, id int) (product, error) {
					return product{}, fmt.Errorf("product %d: %w", id, c.sentinel)
				}
			})
		})
	}
}

func TestLocalNotFoundAllocatesNothing(t *testing.T) {
	a := newFleet(t, testbed.RunEmbedded(t), 1).instances[0]
	a.wantNotFound(1, viaOrigin)
	a.wantNotFound(1, viaLocal)
	equal(t, "allocations", testing.AllocsPerRun(10000, func() { _, _ = a.cache.Get(a.ctx, 1) }), 0)
}

// collated is a table of users whose index takes two names for one if they fold alike.
func collated(fold func(string) string, names ...string) func(context.Context, []string) (map[string]string, error) {
	return func(_ context.Context, asked []string) (map[string]string, error) {
		rows := map[string]string{}
		for _, name := range names {
			for _, key := range asked {
				if fold(key) == fold(name) {
					rows[name] = name
				}
			}
		}
		return rows, nil
	}
}

func TestRowUnderAnotherSpellingIsNotCachedAsNotFound(t *testing.T) {
	fold := func(name string) string {
		return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "é", "e")
	}
	t.Parallel()
	for name, asked := range map[string][]string{
		"case":                  {"def"},
		"padding":               {"DEF "},
		"accents":               {"cafe"},
		"accents, among others": {"cafe", "abc"},
		"among others":          {"def", "abc", "nobody"},
		"both spellings":        {"def", "DEF"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 1, func(t *testing.T, f *fleet) {
				a, table := f.instances[0], collated(fold, "abc", "DEF", "café")
				users := newCache(a, tiered.CacheOptions[string, string]{Name: "user", LoadMany: table})
				wantErrNaming(t, errOf(users.GetMany(a.ctx, asked)), "CacheOptions.Key", asked[0])
				err := errOf(users.Get(a.ctx, asked[0]))
				wantErrNaming(t, err, "CacheOptions.Key")
				equal(t, "whether it passes for not found", errors.Is(err, tiered.ErrNotFound), false)

				mended := newCache(a, tiered.CacheOptions[string, string]{Name: "mended", LoadMany: table, Key: fold})
				got, err := mended.GetMany(a.ctx, asked)
				check(t, err)
				equal(t, "the row, once Key folds too", fold(got[asked[0]]), fold(asked[0]))
			})
		})
	}
}

func TestMissingKeyIsStillNotFoundBesideSimilarOrExtraRows(t *testing.T) {
	onEach(t, 1, func(t *testing.T, f *fleet) {
		a := f.instances[0]
		table := map[string]string{"EUR": "euro", "USD": "dollar", "JPY": "yen"}
		exact := newCache(a, tiered.CacheOptions[string, string]{Name: "exact", Admit: tiered.AdmitNone, LoadMany: collated(strings.Clone, "EUR")})
		whole := newCache(a, tiered.CacheOptions[string, string]{
			Name: "whole", Admit: tiered.AdmitNone,
			LoadMany: func(context.Context, []string) (map[string]string, error) { return maps.Clone(table), nil },
		})
		for cache, missing := range map[*tiered.Cache[string, string]]string{exact: "eur", whole: "XXX"} {
			got, err := cache.GetMany(a.ctx, []string{"EUR", missing})
			check(t, err)
			equal(t, "rows", len(got), 1)
			entry, err := cache.GetEntry(a.ctx, missing)
			wantErr(t, err, tiered.ErrNotFound)
			equal(t, "source", entry.Source, viaRedis)
		}
		parents := newCache(a, tiered.CacheOptions[int, string]{
			Name: "parent", LoadMany: func(context.Context, []int) (map[int]string, error) { return map[int]string{7: "root"}, nil },
		})
		wantErr(t, errOf(parents.Get(a.ctx, 1)), tiered.ErrNotFound)
	})
}
