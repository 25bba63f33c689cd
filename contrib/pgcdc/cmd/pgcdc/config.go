package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

type config struct {
	Postgres     string `toml:"postgres"`
	Slot         string `toml:"slot"`
	Publication  string `toml:"publication"`
	Redis        string `toml:"redis"`
	RedisMode    string `toml:"redis_mode"`
	RedisTimeout string `toml:"redis_timeout"`
	Listen       string `toml:"listen"`
	Rules        []rule `toml:"rule"`
}

type rule struct {
	Table      string   `toml:"table"`
	Service    string   `toml:"service"`
	Cache      string   `toml:"cache"`
	Key        []string `toml:"key"`
	Version    string   `toml:"version"`
	Tenant     string   `toml:"tenant"`
	Namespaces []string `toml:"namespaces"`
	Columns    []string `toml:"columns"`
	FenceTTL   string   `toml:"fence_ttl"`
	ReplicaLag string   `toml:"replica_lag"`
	Copies     int      `toml:"copies"`
}

// goField is how the library names the target of a value of the wrong type. It means nothing to the file's author.
var goField = regexp.MustCompile(`struct field \S+`)

// leadByte is how the library names a character outside ASCII: by its first byte, which is another character.
var leadByte = regexp.MustCompile(`U\+00[C-F][0-9A-F] '.'`)

func readConfig(path string) (c config, err error) {
	file, err := os.Open(path)
	if err != nil {
		return c, err
	}
	defer file.Close()
	err = toml.NewDecoder(transform.NewReader(file, unicode.BOMOverride(transform.Nop))).DisallowUnknownFields().Decode(&c)

	// The library's longer messages quote the lines around the fault, which may hold a password.
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var unknown []error
		for _, e := range strict.Errors {
			unknown = append(unknown, fmt.Errorf("%s: unknown field", place(path, &e)))
		}
		return c, errors.Join(unknown...)
	}
	if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		cause := goField.ReplaceAllString(strings.TrimPrefix(e.Error(), "toml: "), "a field")
		cause = leadByte.ReplaceAllString(cause, "(not ASCII: a no-break space or a curly quote?)")
		return c, fmt.Errorf("%s: %s", place(path, e), cause)
	}
	if err == nil && c.Listen != "" {
		if _, _, err = net.SplitHostPort(c.Listen); err != nil {
			err = fmt.Errorf("listen: %w", err)
		}
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func place(path string, e *toml.DecodeError) string {
	line, column := e.Position()
	return strings.TrimSuffix(fmt.Sprintf("%s:%d:%d: %s", path, line, column, strings.Join(e.Key(), ".")), ": ")
}

func (c config) options() (opts pgcdc.Options, err error) {
	duration := func(field, text string) time.Duration {
		d, bad := time.ParseDuration(cmp.Or(text, "0"))
		if bad != nil {
			err = errors.Join(err, fmt.Errorf(`%s is %q: want a duration, such as "10s"`, field, text))
		}
		return d
	}
	opts = pgcdc.Options{Postgres: c.Postgres, Slot: c.Slot, Publication: c.Publication, RedisTimeout: duration("redis_timeout", c.RedisTimeout)}
	for i, r := range c.Rules {
		in := fmt.Sprintf("rule %d (table %q): ", i+1, r.Table)
		opts.Rules = append(opts.Rules, pgcdc.Rule{
			Table: r.Table, Service: r.Service, Cache: r.Cache, Key: r.Key, Version: r.Version, Tenant: r.Tenant, Namespaces: r.Namespaces,
			FenceTTL: duration(in+"fence_ttl", r.FenceTTL), ReplicaLag: duration(in+"replica_lag", r.ReplicaLag), Columns: r.Columns,
			Copies: r.Copies,
		})
	}
	return opts, err
}

func (c config) redisClient() (redis.UniversalClient, error) {
	if c.Redis == "" {
		return nil, errors.New(`redis: a URL is required, such as "redis://host:6379/0"`)
	}
	password := os.Getenv("PGCDC_REDIS_PASSWORD")
	switch c.RedisMode {
	case "", "single":
		return newClient(c.Redis, redis.ParseURL, redis.NewClient, func(o *redis.Options) { o.Password = cmp.Or(o.Password, password) })
	case "sentinel":
		return newClient(c.Redis, parseSentinelURL, redis.NewFailoverClient, func(o *redis.FailoverOptions) { o.Password = cmp.Or(o.Password, password) })
	case "cluster":
		return newClient(c.Redis, redis.ParseClusterURL, redis.NewClusterClient, func(o *redis.ClusterOptions) { o.Password = cmp.Or(o.Password, password) })
	}
	return nil, fmt.Errorf(`redis_mode is %q: want "single", "sentinel" or "cluster"`, c.RedisMode)
}

func parseSentinelURL(text string) (*redis.FailoverOptions, error) {
	opts, err := redis.ParseFailoverURL(text)
	if err == nil && opts.MasterName == "" {
		return nil, errors.New("the URL needs ?master_name=")
	}
	return opts, err
}

func newClient[O any, C redis.UniversalClient](text string, parse func(string) (O, error), open func(O) C, adjust func(O)) (redis.UniversalClient, error) {
	opts, err := parse(text)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // without the URL and its password
	}
	if err != nil {
		return nil, fmt.Errorf("redis: %s", strings.TrimPrefix(err.Error(), "redis: "))
	}
	adjust(opts)
	return open(opts), nil
}
