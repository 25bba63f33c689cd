package leaktest

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	logging.Disable()
	Main(m)
}

type tests func() int

func (run tests) Run() int { return run() }

// probing returns a client whose probe has just dialled in vain.
func probing(t *testing.T) *redis.Client {
	t.Helper()
	var dials atomic.Int32
	probed := make(chan struct{})
	rdb := redis.NewClient(&redis.Options{
		Addr: "127.0.0.1:0", PoolSize: 1, DialerRetries: 1, MaxRetries: -1,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if dials.Add(1) == 2 {
				close(probed)
			}
			return nil, errors.New("refused")
		},
	})
	if rdb.Ping(t.Context()).Err() == nil {
		t.Fatal("PING succeeded without a connection")
	}
	<-probed
	return rdb
}

func TestProbeOfAClosedClientIsNoLeak(t *testing.T) {
	patient{tests(func() int { probing(t).Close(); return 0 }), grace}.Run()
	if err := goleak.Find(); err != nil {
		t.Fatal(err)
	}
}

func TestProbeOfAnOpenClientIsALeak(t *testing.T) {
	rdb := probing(t)
	defer rdb.Close()
	patient{tests(func() int { return 0 }), 2 * time.Second}.Run()
	if err := goleak.Find(); err == nil || !strings.Contains(err.Error(), "tryDial") {
		t.Fatalf("got %v, want the probe reported", err)
	}
}

func TestFailureOfTheTestsIsPassedOn(t *testing.T) {
	if code := (patient{tests(func() int { return 3 }), grace}).Run(); code != 3 {
		t.Fatalf("exit code %d, want 3", code)
	}
}
