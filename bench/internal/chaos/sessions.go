package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

const (
	sessionTTL    = 4 * time.Second
	sessionGroups = 8   // namespaces, which no other cache shares
	maxSessions   = 256 // of one cache
)

// sessions is the history of the caches that have no loader. Nothing but these writes says what they should hold.
type sessions struct {
	tables []*table
	all    [][]*session // by table, then id
	carts  carts

	mu      sync.Mutex // guards what follows, and each session's history
	reads   []sessionRead
	longest time.Duration // of the calls that have ended
}

// session is one key of such a cache. Its row only names it.
type session struct {
	*row
	tokens  []string // in Redis, without a hash tag
	issued  atomic.Int64
	history []effect // in the order of sending
}

// sessionCall is one call that writes sessions.
type sessionCall struct {
	write
	ended   moment // whatever it returned
	refused bool   // Redis had no room for a value, and confirmed an erasure instead
}

func (c *sessionCall) succeeded() bool {
	return c.returned.get() != never && !c.deferred() && !c.refused
}

// effect is what one call does to one session.
type effect struct {
	*sessionCall
	version int64 // of the value that it stores, which no other Set of the session has; or zero
	erases  bool  // as a transaction may too, just before it stores
	bumps   bool  // it erases through a token
}

// sessionRead is a read that was not Offline.
type sessionRead struct {
	*session
	instance     int
	method       string
	began, ended mono.Time
	version      int64 // zero for a miss
}

// newSessions numbers its rows from firstSerial.
func newSessions(keys, firstSerial int) *sessions {
	s := &sessions{tables: []*table{
		{name: "session", admit: tiered.AdmitNone, ttl: sessionTTL},
		{name: "session-local", admit: tiered.AdmitAll, ttl: sessionTTL},
		{name: "session-versioned", admit: tiered.AdmitHot, versioned: true, ttl: sessionTTL},
	}}
	keys = min(keys, maxSessions)
	for i, t := range s.tables {
		t.index = i
		all := make([]*session, keys)
		for id := range all {
			all[id] = &session{
				row:    &row{table: t, id: id, name: strconv.Itoa(id), serial: firstSerial + i*keys + id, key: t.redisKey("", id)},
				tokens: []string{service + ":#cache:" + t.name, service + ":#ns:" + sessionGroupOf(id)},
			}
		}
		s.all = append(s.all, all)
	}
	return s
}

func sessionGroupOf(id int) string { return "s" + strconv.Itoa(id%sessionGroups) }

func (t *table) sessionOptions() tiered.CacheOptions[string, value] {
	opts := tiered.CacheOptions[string, value]{
		Name: t.name, Scope: tiered.ScopeGlobal, Admit: t.admit, TTL: t.ttl, FenceTTL: fenceTTL,
		Namespaces: func(key string) []string { return []string{sessionGroupOf(idOf(key))} },
	}
	if t.versioned {
		opts.Version = func(v value) int64 { return v.Version }
	}
	return opts
}

func (s *sessions) rows() (rows []*row) {
	for _, one := range slices.Concat(s.all...) {
		rows = append(rows, one.row)
	}
	return rows
}

// group returns the sessions of every cache that share a namespace with the given one.
func (s *sessions) group(of *session) []*session {
	return slices.DeleteFunc(slices.Concat(s.all...), func(other *session) bool { return other.id%sessionGroups != of.id%sessionGroups })
}

// send notes that a call is about to be made.
func (s *sessions) send(call *sessionCall, effects map[*session]effect) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call.sent.set(mono.Now())
	for one, e := range effects {
		e.sessionCall = call
		one.history = append(one.history, e)
	}
}

func (s *sessions) end(call *sessionCall, now mono.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call.ended.set(now)
	s.longest = max(s.longest, now.Sub(call.sent.get()))
}

// saw keeps a read for the verdict, unless the session's last write plainly explains it.
func (s *sessions) saw(r sessionRead) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := effect{}
	if n := len(r.history); n > 0 {
		last = r.history[n-1]
	}
	plain := r.version == 0 && last.version == 0 && (last.sessionCall == nil || last.sent.get() < r.ended) ||
		r.version != 0 && r.version == last.version && r.version == r.issued.Load()
	if !plain {
		s.reads = append(s.reads, r)
	}
}

// sentBetween returns a part of the history.
func (s *session) sentBetween(from, to mono.Time) []effect {
	index := func(t mono.Time) int {
		i, _ := slices.BinarySearchFunc(s.history, t, func(e effect, t mono.Time) int { return cmp.Compare(e.sent.get(), t) })
		return i
	}
	return s.history[index(from):index(to)]
}

// Sessions is what the checker saw of the caches with no loader.
type Sessions struct {
	Writes  int64 `json:"write_calls"`
	Found   int64 `json:"found"`
	Missing int64 `json:"missing"`
	Offline int64 `json:"offline"` // such a read says nothing

	Modified int64 `json:"carts_modified"`
	Touched  int64 `json:"carts_touched"`
}

func (s *Sessions) add(more Sessions) {
	*s = Sessions{s.Writes + more.Writes, s.Found + more.Found, s.Missing + more.Missing, s.Offline + more.Offline, s.Modified + more.Modified, s.Touched + more.Touched}
}

func (s Sessions) String() string {
	return fmt.Sprintf("%d found and %d missing, after %d calls that wrote; %d more were Offline; %d calls of Modify and %d of Touch",
		s.Found, s.Missing, s.Writes, s.Offline, s.Modified, s.Touched)
}
