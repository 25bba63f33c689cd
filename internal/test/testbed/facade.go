package testbed

import (
	"fmt"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Facade is a mock of a service that speaks Cluster, and shows two shards as one node with one replica.
type Facade struct {
	*Gateway
	Replicas *Gateway // its Servers follow those of the Gateway, in order
}

// RunFacade starts one for the length of a test.
func RunFacade(tb testing.TB) *Facade {
	tb.Helper()
	RequireServer(tb)
	f, started := &Facade{Gateway: new(Gateway), Replicas: new(Gateway)}, make(chan struct{})
	defer close(started)
	for range 2 {
		star, err := StartStar(1)
		closeLater(tb, star, err)
		f.Servers, f.Replicas.Servers = append(f.Servers, star.Server), append(f.Replicas.Servers, star.Replicas[0])
	}
	for _, g := range []*Gateway{f.Gateway, f.Replicas} {
		g.refuse = CrossSlotScripts
		g.own = func(c Command) string {
			<-started
			return f.answer(c)
		}
		g.run(tb)
	}
	return f
}

func (f *Facade) answer(c Command) string {
	node := func(g *Gateway) string {
		return fmt.Sprintf("*2\r\n$%d\r\n%s\r\n:%d\r\n", len(loopback), loopback, g.listener.Addr().(*net.TCPAddr).Port)
	}
	switch {
	case c[0] == "readonly":
		return "+OK\r\n"
	case c[0] == "cluster" && c[1] == "slots":
		return fmt.Sprintf("*1\r\n*4\r\n:0\r\n:%d\r\n%s%s", Slots-1, node(f.Gateway), node(f.Replicas))
	}
	return ""
}

// Client implements Redis.
func (f *Facade) Client(o ClientOptions) redis.UniversalClient { return f.client(o, false) }

// ReplicaClient implements Replicated.
func (f *Facade) ReplicaClient(o ClientOptions) redis.UniversalClient { return f.client(o, true) }

func (f *Facade) client(o ClientOptions, readOnly bool) redis.UniversalClient {
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{f.listener.Addr().String()}, ReadOnly: readOnly, Dialer: o.dialer(), Protocol: o.Protocol,
	})
}
