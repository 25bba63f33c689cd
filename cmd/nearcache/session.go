package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
)

// session is what every command works with.
type session struct {
	console
	ctx  context.Context
	line *commandLine

	rdb  redis.UniversalClient
	keys keys.Service
	link *link.Link
}

func (s *session) connect() (err error) {
	t := &s.line.Target
	if s.rdb, err = t.open(s.ctx); err != nil {
		return err
	}
	s.keys = keys.NewService(t.Service)
	s.link, err = link.New(s.rdb, link.Options{Timeout: t.Timeout, ProbeKey: s.keys.Own("probe"), Breaker: func(string, error) {}})
	return err
}

func (s *session) close() {
	if s.link != nil {
		s.link.Close()
	}
	if s.rdb != nil {
		s.rdb.Close()
	}
}

func (s *session) catalog() (describe.Catalog, error) {
	// The link would hide why a Cluster gives no slot map, or why a server cannot be dialed.
	if err := s.rdb.Get(s.ctx, describe.Key(s.keys, s.link.Sharded())).Err(); err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, fmt.Errorf("cannot read from Redis: %w", err)
	}
	catalog, err := describe.Read(s.ctx, s.link, s.keys)
	if err != nil {
		return nil, fmt.Errorf("cannot read from Redis: %w", err)
	}
	return catalog, nil
}

// forcedCatalog is catalog, but under --force it does without.
func (s *session) forcedCatalog() (describe.Catalog, error) {
	catalog, err := s.catalog()
	if err != nil && s.line.Force {
		s.note("%v", err)
		return nil, nil
	}
	return catalog, err
}

// undescribed is the error for something that the catalog lacks.
func (s *session) undescribed(catalog describe.Catalog, what string) error {
	if len(catalog) == 0 {
		return badInput("%s. %s --force goes ahead all the same", what, s.noCaches())
	}
	return badInput("%s. The caches are: %s. --force goes ahead all the same", what, list(catalog.Names()))
}

func (s *session) noCaches() string {
	return fmt.Sprintf("Service %q describes no cache in database %d: check both, and that an instance runs.",
		s.line.Target.Service, s.link.DB())
}

// cache returns the descriptions of one cache. Under --force it makes one up for a cache that has none.
func (s *session) cache(name string) (describe.Catalog, error) {
	if name == "" {
		return nil, badInput("the cache's name is empty")
	}
	catalog, err := s.forcedCatalog()
	if found := catalog.Named(name); err != nil || len(found) > 0 {
		return found, err
	}
	if s.line.Force {
		return describe.Catalog{{Name: name, Tenant: s.line.Tenant != ""}}, nil
	}
	what := fmt.Sprintf("no instance describes a cache %q", name)
	if near := catalog.Near(name); len(near) > 0 {
		what += fmt.Sprintf(" (did you mean %s?)", word(near[0]))
	}
	return nil, s.undescribed(catalog, what)
}

// madeUp tells a description that --force stands in for.
func madeUp(d describe.Cache) bool { return d.Key == nil }

// tenants is where a cache's keys are: under --tenant, under "" for a global cache, or both while a deploy changes its scope.
func (s *session) tenants(cache describe.Catalog) (tenants []string, err error) {
	if slices.ContainsFunc(cache, func(d describe.Cache) bool { return !d.Tenant }) {
		tenants = append(tenants, "")
	}
	switch tenanted := slices.ContainsFunc(cache, func(d describe.Cache) bool { return d.Tenant }); {
	case tenanted && s.line.Tenant == "":
		return nil, badInput("cache %q is kept for each tenant: give --tenant", cache[0].Name)
	case tenanted:
		tenants = append(tenants, s.line.Tenant)
	case s.line.Tenant != "":
		s.note("cache %q is the same for every tenant, so --tenant has no effect", cache[0].Name)
	}
	return tenants, nil
}

func list(names []string) string {
	words := make([]string, len(names))
	for i, name := range names {
		words[i] = word(name)
	}
	return strings.Join(words, ", ")
}
