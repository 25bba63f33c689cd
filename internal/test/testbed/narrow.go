package testbed

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Narrow is a server at the end of a link that carries only so many bytes a second, each way, for all of a client's
// connections together. Its clients take no Proxy, which would pass each value on in one piece.
type Narrow struct {
	*Server
	BytesPerSecond int
}

// Client implements Redis.
func (n Narrow) Client(o ClientOptions) redis.UniversalClient {
	up, down := &wire{rate: n.BytesPerSecond}, &wire{rate: n.BytesPerSecond}
	return o.through(n.Addr(), func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return narrowConn{conn, up, down}, nil
	})
}

// wire is one direction of a Narrow's link.
type wire struct {
	rate   int
	mu     sync.Mutex // guards freeAt
	freeAt time.Time
}

// packet is how much a connection may send before another gets a turn.
const packet = 64 << 10

func (w *wire) carry(bytes int) {
	w.mu.Lock()
	if now := time.Now(); w.freeAt.Before(now) {
		w.freeAt = now
	}
	w.freeAt = w.freeAt.Add(time.Duration(bytes) * time.Second / time.Duration(w.rate))
	wait := time.Until(w.freeAt)
	w.mu.Unlock()
	time.Sleep(wait)
}

type narrowConn struct {
	net.Conn
	up, down *wire
}

func (c narrowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), packet)])
	c.down.carry(n)
	return n, err
}

func (c narrowConn) Write(p []byte) (sent int, err error) {
	for sent < len(p) && err == nil {
		n := min(len(p)-sent, packet)
		c.up.carry(n)
		n, err = c.Conn.Write(p[sent : sent+n])
		sent += n
	}
	return sent, err
}
