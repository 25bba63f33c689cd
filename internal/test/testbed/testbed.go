// Package testbed starts Redis servers on loopback or in memory, and puts faults between them and their clients.
//
// Constructors return errors, for the harness; the helpers that take a testing.TB are for tests.
// On Linux a server dies with the process that started it. Elsewhere only Close ends it.
package testbed

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is anything that a client can connect to: an *Embedded, a *Server, a *Sentinel or a *Cluster.
type Redis interface {
	// Client returns a new client, which the caller closes.
	Client(ClientOptions) redis.UniversalClient
	// Addrs lists the servers that hold data, replicas included.
	Addrs() []string
	Close()
}

// ClientOptions is what a client may vary. All else is go-redis's default.
type ClientOptions struct {
	Proxy              *Proxy // carries every connection, if set
	Protocol           int    // 2 or 3; default 3
	Username, Password string
	DB                 int
	TLS                bool // to a terminator in front of the proxy or server; not in a bubble
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func (o ClientOptions) dialer() (dial dialFunc) {
	if o.Proxy != nil {
		dial = o.Proxy.Dial
	}
	if o.TLS {
		return throughTLS(dial)
	}
	return dial
}

func (o ClientOptions) single(addr string) *redis.Client { return o.through(addr, o.dialer()) }

// through is a client whose connections all come from dial.
func (o ClientOptions) through(addr string, dial func(context.Context, string, string) (net.Conn, error)) *redis.Client {
	return o.apply(&redis.Options{Addr: addr, Dialer: dial})
}

// apply completes opts, which say how to reach a server, and makes the client.
func (o ClientOptions) apply(opts *redis.Options) *redis.Client {
	opts.Protocol, opts.Username, opts.Password, opts.DB = o.Protocol, o.Username, o.Password, o.DB
	return redis.NewClient(opts)
}

// patience bounds each wait for a server. It is long because test machines are busy.
const patience = time.Minute

// await polls until ready returns nil. If time runs out, it reports ready's last error.
func await(ctx context.Context, what string, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("testbed: waiting for %s: %w: %w", what, ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
