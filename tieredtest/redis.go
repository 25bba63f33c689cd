package tieredtest

import (
	"net"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/piped"
)

// memoryRedis is a Redis in memory, and the pipes that lead to it.
type memoryRedis struct {
	server *piped.Redis

	mu    sync.Mutex // guards what follows
	down  bool
	conns []net.Conn
}

func (m *memoryRedis) client() *redis.Client { return redis.NewClient(piped.Options(m.dial)) }

func (m *memoryRedis) dial() (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		// A dead connection fails at once. After failed dials go-redis would back off, for up to a second.
		conn, server := piped.Pipe()
		return conn, server.Close()
	}
	conn := m.server.Connect()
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
	m.server.Close()
}
