package tieredtest

import (
	"context"
	"net"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// memoryRedis is a miniredis, and the pipes that lead to it.
type memoryRedis struct {
	server  *miniredis.Miniredis
	senders sync.WaitGroup

	mu    sync.Mutex // guards what follows
	down  bool
	conns []net.Conn
}

func newMemoryRedis() *memoryRedis {
	server := miniredis.NewMiniRedis()
	server.ClockTTL(true)
	return &memoryRedis{server: server}
}

func (m *memoryRedis) client() *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: "tieredtest", Dialer: m.dial,
		// With these on, go-redis looks the address up in DNS, whatever the Dialer.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}

func (m *memoryRedis) dial(context.Context, string, string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		// A dead connection fails at once. After failed dials go-redis would back off, for up to a second.
		conn, server := net.Pipe()
		return conn, server.Close()
	}
	pipe, err := m.server.Dial()
	if err != nil {
		return nil, err
	}
	conn := &bufferedConn{Conn: pipe, changed: sync.NewCond(new(sync.Mutex))}
	m.senders.Go(conn.send)
	m.conns = append(m.conns, conn)
	return conn, nil
}

func (m *memoryRedis) setDown(down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down = down; down {
		for _, conn := range m.conns {
			_ = conn.Close() // a pipe's never fails
		}
		m.conns = nil
	}
}

func (m *memoryRedis) isDown() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.down
}

func (m *memoryRedis) close() {
	m.setDown(true)
	m.senders.Wait()
	m.server.Close()
}

// bufferedConn gives a pipe the send buffer of a socket. Without one, a client that is still writing a long pipeline
// and a server that is writing its first reply wait for each other.
type bufferedConn struct {
	net.Conn
	changed *sync.Cond // its lock guards what follows
	queued  []byte
	closed  bool
}

func (c *bufferedConn) Write(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.queued = append(c.queued, p...)
	c.changed.Signal()
	return len(p), nil
}

func (c *bufferedConn) Close() error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.closed = true
	c.changed.Signal()
	return c.Conn.Close()
}

// send passes on what Write has queued, until either end closes.
func (c *bufferedConn) send() {
	for {
		c.changed.L.Lock()
		for len(c.queued) == 0 && !c.closed {
			c.changed.Wait()
		}
		queued := c.queued
		c.queued = nil
		c.changed.L.Unlock()
		if _, err := c.Conn.Write(queued); err != nil {
			return
		}
	}
}
