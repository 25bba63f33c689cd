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
	conns map[*process][]net.Conn
}

// process is a Client or a Writer, as Redis sees it.
type process struct {
	crashed bool // guarded by memoryRedis.mu
}

func (m *memoryRedis) client(p *process) *redis.Client {
	return redis.NewClient(piped.Options(func() (net.Conn, error) { return m.dial(p) }))
}

func (m *memoryRedis) dial(p *process) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down || p.crashed {
		// A dead connection fails at once. After failed dials go-redis would back off, for up to a second.
		conn, server := piped.Pipe()
		return conn, server.Close()
	}
	conn := m.server.Connect()
	m.conns[p] = append(m.conns[p], conn)
	return conn, nil
}

func (m *memoryRedis) setDown(down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down = down; down {
		for p := range m.conns {
			m.cut(p)
		}
	}
}

// crash cuts p off for good.
func (m *memoryRedis) crash(p *process) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.crashed = true
	m.cut(p)
}

// cut needs m.mu.
func (m *memoryRedis) cut(p *process) {
	for _, conn := range m.conns[p] {
		_ = conn.Close() // a pipe's never fails
	}
	delete(m.conns, p)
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
