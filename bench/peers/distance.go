package main

import (
	"context"
	"net"
	"time"
)

// A distance is what a network adds to each round trip.
type distance time.Duration

// sameZone makes a trip of about 200 µs, with the 40 or so that loopback takes.
const sameZone = distance(160 * time.Microsecond)

func (d distance) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return distantConn{conn.(*net.TCPConn), time.Duration(d)}, nil
}

type distantConn struct {
	*net.TCPConn
	delay time.Duration
}

// Write spins, since a sleep in an idle Go program takes a millisecond at least. So it suits only a lone caller.
func (c distantConn) Write(data []byte) (int, error) {
	for due := time.Now().Add(c.delay); time.Now().Before(due); {
	}
	return c.TCPConn.Write(data)
}
