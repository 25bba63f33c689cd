package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/pubsub"
)

type watchCmd struct {
	Cache      string        `arg:"" optional:"" help:"Show only writes that may cover this cache."`
	Keys       []string      `arg:"" name:"key" optional:"" help:"Show only writes that may cover these keys, and name them."`
	Namespaces []string      `name:"namespace" sep:"none" placeholder:"NAME" help:"A namespace to name when it is bumped."`
	For        time.Duration `placeholder:"DURATION" help:"Stop after this long."`
	Count      uint          `placeholder:"N" help:"Stop after this many lines."`
	Spelling   spelling      `embed:""`
}

func (watchCmd) Help() string {
	return "The bus carries marks, which are hashes. A mark shows its cache, but not its key, namespace or tenant: those are named only if you give them.\n\n" + keyHelp
}

type event struct {
	Time   time.Time `json:"time"`
	Kind   string    `json:"kind"` // key, bump, clear, everything or gap
	Mark   string    `json:"mark,omitempty"`
	Caches []string  `json:"caches,omitempty"` // more than one if they share a mark
	Name   string    `json:"name,omitempty"`   // of the record, namespace or tenant; for a gap, its cause
}

func (e event) String() string {
	words := []string{e.Time.Format("15:04:05.000"), fmt.Sprintf("%-5s", e.Kind)}
	if e.Caches != nil {
		words = append(words, list(e.Caches))
	}
	if e.Name != "" {
		words = append(words, e.Name)
	} else if e.Kind != "everything" && (e.Kind != "clear" || e.Caches == nil) {
		words = append(words, "mark "+e.Mark)
	}
	return strings.Join(words, "  ")
}

// lookout names marks, and picks those that the user asked for.
type lookout struct {
	caches   []keys.Cache
	known    map[keys.Mark]string
	only     string // a cache, if set
	onlyKeys bool
}

func (l *lookout) learn(service keys.Service, names []string) {
	for _, name := range names {
		if !slices.ContainsFunc(l.caches, func(c keys.Cache) bool { return c.Name == name }) {
			l.caches = append(l.caches, service.Cache(name))
		}
	}
}

func (l *lookout) see(mark keys.Mark) (e event, wanted bool) {
	kinds := [...]string{"key", "bump", "clear", "everything"} // by a mark's last two bits
	e = event{Time: time.Now(), Kind: kinds[mark%4], Mark: fmt.Sprintf("%016x", uint64(mark)), Name: l.known[mark]}
	for _, c := range l.caches {
		if mark == c.Mark || mark.KeyOf(c.Mark) {
			e.Caches = append(e.Caches, c.Name)
		}
	}
	switch {
	case l.only == "" || e.Kind == "bump" || e.Kind == "everything":
		return e, true
	case e.Kind == "key" && l.onlyKeys:
		return e, e.Name != ""
	}
	return e, slices.Contains(e.Caches, l.only)
}

func (c watchCmd) lookout(s *session) (*lookout, error) {
	l, tenant := &lookout{known: map[keys.Mark]string{}, only: c.Cache, onlyKeys: len(c.Keys) > 0}, s.line.Tenant
	catalog, err := s.forcedCatalog()
	if err != nil {
		return nil, err
	} else if len(catalog) == 0 && c.Cache == "" {
		s.note("%s", s.noCaches())
	}
	l.learn(s.keys, catalog.Names())
	if tenant != "" {
		l.known[keys.GroupMark(s.keys.TenantToken(tenant))] = "tenant " + word(tenant)
	}
	for _, namespace := range c.Namespaces {
		for _, tenant := range []string{"", tenant} {
			l.known[keys.GroupMark(s.keys.NamespaceToken(tenant, namespace))] = "namespace " + word(namespace) + forTenant(tenant)
		}
	}
	if c.Cache == "" {
		return l, nil
	}
	cache, err := s.cache(c.Cache)
	if l.learn(s.keys, []string{c.Cache}); err != nil || !l.onlyKeys {
		return l, err
	}
	tenants, err := s.tenants(cache)
	if err != nil {
		return nil, err
	}
	names := s.keys.Cache(c.Cache)
	for _, typed := range c.Keys {
		spellings, err := c.Spelling.spell(cache, typed, false)
		if err != nil {
			return nil, err
		}
		for _, tenant := range tenants {
			for _, spelled := range spellings {
				record := names.Record(tenant, spelled)
				l.known[names.RecordMark(record)] = record
			}
		}
	}
	return l, nil
}

func (c watchCmd) Run(s *session) error {
	const staleness, backlog, relearn = 3 * time.Second, 1 << 16, 15 * time.Second
	l, err := c.lookout(s)
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(s.ctx)
	type heard struct {
		mark keys.Mark
		gap  string
	}
	news, faults := make(chan heard, backlog), make(chan error, 1)
	hear := func(h heard) {
		select {
		case news <- h:
		case <-ctx.Done():
		}
	}
	fault := func(err error) {
		select {
		case faults <- err:
		default:
		}
	}
	bus := pubsub.New(s.link, s.keys.Own("bus"), pubsub.Options{
		MaxStaleness: staleness, Peers: describe.NewCensus(s.link, s.keys), Denied: func(_ string, cause error) { fault(cause) },
	})
	listener := bus.Listen(pubsub.Events{
		Drop: func(mark uint64) { hear(heard{mark: keys.Mark(mark)}) },
		Flush: func(why string) {
			if why != "" {
				hear(heard{gap: why})
			}
		},
		Vouch: func(mono.Time) {}, Heard: func(time.Duration) {}, Fault: fault,
	})
	defer listener.Close()
	defer stop()
	connecting, cancel := context.WithTimeout(ctx, s.link.Timeout(link.Write))
	defer cancel()
	if err := listener.Sync(connecting); err != nil {
		return fmt.Errorf("cannot hear the bus: %w", err)
	}
	s.note("watching the bus of %s", word(s.line.Target.Service))

	var end <-chan time.Time
	if c.For != 0 {
		end = time.After(c.For)
	}
	for shown, again := uint(0), time.Tick(relearn); c.Count == 0 || shown < c.Count; {
		select {
		case <-ctx.Done():
			return nil
		case <-end:
			return nil
		case err := <-faults:
			if strings.Contains(err.Error(), "NOPERM") { // waiting will not mend that
				return fmt.Errorf("cannot hear the bus: %w", err)
			}
			s.note("the bus is failing: %v", err)
		case <-again:
			catalog, _ := describe.Read(ctx, s.link, s.keys) // the listener reports a fault
			l.learn(s.keys, catalog.Names())
		case h := <-news:
			e, wanted := l.see(h.mark)
			if h.gap != "" {
				e, wanted = event{Time: e.Time, Kind: "gap", Name: h.gap}, true
			}
			if !wanted {
				continue
			}
			if err := emit(s, e, e.String()); err != nil {
				return err
			}
			shown++
		}
	}
	return nil
}
