package describe

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Census knows how many key copies a sender must write, and how many an instance may read.
//
// Of the numbers in a cache's descriptions, writers take the highest and readers the lowest. Both go by a description
// only until it expires, and a copy does not outlive the description that it was filled under. So of any writer and
// reader, the one that looked later has seen a description that the other goes by, and every copy in use is written.
type Census struct {
	link    *link.Link
	service keys.Service
	known   atomic.Pointer[census]
	peers   atomic.Pointer[peers]
	restEnd atomic.Int64 // a look has failed, and writes take no other until then

	mu    sync.Mutex // guards what follows, and orders changes of known and peers
	lines []line
	asked mono.Time // when lines were asked for
}

// census does not change once it is known.
type census struct {
	caches  map[string]count // by spelled name
	service count            // for a token, which any cache may use
	catalog Catalog
	looked  bool // the catalog has been read
}

// count is the key copies of one cache.
type count struct {
	name  string
	own   int       // as the options say
	until mono.Time // the last of its descriptions expires
	read  int
	write int
	// writeUntil keeps write up if Redis loses the descriptions, since readers go by those until they would have expired.
	writeUntil mono.Time
}

// NewCensus sends nothing. An Announcer or a Matcher keeps it current.
func NewCensus(l *link.Link, service keys.Service) *Census {
	c := &Census{link: l, service: service}
	c.known.Store(&census{caches: map[string]count{}})
	c.peers.Store(new(peers))
	return c
}

// Add takes in a cache that is read or written here, and the number that its options give.
func (c *Census) Add(cache *keys.Cache, copies int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := *c.known.Load()
	n, ok := known.caches[cache.Spelled()]
	if ok && n.own >= copies {
		return
	}
	n.name, n.own = cache.Name, copies
	known.caches, known.service.own = maps.Clone(known.caches), max(known.service.own, copies)
	known.caches[cache.Spelled()] = n.after(c.lines, mono.Now())
	c.known.Store(&known)
}

func (c *Census) learn(lines []line, asked mono.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if asked < c.asked {
		return
	}
	c.lines, c.asked = lines, asked
	c.meet(lines, asked)
	old := c.known.Load()
	known := &census{caches: make(map[string]count, len(old.caches)), service: old.service.after(lines, asked), catalog: catalogOf(lines), looked: true}
	for spelled, n := range old.caches {
		known.caches[spelled] = n.after(lines, asked)
	}
	c.known.Store(known)
}

// after returns the count that follows from lines. One with no name takes them all.
func (n count) after(lines []line, now mono.Time) count {
	if n.until, n.read = 0, n.own; now >= n.writeUntil {
		n.write = 0
	}
	name := asStored(n.name)
	for _, l := range lines {
		if name != "" && l.Name != name {
			continue
		}
		copies := min(max(l.Copies, 0), keys.MaxCopies)
		n.until, n.read = max(n.until, l.until), min(n.read, copies)
		if copies >= n.write {
			n.write, n.writeUntil = copies, max(n.writeUntil, l.until)
		}
	}
	return n
}

// ToRead is how many of a cache's key copies may be read, and until when one that is filled now may live.
func (c *Census) ToRead(cache *keys.Cache, now mono.Time) (copies int, until mono.Time) {
	if n := c.known.Load().caches[cache.Spelled()]; now < n.until {
		return n.read, n.until
	}
	return 0, 0
}

// ToWrite is how many key copies a record has, or the most that any record under a token has. It is not sure if no
// description that it knows of is in force.
func (c *Census) ToWrite(key string, token bool, now mono.Time) (copies int, sure bool) {
	known := c.known.Load()
	n := known.service
	if !token {
		n = known.caches[c.service.CacheOf(key)]
	}
	return max(n.own, n.write), now < n.until
}

// Look reads the descriptions now, for a write that is not sure. If it cannot, the write goes by what was last known:
// a copy that it misses expires within MaxStaleness.
func (c *Census) Look(ctx context.Context, patience time.Duration) {
	began := mono.Now()
	if int64(began) < c.restEnd.Load() || !c.link.Up(Key(c.service, c.link.Sharded())) {
		return
	}
	// A silent shard must not hold up every write, and the publish has to wait for the same one.
	timeout := c.link.Timeout(link.Write) / 2
	if _, err := c.look(ctx, min(patience, timeout)); err != nil && mono.Since(began) > timeout/2 {
		c.restEnd.Store(int64(mono.Now().Add(4 * timeout)))
	}
}

func (c *Census) look(ctx context.Context, patience time.Duration) (Catalog, error) {
	asked := mono.Now()
	reply := do(ctx, c.link, patience, link.Op{Verb: get, Key: Key(c.service, c.link.Sharded())})
	if reply.Err != nil {
		return nil, reply.Err
	}
	lines := linesOf(&reply)
	c.learn(lines, asked)
	return catalogOf(lines), nil
}
