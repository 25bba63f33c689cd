package tiered

import (
	"fmt"
	"log/slog"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/logs"
	"github.com/nearcache/nearcache/internal/writes"
	"github.com/nearcache/nearcache/internal/writes/repair"
	"github.com/nearcache/nearcache/pubsub"
	"github.com/nearcache/nearcache/remote"
)

// service is the way to one service's keys in Redis, which a Client and a Writer both have.
type service struct {
	opts   Options
	keys   keys.Service
	log    *logs.Logger
	hooks  *observers
	link   *link.Link
	store  *remote.Store
	bus    *pubsub.Bus
	writes *writes.Path
	census *describe.Census

	intents *writes.Intents
}

// newService takes drop, which applies a write to what this instance holds.
func newService(rdb redis.UniversalClient, opts Options, drop func(keys.Mark)) (*service, error) {
	if err := opts.complete(); err != nil {
		return nil, fmt.Errorf("tiered: Options.%w", err)
	}
	s := &service{opts: opts, keys: keys.NewService(opts.Service), log: logs.New(opts.Logger.With("service", opts.Service))}
	s.hooks = new(observers)
	var err error
	s.link, err = link.New(rdb, link.Options{Timeout: opts.RedisTimeout, ProbeKey: s.keys.Own("probe"), Breaker: s.logBreaker})
	if err != nil {
		return nil, fmt.Errorf("tiered: %w", err)
	}
	s.store = remote.New(s.link)
	s.census = describe.NewCensus(s.link, s.keys)
	s.bus = pubsub.New(s.link, s.keys.Own("bus"), pubsub.Options{MaxStaleness: opts.MaxStaleness, Peers: s.census, Denied: s.logDenied})
	s.writes = writes.New(writes.Options{
		Link: s.link, Store: s.store, Bus: s.bus, Log: s.log, Copies: s.census, Peers: s.census, Drop: drop, Observe: s.hooks.startWrite,
		Repair: repair.Options{Keys: s.keys, MaxStaleness: opts.MaxStaleness},
	})
	s.intents = writes.NewIntents(s.writes)
	return s, nil
}

func (s *service) logBreaker(addr string, cause error) {
	if cause != nil {
		s.log.Warn("Redis does not answer; its keys are read from the origin", slog.String("shard", addr), cause)
	} else {
		s.log.Log(slog.LevelInfo, "Redis answers again", slog.String("shard", addr))
	}
}

func (s *service) logDenied(channel string, cause error) {
	s.log.Warn("Redis forbids the bus, so other instances see a write only after MaxStaleness; grant it, "+
		"leaving out the channel for a user with allchannels, with ACL SETUSER <user> &"+channel+" +subscribe +publish", slog.String("channel", channel), cause)
}

func (s *service) tenantBump(tenant string) ([]remote.Write, error) {
	if tenant == "" {
		return nil, fmt.Errorf("%w: DropTenant was given an empty string", ErrNoTenant)
	}
	token := s.keys.TenantToken(tenant)
	return []remote.Write{s.writes.Bump(token, keys.GroupMark(token))}, nil
}

// hasStrictCache reports whether this instance knows of one, its own or another's.
func (s *service) hasStrictCache() bool { return s.bus.MayBeStrict(keys.Everything) }
