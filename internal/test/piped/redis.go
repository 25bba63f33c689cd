// Package piped is a Redis in memory whose connections are pipes, for tests that run under [testing/synctest].
//
// Its invariant: it opens no socket, and blocks only in ways that let a bubble's fake clock go on.
package piped

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// Addr stands for the address of every Redis of this package. Its port is one that no socket can have.
const Addr = "127.0.0.1:0"

// poolSize is more connections than a test uses, so that no caller waits for one. go-redis times that wait with timers
// that the whole process shares, and a timer that crosses the edge of a bubble is a fatal error.
const poolSize = 1024

// Redis is a miniredis whose keys expire with the clock.
type Redis struct {
	*miniredis.Miniredis
	server *server.Server

	mu     sync.Mutex // guards closed, and keeps a dial from running into Close
	closed bool
}

// Start returns a Redis, which the caller closes after its clients. In a bubble, whose clock starts before the process
// did, it first moves that clock on to the present.
func Start() (*Redis, error) {
	time.Sleep(time.Millisecond - mono.Since(0))
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	first, err := m.Dial() // the only way to start a miniredis without a listener
	if err != nil {
		return nil, err
	}
	return &Redis{Miniredis: m, server: m.Server()}, first.Close()
}

// Connect opens a connection to the server. After Close it is a dead one, since go-redis may still be dialing.
func (r *Redis) Connect() net.Conn {
	near, far := Pipe()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		_ = far.Close()
	} else {
		r.server.ServeConn(far)
	}
	return near
}

// Close ends the server and its connections.
func (r *Redis) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Miniredis.Close()
}

// Options are those of a client whose connections all come from dial.
func Options(dial func() (net.Conn, error)) *redis.Options {
	return &redis.Options{
		Addr: Addr, PoolSize: poolSize,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return dial() },
		// miniredis has none, and go-redis would make a queue for them that grows with the pool.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// Tick makes what follows it later than what came before. On a fake clock, work takes no time.
func Tick() { time.Sleep(time.Microsecond) }
