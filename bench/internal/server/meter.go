package server

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Traffic is what clients have exchanged with Redis.
type Traffic struct {
	Commands      int64
	RoundTrips    int64
	BytesSent     int64
	BytesReceived int64
}

// Meter counts on the clients' side, so it adds no hop, and sees nobody else's use of the server.
type Meter struct{ commands, roundTrips, sent, received atomic.Int64 }

// Take returns the traffic since the last call.
func (m *Meter) Take() Traffic {
	return Traffic{m.commands.Swap(0), m.roundTrips.Swap(0), m.sent.Swap(0), m.received.Swap(0)}
}

// DialHook implements redis.Hook.
func (m *Meter) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements redis.Hook.
func (m *Meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.commands.Add(1)
		m.roundTrips.Add(1)
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook implements redis.Hook.
func (m *Meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		m.commands.Add(int64(len(cmds)))
		m.roundTrips.Add(1)
		return next(ctx, cmds)
	}
}

func (m *Meter) dialer(secure *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		conn = meteredConn{conn.(socket), m}
		if secure != nil {
			conn = tls.Client(conn, secure)
		}
		return conn, nil
	}
}

// socket keeps the method that go-redis checks idle connections with, so that a metered client costs what any does.
type socket interface {
	net.Conn
	syscall.Conn
}

type meteredConn struct {
	socket
	meter *Meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	c.meter.received.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	n, err := c.socket.Write(p)
	c.meter.sent.Add(int64(n))
	return n, err
}
