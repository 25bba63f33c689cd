package testbed

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Gateway is a mock of a sharding proxy such as Envoy's, over two real servers. It takes MGET apart, and sends any
// other command, a script too, to the server of its first key.
type Gateway struct {
	Servers []*Server

	refuse   func(Command) string
	own      func(Command) string // the reply to a command that it answers itself, or ""
	reader   *Server              // if set, gets all plain reads
	listener net.Listener
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// RunGateway starts one for the length of a test. refuse, if set, returns the error that a command gets, or "".
func RunGateway(tb testing.TB, refuse func(Command) string) *Gateway {
	tb.Helper()
	return (&Gateway{Servers: []*Server{RunServer(tb), RunServer(tb)}, refuse: refuse}).run(tb)
}

// RunReadSplitter starts a Gateway over one primary, which sends plain reads to a replica that keeps up.
func RunReadSplitter(tb testing.TB) *Gateway {
	tb.Helper()
	RequireServer(tb)
	star, err := StartStar(1)
	closeLater(tb, star, err)
	return (&Gateway{Servers: []*Server{star.Server}, reader: star.Replicas[0]}).run(tb)
}

func (g *Gateway) run(tb testing.TB) *Gateway {
	tb.Helper()
	g.ctx, g.stop = context.WithCancel(context.Background())
	var err error
	g.listener, err = net.Listen("tcp", address(0))
	closeLater(tb, g, err)
	g.running.Go(func() {
		for {
			client, err := g.listener.Accept()
			if err != nil {
				return
			}
			g.running.Go(func() { _ = g.serve(client) }) // the client sees its connection end
		}
	})
	return g
}

// CrossSlotScripts makes a Gateway behave as Redis Enterprise is said to: MGET may span slots, and a script may not.
func CrossSlotScripts(c Command) string {
	if keys := c.scriptKeys(); len(slices.Compact(slices.Clone(keys))) > 1 {
		return "CROSSSLOT Keys in request don't hash to the same slot"
	}
	return ""
}

func (c Command) scriptKeys() []string {
	if c[0] != "eval" && c[0] != "evalsha" {
		return nil
	}
	n, _ := strconv.Atoi(c[2])
	return c[3 : 3+n]
}

// Client implements Redis.
func (g *Gateway) Client(o ClientOptions) redis.UniversalClient {
	return o.single(g.listener.Addr().String())
}

// Addrs implements Redis.
func (g *Gateway) Addrs() []string { return addrsOf(g.Servers) }

// Close implements Redis.
func (g *Gateway) Close() {
	g.listener.Close()
	g.stop()
	g.running.Wait()
}

// backend is a connection to one of a Gateway's servers.
type backend struct {
	net.Conn
	replies *bufio.Reader
}

func (b backend) ask(request []byte) ([]byte, error) {
	if _, err := b.Write(request); err != nil {
		return nil, err
	}
	return appendValue(nil, b.replies, nil)
}

type backends []backend

func (bs backends) of(key string) backend { return bs[crc32.ChecksumIEEE([]byte(key))%uint32(len(bs))] }

func (g *Gateway) serve(client net.Conn) error {
	ctx, hangUp := context.WithCancel(g.ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { client.Close() })
	all := slices.Clone(g.Servers)
	if g.reader != nil {
		all = append(all, g.reader)
	}
	var servers backends
	for _, s := range all {
		conn, err := net.Dial("tcp", s.Addr())
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		servers = append(servers, backend{conn, bufio.NewReader(conn)})
	}
	servers, readers := servers[:len(g.Servers)], servers[len(g.Servers):]
	for requests := bufio.NewReader(client); ; {
		f, err := readRequest(requests)
		if err != nil {
			return err
		}
		if f.command[0] == "subscribe" {
			server := servers.of(f.command[1])
			g.running.Go(func() { _, _ = io.Copy(client, server.replies) })
			if _, err := server.Write(f.raw); err != nil {
				return err
			}
			continue
		}
		asked := servers
		if g.reader != nil && slices.Contains([]string{"get", "mget", "getrange"}, f.command[0]) {
			time.Sleep(time.Millisecond) // by now the replica has what came before
			asked = readers
		}
		reply, err := g.answer(asked, f)
		if err != nil {
			return err
		}
		if _, err := client.Write(reply); err != nil {
			return err
		}
	}
}

func (g *Gateway) answer(servers backends, f frame) (reply []byte, err error) {
	c := f.command
	if g.refuse != nil {
		if refusal := g.refuse(c); refusal != "" {
			return []byte("-" + refusal + "\r\n"), nil
		}
	}
	if g.own != nil {
		if reply := g.own(c); reply != "" {
			return []byte(reply), nil
		}
	}
	switch keys := c.scriptKeys(); {
	case len(keys) > 0:
		return servers.of(keys[0]).ask(f.raw)
	case c[0] == "mget":
		reply = fmt.Appendf(nil, "*%d\r\n", len(c)-1)
		for _, key := range c[1:] {
			value, err := servers.of(key).ask(fmt.Appendf(nil, "*2\r\n$3\r\nget\r\n$%d\r\n%s\r\n", len(key), key))
			if err != nil {
				return nil, err
			}
			reply = append(reply, value...)
		}
		return reply, nil
	case len(c) > 1 && c[0] != "hello" && c[0] != "client":
		return servers.of(c[1]).ask(f.raw)
	}
	for _, server := range servers {
		if reply, err = server.ask(f.raw); err != nil {
			break
		}
	}
	return reply, err
}
