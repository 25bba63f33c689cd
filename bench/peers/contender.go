package main

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/value"
)

// ttl is every contender's expiry in both tiers: checked on each read, and never reached.
const ttl = time.Hour

// A contender is a library with its settings.
type contender struct {
	name string
	open func(*rig, setup) (*instance, error)
	goal *goal // for nearcache's figure divided by this contender's
}

// fast gives a contender the decoder of codec/fastjson.
func fast(c contender) contender {
	return contender{c.name + ", fastjson", func(r *rig, s setup) (*instance, error) {
		s.fastJSON = true
		return c.open(r, s)
	}, c.goal}
}

// standard has a contender decode with encoding/json, as code does that nobody has tuned.
func standard(open func(*rig, setup) (*instance, error)) func(*rig, setup) (*instance, error) {
	return func(r *rig, s setup) (*instance, error) {
		s.standardJSON = true
		return open(r, s)
	}
}

// setup is what a contender is opened with.
type setup struct {
	origin     *origin
	localBytes int64
	// With neither of these, a peer has the decoder of nearcache's default codec.
	fastJSON, standardJSON bool
	// heard, if set, is called after a message from another instance has been applied.
	heard func()
}

func (s setup) decode(data string) (*product, error) {
	if s.fastJSON {
		return decodeFast(data)
	}
	if s.standardJSON {
		return decodeStandard(data)
	}
	return decode(data)
}

// entries is localBytes for a cache that can only count its entries, each of which holds valueBytes.
func (s setup) entries(valueBytes int64) int {
	const bookkeeping = 150
	return int(s.localBytes / (valueBytes + bookkeeping))
}

func decodedBytes(p product) int64 {
	decoded, _ := decode(string(encode(&p))) // what was just encoded decodes
	return value.Size(&decoded)
}

// An instance is one process's worth of a contender.
type instance struct {
	// read gets each key's value, and returns the sum of their versions.
	read func(keys []string) (int64, error)
	// invalidate follows a commit.
	invalidate func(key string, version int64) error
	// fetches counts the reads that found no local copy. It is nil without a local tier.
	fetches func() uint64
}

// sum is the body of every read. The compiler inlines both it and get, so that each contender has a loop of its own
// with no indirect call in it.
func sum(keys []string, get func(string) (*product, error)) (versions int64, _ error) {
	for _, key := range keys {
		p, err := get(key)
		if err != nil {
			return 0, err
		}
		versions += p.Version
	}
	return versions, nil
}

// warm reads the first n rows, ending with those that Zipf draws most.
func (in *instance) warm(o *origin, n, goroutines int) error {
	return forEach(n, goroutines, func(id int) error {
		_, err := in.read(o.keys[id : id+1])
		return err
	})
}

// goRedis returns a client with a connection for each goroutine that wants one.
func (r *rig) goRedis(cache *redis.ClientSideCacheConfig) *redis.Client {
	options := &redis.Options{Addr: r.server.Addr(), PoolSize: many, ReadTimeout: time.Minute, ClientSideCacheConfig: cache}
	if r.distance > 0 {
		options.Dialer = r.distance.dial
	}
	rdb := redis.NewClient(options)
	r.onClose(func() { rdb.Close() })
	return rdb
}
