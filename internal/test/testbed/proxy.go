package testbed

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Proxy is the network between one instance and all of its servers. It counts what passes, and injects faults.
// A client uses it through ClientOptions.Proxy, Dial or Listen.
type Proxy struct {
	commands, roundTrips, sent, received, messages atomic.Int64

	running sync.WaitGroup

	mu        sync.Mutex // guards all below
	closed    bool
	listeners []net.Listener
	links     map[*link]struct{}
	faults    []*fault // replaced, never changed in place
}

// NewProxy returns a proxy with no faults.
func NewProxy() *Proxy { return &Proxy{links: map[*link]struct{}{}} }

// Counts is the traffic that a Proxy has seen, handshakes and heartbeats included.
type Counts struct {
	Commands      int64
	RoundTrips    int64 // requests, or pipelines, sent on a connection that was not waiting for a reply
	BytesSent     int64 // by the client
	BytesReceived int64
	Messages      int64 // published messages that the server sent, even if Deafen then dropped them
}

// Counts returns the traffic since NewProxy.
func (p *Proxy) Counts() Counts {
	return Counts{p.commands.Load(), p.roundTrips.Load(), p.sent.Load(), p.received.Load(), p.messages.Load()}
}

// proxiedConn gives the server as its peer, because a Sentinel client compares that with the primary's address.
type proxiedConn struct {
	*net.TCPConn
	server net.Addr
}

func (c proxiedConn) RemoteAddr() net.Addr { return c.server }

// Dial connects to a loopback server through the proxy. It suits the Dialer of any go-redis client.
func (p *Proxy) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	server, err := p.dialServer(ctx, addr)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair()
	if err != nil {
		server.Close()
		return nil, err
	}
	p.join(far, server, addr)
	return proxiedConn{near, server.RemoteAddr()}, nil
}

// socketPair is net.Pipe with the kernel's buffers, which a pipelining client counts on.
func socketPair() (near *net.TCPConn, far net.Conn, err error) {
	l, err := net.Listen("tcp", address(0))
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	if near, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)); err != nil {
		return nil, nil, err
	}
	if far, err = l.Accept(); err != nil {
		near.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// Listen returns an address that leads to one server through the proxy, for clients that take no Dialer.
func (p *Proxy) Listen(server string) (string, error) {
	if err := checkLoopback(server); err != nil {
		return "", err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return "", net.ErrClosed
	}
	l, err := net.Listen("tcp", address(0))
	if err != nil {
		return "", err
	}
	p.listeners = append(p.listeners, l)
	p.running.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			if conn, err := p.dialServer(context.Background(), server); err == nil {
				p.join(client, conn, server)
			} else {
				client.Close()
			}
		}
	})
	return l.Addr().String(), nil
}

func checkLoopback(addr string) error {
	if parsed, err := netip.ParseAddrPort(addr); err != nil || !parsed.Addr().IsLoopback() {
		return fmt.Errorf("testbed: a proxy leads only to a loopback IP and port, not to %q", addr)
	}
	return nil
}

func (p *Proxy) dialServer(ctx context.Context, addr string) (net.Conn, error) {
	if err := checkLoopback(addr); err != nil {
		return nil, err
	}
	if err := p.admit(ctx, addr); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// admit has a dial suffer SlowDials and Refuse.
func (p *Proxy) admit(ctx context.Context, addr string) error {
	for _, f := range p.currentFaults() {
		if f.kind == slowDial && f.covers(addr) {
			select {
			case <-time.After(f.delay):
			case <-f.healed:
			case <-ctx.Done():
				return &net.OpError{Op: "dial", Net: "tcp", Err: ctx.Err()}
			}
		}
	}
	if slices.ContainsFunc(p.currentFaults(), func(f *fault) bool { return f.refuses(addr) }) {
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	return nil
}

func (p *Proxy) join(client, server net.Conn, addr string) {
	l := &link{proxy: p, addr: addr, client: client, server: server, cutOff: make(chan struct{}), left: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || slices.ContainsFunc(p.faults, func(f *fault) bool { return f.refuses(addr) }) {
		l.cut()
		return
	}
	p.links[l] = struct{}{}
	p.running.Go(func() {
		l.run()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	})
}

// Close cuts every connection and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	for _, f := range p.currentFaults() {
		if f.kind == slowDial {
			f.heal()
		}
	}
	p.mu.Lock()
	p.closed = true
	for _, l := range p.listeners {
		l.Close()
	}
	p.mu.Unlock()
	p.Cut()
	p.running.Wait()
}
