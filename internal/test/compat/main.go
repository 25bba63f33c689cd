// Command compat is one instance of a service, which this package's tests drive over its standard input and output.
//
// scripts/guard also builds it inside each release, so outside its tests it may use only what the oldest one exports.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/rpc"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/tiered"
)

const service = "shop"

func main() {
	if err := serve(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

// serve answers calls until its input ends.
func serve(args []string) error {
	flags := flag.NewFlagSet("compat", flag.ExitOnError)
	addrs := flags.String("redis", "", "one address, or those of a Cluster, with commas between")
	db := flags.Int("db", 0, "database number")
	user := flags.String("user", "", "ACL user")
	counterUser := flags.String("counter-user", "", "ACL user of the counters")
	password := flags.String("password", "", "the password of both")
	schema := flags.Int("schema", 0, "the Schema of every cache that has a loader")
	defaults := flags.Bool("defaults", false, "leave times and admission at their defaults")
	_ = flags.Parse(args) // exits on an error
	if *addrs == "" {
		return errors.New("-redis is required")
	}

	connect := func(user string) redis.UniversalClient {
		return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(*addrs, ","), DB: *db, Username: user, Password: *password})
	}
	rdb, counters := connect(*user), connect(*counterUser)
	defer rdb.Close()
	defer counters.Close()
	opts := tiered.Options{Service: service, Tenant: tenantOf}
	if !*defaults {
		// Nothing times out, so a local copy goes only because a write was heard.
		opts.MaxStaleness, opts.RedisTimeout = 10*time.Minute, 20*time.Second
	}
	client, err := tiered.New(rdb, opts)
	if err != nil {
		return err
	}
	writer, err := tiered.NewWriter(rdb, opts)
	if err != nil {
		return err
	}
	peer := &Peer{
		client: client, writer: writer, counters: counters, schema: *schema, defaults: *defaults,
		caches: map[string]cache{}, pause: make(chan struct{}),
	}
	if err := errors.Join(peer.addCaches(), peer.addSessions(), peer.addDerived(), rpc.Register(peer)); err != nil {
		return err
	}
	rpc.ServeConn(stdio{})
	return errors.Join(writer.Close(), client.Close())
}

type stdio struct{}

func (stdio) Read(p []byte) (int, error)  { return os.Stdin.Read(p) }
func (stdio) Write(p []byte) (int, error) { return os.Stdout.Write(p) }
func (stdio) Close() error                { return nil }

// Row is what every cache holds. One of version 0 does not exist.
type Row struct {
	Name    string
	Price   int
	Version int64
}

// Key names a row. Each cache makes a key of its own type from ID.
type Key struct {
	Cache, Tenant string
	ID            int
}

// Read is a read, with what the origin answers if it is asked.
type Read struct {
	Key    Key
	Origin Row
	// Slow, if set, is what the first load reads instead. That load then waits for Step.
	Slow *Row
}

// Result is how a read ended.
type Result struct {
	Row     Row
	Source  tiered.Source
	Behind  bool
	Primary bool // a load was told NeedsPrimary
}

// Write is a call of the method Op, on the Cache or Client, or else on the CacheWriter or Writer.
type Write struct {
	Key      Key
	Op       string
	ByWriter bool
	Row      Row
}

// Peer is the instance. Its exported methods are the calls that it answers.
type Peer struct {
	client   *tiered.Client
	writer   *tiered.Writer
	counters redis.UniversalClient
	schema   int
	defaults bool
	caches   map[string]cache
	pause    chan struct{} // a slow load sends twice, once for each Step
}

// Read reads a key. Not-found and a miss are the zero Row.
func (p *Peer) Read(r Read, result *Result) (err error) {
	source := &origin{read: r, pause: p.pause}
	*result, err = p.caches[r.Key.Cache].read(context.WithValue(asTenant(r.Key), originKey{}, source), r.Key.ID)
	result.Primary = source.primary.Load()
	if errors.Is(err, tiered.ErrNotFound) || errors.Is(err, tiered.ErrMiss) {
		return nil
	}
	return err
}

// Write makes one write.
func (p *Peer) Write(w Write, _ *struct{}) error {
	ctx := asTenant(w.Key)
	switch {
	case w.Op != "DropTenant":
		return p.caches[w.Key.Cache].write(ctx, w)
	case w.ByWriter:
		return p.writer.DropTenant(ctx, w.Key.Tenant)
	default:
		return p.client.DropTenant(ctx, w.Key.Tenant)
	}
}

// Settle waits until every write that has returned has been heard, and says how often all local copies were dropped.
func (p *Peer) Settle(patience time.Duration, flushes *uint64) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := p.client.WaitConnected(ctx)
	*flushes = p.client.Stats().Flushes
	return err
}

// Step waits for a slow load to have read its row. Called again, it lets that load go on.
func (p *Peer) Step(struct{}, *struct{}) error {
	<-p.pause
	return nil
}
