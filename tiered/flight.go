package tiered

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nearcache/nearcache/internal/mono"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/remote"
)

// flight is one key's load, which reads on this instance may share.
type flight[K comparable, V any] struct {
	read  read[K, V] // of whoever started it, as it stood then
	marks []local.Mark
	job   *job[K, V]
	admit atomic.Bool
	// lagEnds, if not zero, is when the replica will have a write that the load may miss.
	lagEnds mono.Raw

	// Set before job.loaded closes.
	remote.Fill
	value  V
	err    error
	behind atomic.Bool // the fill may set it later
}

// seat is a read's place in a flight.
type seat[K comparable, V any] struct {
	read   *read[K, V]
	flight *flight[K, V]
}

// flights is a cache's loads under way. A key has several when a write came between their starts.
type flights[K comparable, V any] struct {
	mu         sync.Mutex // guards what follows, and each job's waiters
	byKey      map[string][]*flight[K, V]
	refreshing map[string]bool
	refreshes  int
}

func newFlights[K comparable, V any]() *flights[K, V] {
	return &flights[K, V]{byKey: map[string][]*flight[K, V]{}, refreshing: map[string]bool{}}
}

// board seats each read that can join a load or should start one. The others must wait.
func (c *Cache[K, V]) board(q *request[K, V], reads []*read[K, V], impatient bool) (seats []seat[K, V]) {
	if q.ctx.Err() != nil {
		// A lease that was granted must be used, or other instances would wait for nothing.
		reads = slices.DeleteFunc(reads, func(r *read[K, V]) bool { return r.offline || !r.Granted })
	}
	var jobs []*job[K, V]
	keysPerLoad := c.keysPerLoad(q, len(reads))
	c.flights.mu.Lock()
	for _, r := range reads {
		others := c.flights.byKey[r.Key]
		var f *flight[K, V]
		if at := slices.IndexFunc(others, func(f *flight[K, V]) bool { return c.mayJoin(q, r, f) }); at >= 0 {
			f = others[at]
		} else if c.mayStart(q, r, len(others) > 0, impatient) {
			if len(jobs) == 0 || len(jobs[len(jobs)-1].flights) == keysPerLoad {
				jobs = append(jobs, c.newJob(q))
			}
			f = c.newFlight(r, jobs[len(jobs)-1])
			c.flights.byKey[r.Key] = append(others, f)
		} else {
			continue
		}
		if r.admitted {
			f.admit.Store(true)
		}
		f.job.waiters++
		seats = append(seats, seat[K, V]{r, f})
	}
	c.flights.mu.Unlock()
	for _, j := range jobs {
		c.start(j)
	}
	return seats
}

// mayJoin sees to it that no read gets a load that began before a write that the read follows.
func (c *Cache[K, V]) mayJoin(q *request[K, V], r *read[K, V], f *flight[K, V]) bool {
	switch j := f.job; {
	case j.abandoned, f.lagEnds != 0 && q.began >= f.lagEnds, r.retries > 0 && (closed(j.loaded) || r.short && !j.primary):
		return false
	case !r.offline:
		// A write clears the nonce or changes a token. A read that holds the lease must not leave it with a flight
		// that is done with it.
		return !f.read.offline && r.Stamped && r.Nonce == f.read.Nonce && r.Stamp == f.read.Stamp &&
			(!r.Granted || !closed(j.loaded))
	case c.opts.Admit == AdmitNone:
		return j.beganAfter(q.began) // its promise has no MaxStaleness to fall back on
	default:
		ticket := f.read.ticket
		return q.began-ticket.At < c.client.service.opts.MaxStaleness && c.client.tier.Valid(ticket, f.marks...)
	}
}

func (c *Cache[K, V]) mayStart(q *request[K, V], r *read[K, V], othersFly, impatient bool) bool {
	switch {
	case q.refresh:
		return r.Granted && !r.offline
	case r.offline:
		// Under AdmitNone, reads that arrive during a load share the next one, if they have time for both.
		return c.opts.Admit != AdmitNone || !othersFly || impatient || q.hurried()
	case r.Granted:
		return true
	case impatient:
		r.offline = r.Nonce == "" || !r.Stamped // there is no lease to load under
	}
	return impatient
}

func (c *Cache[K, V]) newFlight(r *read[K, V], j *job[K, V]) *flight[K, V] {
	f := &flight[K, V]{read: *r, marks: append(c.keys.GroupMarks(r.namespaces), c.markOf(r)), job: j}
	f.Query, f.lagEnds = &f.read.Query, c.lagLimit(f)
	j.flights = append(j.flights, f)
	j.online = j.online || !r.offline
	j.primary = j.primary || c.needsPrimary(f, j.created)
	return f
}

// leave gives up seats. A job that has lost all its waiters goes on for the cache's sake, unless it has yet to get a slot.
func (c *Cache[K, V]) leave(seats []seat[K, V]) {
	c.flights.mu.Lock()
	defer c.flights.mu.Unlock()
	for _, seat := range seats {
		seat.flight.job.waiters--
		c.abandonIfUnwanted(seat.flight.job)
	}
}

// abandonIfUnwanted needs c.flights.mu.
func (c *Cache[K, V]) abandonIfUnwanted(j *job[K, V]) {
	if j.waiters == 0 && !closed(j.loaded) && (!closed(j.started) || c.client.closed.Load()) {
		j.abandoned = true
		j.cancel()
	}
}

func (fs *flights[K, V]) remove(j *job[K, V]) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range j.flights {
		key := f.read.Key
		if fs.byKey[key] = slices.DeleteFunc(fs.byKey[key], func(other *flight[K, V]) bool { return other == f }); len(fs.byKey[key]) == 0 {
			delete(fs.byKey, key)
		}
	}
}

// claim returns fresh reads for the keys that nobody here is refreshing yet, as one of at most limit refreshes.
func (fs *flights[K, V]) claim(expired []*read[K, V], limit int) (reads []*read[K, V]) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, r := range expired {
		if fs.refreshes < limit && !fs.refreshing[r.Key] {
			fs.refreshing[r.Key] = true
			again := *r
			again.done, again.entry = false, Entry[V]{}
			reads = append(reads, &again)
		}
	}
	if len(reads) > 0 {
		fs.refreshes++
	}
	return reads
}

func (fs *flights[K, V]) unclaim(reads []*read[K, V]) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.refreshes--
	for _, r := range reads {
		delete(fs.refreshing, r.Key)
	}
}
