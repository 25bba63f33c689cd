package server

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func open(t *testing.T, address string) *Server {
	t.Helper()
	s, err := Open(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func TestMeterCountsWhatIsOnTheWire(t *testing.T) {
	var meter Meter
	rdb := open(t, "").Client(&meter, 1)
	defer rdb.Close()
	if err := rdb.Set(t.Context(), "k", "value", 0).Err(); err != nil {
		t.Fatal(err)
	}
	for range 2 { // the first time opens connections
		meter.Take()
		pipe := rdb.Pipeline()
		pipe.Get(t.Context(), "k")
		pipe.Get(t.Context(), "k")
		if _, err := pipe.Exec(t.Context()); err != nil || rdb.Get(t.Context(), "k").Val() != "value" {
			t.Fatal(err)
		}
	}
	const request, reply = "*2\r\n$3\r\nget\r\n$1\r\nk\r\n", "$5\r\nvalue\r\n"
	want := Traffic{Commands: 3, RoundTrips: 2, BytesSent: 3 * int64(len(request)), BytesReceived: 3 * int64(len(reply))}
	if got := meter.Take(); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestEmbeddedKeysExpire(t *testing.T) {
	s := open(t, "")
	rdb := s.Client(new(Meter), 1)
	defer rdb.Close()
	if err := rdb.Set(t.Context(), "k", "value", time.Millisecond).Err(); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the key expires", func() bool { return !s.embedded.Exists("k") })
}

func TestURLCarriesCredentialsThatAreNeverShown(t *testing.T) {
	m := testbed.RunEmbedded(t)
	m.RequireAuth("s3cret")
	if s := open(t, "redis://:s3cret@"+m.Addr()+"/2"); s.String() != "Redis at "+m.Addr() || s.options.DB != 2 {
		t.Errorf("%v, database %d", s, s.options.DB)
	}
	for address, want := range map[string]string{
		m.Addr():                            "NOAUTH",
		"redis://:s3cret2@" + m.Addr():      "WRONGPASS",
		"redis://:s3cret@" + m.Addr() + "x": "invalid port",
		"http://:s3cret@" + m.Addr():        "scheme",
		":s3cret@" + m.Addr():               "host:port",
		m.Host():                            "missing port",
	} {
		if _, err := Open(t.Context(), address); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v, want %q", address, err, want)
		}
	}
}

func TestSilentServerIsAnError(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	if _, err := Open(t.Context(), silent.Addr().String()); err == nil || !strings.Contains(err.Error(), "cannot use Redis at "+silent.Addr().String()) {
		t.Error(err)
	}
}

func TestClusterNodeIsRefused(t *testing.T) {
	t.Parallel()
	for _, addr := range testbed.RunCluster(t, false).Addrs() {
		if _, err := Open(t.Context(), addr); err == nil || !strings.Contains(err.Error(), "Cluster node") {
			t.Error(err)
		}
	}
}
