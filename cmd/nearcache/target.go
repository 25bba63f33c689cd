package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
)

// target says which service, on which Redis. Neither has a default: a guess could clear the wrong one.
type target struct {
	Redis   []string      `group:"Connection" required:"" sep:"none" env:"NEARCACHE_REDIS" placeholder:"URL" help:"redis://[USER@]HOST[:PORT][/DB], or rediss:// for TLS. Repeat it for more sentinels or Cluster nodes."`
	Service string        `group:"Connection" required:"" env:"NEARCACHE_SERVICE" placeholder:"NAME" help:"The service's Options.Service."`
	User    string        `group:"Connection" env:"NEARCACHE_USER" placeholder:"NAME" help:"The ACL user, if the URL has none."`
	Timeout time.Duration `group:"Connection" default:"2s" help:"How long to wait for Redis to answer a read."`

	Cluster      bool   `group:"Connection" help:"Take the server for a Cluster without asking it."`
	Sentinel     string `group:"Connection" env:"NEARCACHE_SENTINEL" placeholder:"NAME" help:"The primary's name; --redis then names sentinels."`
	SentinelUser string `group:"Connection" placeholder:"NAME" help:"The sentinels' ACL user."`

	CA         string `group:"Connection" name:"tls-ca" placeholder:"FILE" help:"Trust these certificates in place of the system's."`
	Cert       string `group:"Connection" name:"tls-cert" and:"cert" placeholder:"FILE" help:"The client's certificate."`
	Key        string `group:"Connection" name:"tls-key" and:"cert" placeholder:"FILE" help:"Its private key."`
	ServerName string `group:"Connection" name:"tls-server-name" placeholder:"HOST" help:"The name in the servers' certificates."`
}

// parseURL never repeats the URL, or any part of it, since a badly escaped password can be anywhere in it.
func parseURL(raw string) (*redis.Options, error) {
	if !strings.Contains(raw, "://") {
		raw = "redis://" + raw
	}
	u, err := url.Parse(raw)
	if err == nil && (u.Hostname() != "" || u.Scheme == "unix") && u.Fragment == "" && u.RawQuery == "" {
		if o, err := redis.ParseURL(raw); err == nil {
			return o, nil
		}
	}
	return nil, badInput("--redis wants redis://HOST:PORT/DB or rediss://HOST:PORT/DB, with no query; put a password that has odd characters in NEARCACHE_PASSWORD")
}

func (t *target) open(ctx context.Context) (redis.UniversalClient, error) {
	switch {
	case t.Service == "" || len(t.Redis) == 0:
		return nil, badInput("--service and --redis cannot be empty")
	case t.Timeout < time.Millisecond:
		return nil, badInput("--timeout is %v: want 1ms or more", t.Timeout)
	case t.Cluster && t.Sentinel != "":
		return nil, badInput("--cluster and --sentinel do not go together")
	}
	var first *redis.Options
	var addrs []string
	for _, raw := range t.Redis {
		o, err := parseURL(raw)
		if err != nil {
			return nil, err
		}
		first, addrs = cmp.Or(first, o), append(addrs, o.Addr)
	}
	if err := t.secure(first.TLSConfig); err != nil {
		return nil, err
	}
	o := redis.UniversalOptions{
		Addrs: addrs, DB: first.DB, TLSConfig: first.TLSConfig,
		Username: cmp.Or(first.Username, t.User), Password: cmp.Or(first.Password, os.Getenv("NEARCACHE_PASSWORD")),
		MasterName: t.Sentinel, SentinelUsername: t.SentinelUser, SentinelPassword: os.Getenv("NEARCACHE_SENTINEL_PASSWORD"),
		DialTimeout: t.Timeout, ReadTimeout: t.Timeout, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
	}
	if t.Sentinel != "" {
		return redis.NewFailoverClient(o.Failover()), nil
	}
	if !t.Cluster && len(addrs) == 1 {
		simple := o.Simple()
		simple.Network = first.Network
		plain := redis.NewClient(simple)
		if !t.servesCluster(ctx, plain) {
			return plain, nil
		}
		plain.Close()
	}
	if o.DB != 0 {
		return nil, badInput("a Cluster has only database 0")
	}
	return redis.NewClusterClient(o.Cluster()), nil
}

// servesCluster reports whether the service has a Cluster client. Its tokens then have other keys, which a plain client's
// bump would miss. One address that owns every slot serves either kind, so there the descriptions' key decides.
func (t *target) servesCluster(ctx context.Context, plain *redis.Client) bool {
	slots, err := plain.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	if err != nil {
		return false // any fault shows again
	}
	for _, slot := range slots {
		if len(slot.Nodes) > 0 && len(slots[0].Nodes) > 0 && slot.Nodes[0].Addr != slots[0].Nodes[0].Addr {
			return true
		}
	}
	err = plain.Get(ctx, describe.Key(keys.NewService(t.Service), true)).Err()
	return err == nil || redis.HasErrorPrefix(err, "MOVED")
}

// secure completes config, which is nil without TLS.
func (t *target) secure(config *tls.Config) error {
	if config == nil {
		if t.CA != "" || t.Cert != "" || t.ServerName != "" {
			return badInput("the --tls flags need a rediss:// URL")
		}
		return nil
	}
	if t.ServerName != "" || t.Sentinel != "" { // the primary does not go by a sentinel's name
		config.ServerName = t.ServerName
	}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return badInput("--tls-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return badInput("--tls-ca: %s holds no PEM certificate", t.CA)
		}
	}
	if t.Cert != "" {
		cert, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return badInput("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return nil
}
