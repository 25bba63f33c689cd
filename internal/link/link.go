package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/run/tasks"
)

// ErrTimeout is what a caller gets whose patience ends first, and a reader whose server is silent.
var ErrTimeout error = timeoutError{}

type timeoutError struct{}

func (timeoutError) Error() string { return "no answer from Redis in time" }

// ErrorType is how OpenTelemetry's conventions ask an error for its kind.
func (timeoutError) ErrorType() string { return "timeout" }

var (
	errOpen    = errors.New("skipping Redis while its breaker is open")
	errClosed  = errors.New("link to Redis closed")
	errTooMany = fmt.Errorf("one call may name %d keys and namespaces at most: give a key fewer namespaces, or a call fewer keys", maxOps)
)

// Class is a kind of traffic. Each has its own batches, so a read never waits behind a large fill.
type Class int

const (
	Read  Class = iota // records and tokens
	Lease              // the look that follows a miss
	Fill               // what a load stores
	Write              // tombstones, bumps and their messages
	Beat               // heartbeats, and other work that no call waits for
	classes
)

// reads reports whether the class is one that a reader waits for, and so gives up on a silent shard.
func (c Class) reads() bool { return c == Read || c == Lease }

const (
	writePatience = 10 // a write waits this many read timeouts
	closePatience = 2 * time.Second
	// maxOps is a thousand keys with four thousand namespaces each, which takes Redis seconds.
	maxOps = 1 << 22
)

// Op is one command on one key.
type Op struct {
	Verb *Verb // nil reads the key
	Key  string
	Args []string
	Once bool // must not be sent again after a lost connection, unless its Verb says how

	expect int32 // the bytes of its reply, if it follows one that was cut short

	Replica *Replica // nil sends it to the key's primary
}

// Reply answers an Op. A missing key, or one of another type, reads as "".
type Reply struct {
	Text  string
	Err   error
	Clock Clock
	Memo  *Memo   // not nil if other ops got this very text
	Room  Room    // of Text, for a plain read that has it alone
	Shard ShardID // that answered; zero if the op was redirected to another
}

// ShardID tells the shards of one Link apart. On Cluster a promoted replica gets a new one. It is never zero.
type ShardID uint32

// Options configures a Link.
type Options struct {
	// Timeout is how long a shard may be silent while a reader waits.
	Timeout time.Duration
	// ProbeKey is deleted ahead of each read, which only a primary allows. The survey's keys start with it.
	ProbeKey string
	// Breaker is told when a shard's breaker opens, with the cause, and when it closes, with nil.
	Breaker func(addr string, cause error)
}

// Link is safe for concurrent use.
type Link struct {
	opts     Options
	timeouts [classes]time.Duration
	probe    [2]any // the command that only a primary takes
	tasks    *tasks.Group
	leaders  *tasks.Crew // lead batches
	db       int
	shardIDs atomic.Uint32
	sizes    sizes
	backlog  atomic.Int64 // the bytes of writes and fills that are queued or on the wire

	single *server // the primary of a plain or Sentinel client; nil on Cluster, which has what follows

	cluster  *redis.ClusterClient
	mapped   chan struct{}         // closed once the client has the slot map, and so routes without blocking
	triedMap chan struct{}         // closed once its first attempt at that has ended
	mapErr   atomic.Pointer[error] // why it has not
	started  time.Time
	shards   sync.Map // *redis.Client to *server
}

// New refuses a client that could return a value from before a tombstone.
func New(rdb redis.UniversalClient, opts Options) (*Link, error) {
	if err := check(rdb); err != nil {
		return nil, err
	}
	long := writePatience * opts.Timeout
	l := &Link{opts: opts, tasks: tasks.NewGroup(), started: time.Now(), probe: [...]any{"del", opts.ProbeKey}}
	l.leaders = tasks.NewCrew(l.tasks, onWire)
	l.timeouts = [classes]time.Duration{Read: opts.Timeout, Lease: long, Fill: long, Write: long, Beat: min(long, closePatience)}
	switch rdb := rdb.(type) {
	case *redis.Client:
		l.single, l.db = newServer(l, rdb, ""), rdb.Options().DB
	case *redis.ClusterClient:
		l.cluster, l.mapped, l.triedMap = rdb, make(chan struct{}), make(chan struct{})
		l.tasks.Go(l.awaitSlotMap)
	}
	return l, nil
}

func check(rdb redis.UniversalClient) error {
	errNil := errors.New("the Redis client is nil")
	errCaching := errors.New("the Redis client has client-side caching, which can return a value from before an invalidation: " +
		"pass a client without it")
	switch rdb := rdb.(type) {
	case nil:
		return errNil
	case *redis.Client:
		if rdb == nil {
			return errNil
		}
		if o := rdb.Options(); o.ClientSideCacheConfig != nil || o.ClientSideCache != nil {
			return errCaching
		}
	case *redis.ClusterClient:
		if rdb == nil {
			return errNil
		}
		o := rdb.Options()
		if o.ClientSideCacheConfig != nil {
			return errCaching
		}
		if o.ReadOnly || o.RouteRandomly || o.RouteByLatency {
			return errors.New("the Redis client reads replicas, which can return a value from before an invalidation: " +
				"pass a client without ReadOnly, RouteRandomly and RouteByLatency")
		}
		if o.ClusterSlots != nil {
			// It would keep tokens per shard, where a plain client of the same server keeps one, and miss its Bump.
			return errors.New("the Redis client poses as a Cluster, through ClusterSlots or NewFailoverClusterClient: " +
				"use NewClient or NewFailoverClient")
		}
	case *redis.Ring:
		return errors.New("the Redis client is a Ring, whose rehashing revives old values: use one server, Sentinel or Cluster")
	default:
		return fmt.Errorf("the Redis client is a %T: pass a *redis.Client or a *redis.ClusterClient", rdb)
	}
	return nil
}

// DB is the database number.
func (l *Link) DB() int { return l.db }

// Sharded reports whether keys may lie on different servers.
func (l *Link) Sharded() bool { return l.cluster != nil }

// Timeout is the patience that a small command of this class deserves.
func (l *Link) Timeout(class Class) time.Duration { return l.timeouts[class] }

// Patience is Timeout, and the time that a slow network needs for a write or fill of so many bytes and those ahead of it.
func (l *Link) Patience(class Class, bytes int) time.Duration {
	if bytes <= bulkyBytes {
		return l.timeouts[class]
	}
	return l.timeouts[class] + transfer(bytes+int(l.backlog.Load()))
}

// Subscriber returns a subscription, as yet to nothing, on the server that holds key.
func (l *Link) Subscriber(ctx context.Context, key string) (*redis.PubSub, error) {
	if l.cluster != nil {
		select {
		case <-l.mapped:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	primary, err := l.Primary(key, l.timeouts[Write])
	if err != nil {
		return nil, err
	}
	return primary.Subscribe(ctx), nil
}

// Primary is a client of the server that holds key, for a command that blocks its connection and so fits no batch. It
// waits timeout for each reply, repeats a command that fails until its context ends, and must not be closed.
func (l *Link) Primary(key string, timeout time.Duration) (*redis.Client, error) {
	s, err := l.route(key)
	if err != nil {
		return nil, err
	}
	return s.clients.base.WithTimeout(timeout), nil
}

// Up reports whether the shard that holds key is believed to answer in time for a write.
func (l *Link) Up(key string) bool {
	s, err := l.route(key)
	return err == nil && s.takesWrites()
}

// ShardOf is the shard that an op on key would be sent to now, or zero if there is none.
func (l *Link) ShardOf(key string) ShardID {
	s, err := l.route(key)
	if err != nil {
		return 0
	}
	return s.id
}

// Clock is the clock of the shard that holds key, if it has been read.
func (l *Link) Clock(key string) (Clock, bool) {
	s, err := l.route(key)
	if err != nil {
		return 0, false
	}
	clock := s.clock()
	return clock, clock != 0
}

// Breakers says, for each shard in use, whether its breaker is open.
func (l *Link) Breakers() map[string]bool {
	if l.single != nil {
		return map[string]bool{l.single.addr: l.single.open.Load()}
	}
	open := map[string]bool{}
	for s := range l.currentShards {
		open[s.addr] = s.open.Load()
	}
	return open
}

// Go runs work that outlives its caller, and that Close waits for. After Close it is not waited for, and its commands
// fail at once.
func (l *Link) Go(work func()) {
	if !l.tasks.Go(func(context.Context) { work() }) {
		go work()
	}
}

// Close leaves the Redis client open.
func (l *Link) Close() { l.tasks.Stop(closePatience) }
