package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/tiered"
)

// handle writes keys that are spelled already.
type handle = tiered.CacheWriter[keys.Spelled]

// warnings passes on a Writer's, such as that the ACL forbids the bus. The command has judged the cache's name itself.
type warnings struct{ slog.Handler }

func (w warnings) Handle(ctx context.Context, r slog.Record) error {
	if describe.IsComplaint(r.Message) {
		return nil
	}
	return w.Handler.Handle(ctx, r)
}

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.Handler.WithAttrs(attrs)}
}

// judged leaves out ErrMismatch. The command has chosen its cache and scope from the descriptions itself, or been forced.
func judged(err error) error {
	if errors.Is(err, tiered.ErrMismatch) && !errors.Is(err, tiered.ErrDeferred) {
		return nil
	}
	return err
}

// write returns nil only if Redis has confirmed all that do wrote. Its handle keeps a write in mind for as long as any
// of caches would.
func (s *session) write(name, tenant string, caches describe.Catalog, do func(*tiered.Writer, *handle) error) error {
	t := &s.line.Target
	w, err := tiered.NewWriter(s.rdb, tiered.Options{
		Service: t.Service, RedisTimeout: t.Timeout, Tenant: func(context.Context) string { return tenant },
		Logger: slog.New(warnings{slog.NewTextHandler(s.err, &slog.HandlerOptions{Level: slog.LevelWarn})}),
	})
	if err != nil {
		return err
	}
	opts := tiered.CacheWriterOptions[keys.Spelled]{Name: name, Scope: tiered.ScopeGlobal}
	if tenant != "" {
		opts.Scope = tiered.ScopeTenant
	}
	opts.Copies = mostCopies(caches)
	for _, d := range caches {
		opts.FenceTTL, opts.ReplicaLag = max(opts.FenceTTL, d.FenceTTL.Duration()), max(opts.ReplicaLag, d.ReplicaLag.Duration())
	}
	h, err := tiered.NewCacheWriter(w, opts)
	if err == nil {
		err = judged(do(w, h))
	}
	if closing := w.Close(); err == nil {
		err = closing
	}
	if err != nil {
		// Its words would promise a retry, which ends with this process.
		cause := strings.TrimPrefix(err.Error(), tiered.ErrDeferred.Error()+": ")
		return fmt.Errorf("the write was not confirmed, so old values may still be served; run this again: %s", cause)
	}
	return nil
}

// mostCopies is how many key copies some instance of caches may read.
func mostCopies(caches describe.Catalog) (most int) {
	for _, d := range caches {
		most = max(most, min(d.Copies, keys.MaxCopies))
	}
	return most
}

// done is the result of a write to more than single keys.
type done struct {
	Did        string   `json:"did"`
	Cache      string   `json:"cache,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Tenant     string   `json:"tenant,omitempty"`
}

func forTenant(tenant string) string {
	if tenant == "" {
		return ""
	}
	return " for tenant " + word(tenant)
}

// only narrows the catalog to the caches that a write can reach, and fails if there are none.
func (s *session) only(none string, reached func(describe.Cache) bool) (describe.Catalog, error) {
	catalog, err := s.forcedCatalog()
	some := slices.DeleteFunc(slices.Clone(catalog), func(d describe.Cache) bool { return !reached(d) })
	if err == nil && len(some) == 0 && !s.line.Force {
		err = s.undescribed(catalog, none)
	}
	return some, err
}

// anyCache names the handle of a write that belongs to no one cache.
const anyCache = "nearcache"

type bumpCmd struct {
	Namespaces []string `arg:"" name:"namespace" help:"As CacheOptions.Namespaces returns it."`
}

func (bumpCmd) Help() string {
	return "Namespaces are not described, so a mistyped one invalidates nothing: check with inspect --namespace."
}

func (c bumpCmd) Run(s *session) error {
	if slices.Contains(c.Namespaces, "") {
		return badInput("a namespace is empty, as an unset variable would leave it")
	}
	tenant, none := s.line.Tenant, "no global cache has namespaces, and a tenant's cache needs --tenant"
	if tenant != "" {
		none = "no tenant's cache has namespaces, and a global cache takes no --tenant"
	}
	caches, err := s.only(none, func(d describe.Cache) bool { return d.Namespaces && d.Tenant == (tenant != "") })
	if err != nil {
		return err
	}
	err = s.write(anyCache, tenant, caches, func(_ *tiered.Writer, h *handle) error { return h.Bump(s.ctx, c.Namespaces...) })
	if err != nil {
		return err
	}
	said := "Bumped " + list(c.Namespaces) + forTenant(tenant)
	if len(caches) > 0 {
		said += ", in " + list(caches.Names())
	}
	return emit(s, done{Did: "bump", Namespaces: c.Namespaces, Tenant: tenant}, said+".")
}

type clearCmd struct {
	Cache string `arg:"" help:"The cache's name."`
	Yes   bool   `short:"y" help:"Do not ask. It asks only on a terminal."`
}

func (c clearCmd) Run(s *session) error {
	if s.line.Tenant != "" {
		return badInput("clear covers every tenant: leave out --tenant, or use drop-tenant")
	}
	cache, err := s.cache(c.Cache)
	if err != nil {
		return err
	}
	what := word(c.Cache)
	if slices.ContainsFunc(cache, func(d describe.Cache) bool { return d.Tenant }) {
		what += " for every tenant"
	}
	if s.terminal && !c.Yes {
		fmt.Fprintf(s.err, "Clear %s, in service %s? Every key will be loaded from the origin again. [y/N] ", what, word(s.line.Target.Service))
		answer, _ := bufio.NewReader(s.in).ReadString('\n') // the end of the input is a no
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("nothing was cleared")
		}
	}
	if err := s.write(c.Cache, "", cache, func(_ *tiered.Writer, h *handle) error { return h.Clear(s.ctx) }); err != nil {
		return err
	}
	return emit(s, done{Did: "clear", Cache: c.Cache}, "Cleared "+what+".")
}

type dropTenantCmd struct {
	ID string `arg:"" help:"As Options.Tenant returns it."`
}

func (c dropTenantCmd) Run(s *session) error {
	if c.ID == "" {
		return badInput("the tenant is empty")
	} else if s.line.Tenant != "" && s.line.Tenant != c.ID {
		return badInput("--tenant is %q, but the tenant to drop is %q", s.line.Tenant, c.ID)
	}
	caches, err := s.only("no cache is kept for each tenant", func(d describe.Cache) bool { return d.Tenant })
	if err != nil {
		return err
	}
	err = s.write(anyCache, c.ID, caches, func(w *tiered.Writer, _ *handle) error { return w.DropTenant(s.ctx, c.ID) })
	if err != nil {
		return err
	}
	return emit(s, done{Did: "drop-tenant", Tenant: c.ID}, "Dropped all that was cached"+forTenant(c.ID)+".")
}
