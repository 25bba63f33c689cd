// Package server reaches the Redis that the harness runs on, and counts the traffic to it.
package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// probePatience is how long an unreachable server holds up the error.
const probePatience = 3 * time.Second

// Server is one Redis.
type Server struct {
	// Prefix begins every key of this run, and of no other.
	Prefix string

	options  redis.Options
	embedded *testbed.Embedded
}

// Open checks the server at host:port or at a redis:// URL. With no address, it starts a miniredis in this process.
func Open(ctx context.Context, address string) (*Server, error) {
	s := &Server{Prefix: "nearcache-bench-" + strings.ToLower(rand.Text()[:8])}
	if address == "" {
		var err error
		if s.embedded, err = testbed.StartEmbedded(100 * time.Millisecond); err != nil {
			return nil, err
		}
		s.options.Addr = s.embedded.Addr()
		return s, nil
	}
	if err := s.parse(address); err != nil {
		return nil, fmt.Errorf("want host:port or a redis:// URL: %w", err)
	}
	if err := s.probe(ctx); err != nil {
		return nil, fmt.Errorf("cannot use Redis at %s: %w", s.options.Addr, err)
	}
	return s, nil
}

func (s *Server) parse(address string) error {
	if !strings.Contains(address, "://") {
		s.options.Addr = address
		if strings.Contains(address, "@") {
			return errors.New("credentials need the URL")
		}
		_, _, err := net.SplitHostPort(address)
		return err
	}
	options, err := redis.ParseURL(address)
	if bad, ok := errors.AsType[*url.Error](err); ok {
		return bad.Err // without the URL, which may hold a password
	} else if err != nil {
		return err
	}
	s.options = *options
	return nil
}

// probe deletes two of this run's keys, which a replica refuses, and so does a Cluster node, as their slots differ.
func (s *Server) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	options := s.options
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = -1, 1, true
	rdb := redis.NewClient(&options)
	defer rdb.Close()
	err := rdb.Del(ctx, s.Prefix+":{a}", s.Prefix+":{b}").Err()
	if redis.HasErrorPrefix(err, "CROSSSLOT") || redis.HasErrorPrefix(err, "MOVED") {
		return errors.New("it is a Cluster node, and the harness needs a single server")
	}
	return err
}

// Embedded reports whether the server is a miniredis in this process.
func (s *Server) Embedded() bool { return s.embedded != nil }

// String names the server, without credentials.
func (s *Server) String() string {
	if s.Embedded() {
		return "embedded miniredis"
	}
	return "Redis at " + s.options.Addr
}

// Client returns a client whose traffic m counts, with a connection for each of so many callers.
func (s *Server) Client(m *Meter, callers int) *redis.Client {
	const spare = 8 // for the bus, and for nearcache's kinds of batch
	options := s.options
	options.PoolSize, options.Dialer = callers+spare, m.dialer(options.TLSConfig)
	rdb := redis.NewClient(&options)
	rdb.AddHook(m)
	return rdb
}

// Release drops an embedded server's keys, which would slow the next way. It does nothing to any other server.
func (s *Server) Release() {
	if s.Embedded() {
		s.embedded.FlushAll()
	}
}

// Close stops an embedded server. On any other, the run's keys are left to expire.
func (s *Server) Close() {
	if s.Embedded() {
		s.embedded.Close()
	}
}
