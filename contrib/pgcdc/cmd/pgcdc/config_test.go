package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

const sample = `postgres = "postgres://cdc:secret@db.invalid/shop"
redis = "redis://127.0.0.1:0/2"
redis_timeout = "250ms"
slot = "shop"
publication = "cached"

[[rule]]
table = "products"
service = "shop"
cache = "product"
key = ["id", "región"]
version = "version"
tenant = "tenant"
namespaces = ["category:{category}"]
fence_ttl = "30s"
replica_lag = "2s"
copies = 8
columns = ["name", "price"]
`

func read(t *testing.T, text string) (pgcdc.Options, error) {
	path := filepath.Join(t.TempDir(), "pgcdc.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := readConfig(path)
	if err != nil {
		return pgcdc.Options{}, err
	}
	rdb, err := c.redisClient()
	if err != nil {
		return pgcdc.Options{}, err
	}
	rdb.Close()
	return c.options()
}

func TestEveryFieldIsRead(t *testing.T) {
	want := pgcdc.Options{
		Postgres: "postgres://cdc:secret@db.invalid/shop", Slot: "shop", Publication: "cached", RedisTimeout: 250 * time.Millisecond,
		Rules: []pgcdc.Rule{{
			Table: "products", Service: "shop", Cache: "product", Key: []string{"id", "región"}, Version: "version", Tenant: "tenant",
			Namespaces: []string{"category:{category}"}, FenceTTL: 30 * time.Second, ReplicaLag: 2 * time.Second, Copies: 8,
			Columns: []string{"name", "price"},
		}},
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + sample)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), string(wide)} {
		if got, err := read(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestFaultsNameTheirPlace(t *testing.T) {
	for _, c := range []struct{ old, replacement, want string }{
		{"redis_timeout", "redis_timeuot", "pgcdc.toml:3:1: redis_timeuot: unknown field"},
		{"version =", "revision =", "pgcdc.toml:12:1: rule.revision: unknown field"},
		{"[[rule]]", "[[rules]]", "pgcdc.toml:7:3: rules: unknown field"},
		{`"30s"`, `"soon"`, `rule 1 (table "products"): fence_ttl is "soon"`},
		{`"30s"`, `30`, "pgcdc.toml:15:13: rule.fence_ttl: cannot decode TOML integer into a field of type string"},
		{`"250ms"`, `"250"`, `redis_timeout is "250"`},
		{`["id", "región"]`, `"id"`, "pgcdc.toml:11:7: rule.key:"},
		{`slot = "shop"`, `slot = shop`, "pgcdc.toml:4:8"},
		{`slot = "shop"`, "slot =\u00a0\"shop\"", "pgcdc.toml:4:7: unexpected character (not ASCII"},
		{`slot = "shop"`, `slot = “shop”`, "pgcdc.toml:4:8: unexpected character (not ASCII"},
		{`slot = "shop"`, `redis = "again"`, "pgcdc.toml:4:1"},
		{`slot = "shop"`, `listen = "9187"`, "pgcdc.toml: listen: address 9187: missing port"},
		{`slot = "shop"`, `redis_mode = "ring"`, `redis_mode is "ring"`},
		{`slot = "shop"`, `redis_mode = "sentinel"`, "redis: the URL needs ?master_name="},
		{"redis://127.0.0.1:0/2", "", "redis: a URL is required"},
		{"redis://127.0.0.1:0/2", "redis://:secret@127.0.0.1:port", "redis: invalid port"},
	} {
		_, err := read(t, strings.Replace(sample, c.old, c.replacement, 1))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestRedisModes(t *testing.T) {
	t.Setenv("PGCDC_REDIS_PASSWORD", "secret")
	open := func(mode, url string) redis.UniversalClient {
		rdb, err := config{Redis: url, RedisMode: mode}.redisClient()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { rdb.Close() })
		return rdb
	}
	if o := open("", "redis://127.0.0.1:0/2").(*redis.Client).Options(); o.DB != 2 || o.Password != "secret" {
		t.Errorf("single: %+v", o)
	}
	if o := open("sentinel", "redis://127.0.0.1:0/2?master_name=m").(*redis.Client).Options(); o.DB != 2 || o.Password != "secret" {
		t.Errorf("sentinel: %+v", o)
	}
	if o := open("cluster", "redis://127.0.0.1:0?addr=127.0.0.2:0").(*redis.ClusterClient).Options(); len(o.Addrs) != 2 || o.Password != "secret" {
		t.Errorf("cluster: %+v", o)
	}
}
