package main

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// wantWorking tries a read, a write to a key, a write to tokens, the doctor and the bus.
func (s *shop) wantWorking() {
	s.t.Helper()
	for _, args := range [][]string{{"drop", "list", "hats"}, {"bump", "hats"}, {"clear", "list"}} {
		if !s.reloads(reader(s, s.lists, "hats"), func() { s.run(args...).want(0).without("WARN") }) {
			s.t.Errorf("%q left the value", args)
		}
	}
	s.run("inspect", "list", "hats", "--namespace", "hats").want(0, "served")
	s.run("doctor", "--redis-timeout", "30s").want(0)
	s.run("watch", "--for", "1ms").want(0, "watching")
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	r := testbed.RunSentinel(t)
	newShop(t, testbed.Connect(t, r, testbed.ClientOptions{}),
		"--sentinel", testbed.MasterName, "--redis", r.Sentinels[0].Addr(), "--redis", r.Sentinels[1].Addr()).wantWorking()
}

func TestClusterIsFoundFromAnyNode(t *testing.T) {
	t.Parallel()
	r := testbed.RunCluster(t, false)
	s := shopOn(t, r)
	for _, addr := range r.Addrs() {
		admin := redis.NewClient(&redis.Options{Addr: addr})
		check(t, admin.ACLSetUser(t.Context(), "shop", append(leastACL(0), leastACL(1)...)...).Err())
		admin.Close()
	}
	for _, addr := range r.Addrs() {
		s.flags[len(s.flags)-1] = "redis://shop:secret@" + addr
		s.run("caches").want(0, "product")
	}
	s.wantWorking()
}

func TestOneAddressIsUsedAsTheServiceUsesIt(t *testing.T) {
	t.Parallel()
	r := testbed.RunOneAddress(t, "--cluster-announce-ip", "127.0.0.1")
	t.Run("plain client", func(t *testing.T) { shopOn(t, r).wantWorking() })
	check(t, r.Admin().FlushAll(t.Context()).Err())
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: r.Addrs()})
	t.Cleanup(func() { rdb.Close() })
	newShop(t, rdb, "--redis", r.Addr()).wantWorking()
}

func TestTLS(t *testing.T) {
	r := testbed.RunEmbedded(t)
	web := httptest.NewTLSServer(nil) // for its certificate, which names the loopback address
	web.Close()
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: web.TLS.Certificates}))
	defer listener.Close()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := must(net.Dial("tcp", r.Addr()))
			go func() { _, _ = io.Copy(server, client); server.Close() }()
			go func() { _, _ = io.Copy(client, server); client.Close() }()
		}
	}()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600))

	s := newShop(t, testbed.Connect(t, r, testbed.ClientOptions{}), "--redis", "rediss://"+listener.Addr().String())
	s.run("caches").want(exitFailed, "certificate")
	s.flags = append(s.flags, "--tls-ca", ca)
	s.wantWorking()
	s.run("caches", "--tls-server-name", "other.test").want(exitFailed, "other.test")
}

func TestTheLeastACLIsEnoughAndLessIsAFailure(t *testing.T) {
	r := testbed.RunServer(t)
	allow := func(rules ...string) { check(t, r.Admin().ACLSetUser(t.Context(), "shop", rules...).Err()) }
	allow(leastACL(0)...)
	t.Setenv("NEARCACHE_PASSWORD", "secret")
	s := newShop(t, testbed.Connect(t, r, testbed.ClientOptions{DB: 2}), "--redis", "redis://shop@"+r.Addr()+"/2")
	s.wantWorking()
	s.run("--help").want(0).without("secret")

	allow("resetchannels")
	s.run("drop", "product", "1").want(0, "forbids the bus")
	s.run("doctor").want(exitFindings, "ACL SETUSER shop &shop:#bus:*")
	allow("-evalsha", "-eval")
	s.run("drop", "product", "1", "--force").want(exitFailed, "not confirmed").without("Dropped")
}

func TestDoctorExitsByWhatItFinds(t *testing.T) {
	t.Parallel()
	s := shopOn(t, testbed.RunServer(t, "--maxmemory", "64mb"))
	s.flags = append(s.flags, "doctor", "--redis-timeout", "30s")
	s.run("--strict").want(exitFindings, "warning", "\n    CONFIG SET maxmemory-policy volatile-lru\n")
	if got := decode[[]finding](s.run("--json")); len(got) != 1 || got[0].Severity != "warning" {
		t.Errorf("got %+v", got)
	}
	check(t, s.rdb.ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	s.run("--strict").want(0, "Nothing is wrong")
}

func TestAPasswordIsNeverPrinted(t *testing.T) {
	r := testbed.RunEmbedded(t)
	r.RequireAuth("right")
	s := &shop{t: t, flags: []string{"--service", "shop", "--timeout", "30s"}}
	url := func(password string) string { return "redis://:" + password + "@" + r.Addr() }
	s.run("--redis", url("hunter2"), "caches").want(exitFailed, "WRONGPASS").without("hunter2")
	s.run("--redis", url("hunter2"), "doctor").want(exitFailed, "WRONGPASS").without("hunter2")
	s.run("--redis", url("right"), url("hunter2"), "caches").want(exitUsage).without("hunter2")
	for _, password := range []string{"hunter2/x", "hunter2%", "hunter2#x", "hunter2?x", "hunter2 x"} {
		s.run("--redis", url(password), "caches").want(exitUsage, "NEARCACHE_PASSWORD").without("hunter2")
	}
}

// go-redis would fill in localhost.
func TestAURLNeedsAHost(t *testing.T) {
	for _, raw := range []string{"", "redis://", "redis://:6379", "redis:///0"} {
		if _, err := parseURL(raw); err == nil || !strings.Contains(err.Error(), "HOST") {
			t.Errorf("%q: got %v", raw, err)
		}
	}
}
