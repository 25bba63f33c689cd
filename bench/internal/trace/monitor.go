package trace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// effect is what a command does to a key.
type effect int

const (
	reads   effect = iota + 1
	stores         // a fill, or a write
	changes        // always a write
	removes
	expires
)

// verb is a command that a cache's traffic is made of. Its first argument is a key, and so is every step-th after it.
type verb struct {
	effect effect
	step   int
}

var verbs = map[string]verb{
	"GET": {reads, 0}, "GETEX": {reads, 0}, "MGET": {reads, 1}, "JSON.GET": {reads, 0},
	"HGET": {reads, 0}, "HMGET": {reads, 0}, "HGETALL": {reads, 0},

	"SET": {stores, 0}, "SETEX": {stores, 0}, "PSETEX": {stores, 0}, "SETNX": {stores, 0}, "MSET": {stores, 2},
	"HSET": {stores, 0}, "HMSET": {stores, 0}, "JSON.SET": {stores, 0},

	"GETSET": {changes, 0}, "APPEND": {changes, 0}, "SETRANGE": {changes, 0}, "HDEL": {changes, 0}, "JSON.DEL": {changes, 0},
	"INCR": {changes, 0}, "INCRBY": {changes, 0}, "INCRBYFLOAT": {changes, 0}, "DECR": {changes, 0}, "DECRBY": {changes, 0},
	"HINCRBY": {changes, 0}, "HINCRBYFLOAT": {changes, 0},

	"DEL": {removes, 1}, "UNLINK": {removes, 1}, "GETDEL": {removes, 0}, "RENAME": {removes, 1},

	"EXPIRE": {expires, 0}, "PEXPIRE": {expires, 0}, "EXPIREAT": {expires, 0}, "PEXPIREAT": {expires, 0},
}

const (
	never = time.Duration(math.MaxInt64)
	// clockSlack is how far a server's clock may step back.
	clockSlack = time.Second
	// stampede is how soon after a fill the others that missed with it store the key too.
	stampede = 100 * time.Millisecond
	// mostNamed bounds the hosts, and the kinds of other command, that are told apart.
	mostNamed = 1000
)

// stay is a key's time in Redis, as far as the log shows.
type stay struct{ filled, end time.Duration }

// monitor turns commands into reads and writes.
type monitor struct {
	*builder
	began, now time.Duration
	// Cache-aside stores a key after each miss, which is no write. MONITOR shows no replies, so a store counts as a
	// write only while an earlier one is known to last. Keys are known by their hash.
	stored map[uint64]stay
	fills  int
	hosts  map[string]bool
	others map[string]int
}

func readMonitor(b *builder, in *lines) error {
	m := &monitor{builder: b, stored: map[uint64]stay{}, hosts: map[string]bool{}, others: map[string]int{}}
	var c command
	var broken error // forgiven on the last line, where ending a capture cuts it
	for in.next() {
		line := bytes.TrimPrefix(bytes.Trim(in.text, " \t"), []byte("+"))
		if len(line) == 0 || string(line) == "OK" {
			continue
		} else if broken != nil {
			return broken
		}
		if err := c.parse(line); err != nil {
			broken = fmt.Errorf("line %d %w", in.number, err)
		} else if err := m.add(&c); err != nil {
			return fmt.Errorf("line %d %w", in.number, err)
		}
	}
	if in.err != nil {
		return in.err
	}
	if len(b.Lines) == 0 {
		return cmp.Or(broken, errors.New("this output of MONITOR has no read, such as GET, MGET or HGETALL; other commands: "+m.commonestOthers()))
	}
	b.note("MONITOR's output: reads %d, client hosts %d, writes to keys that had been read %d, stores taken for fills %d; left out: %s.",
		len(b.Lines), len(m.hosts), len(b.Writes), m.fills, m.commonestOthers())
	if broken != nil {
		b.note("The last line was left out: %v.", broken)
	}
	return nil
}

func (m *monitor) add(c *command) error {
	if c.at < m.now-clockSlack {
		return fmt.Errorf("goes back %v in time: put joined captures in order with sort -n", m.now-c.at)
	}
	m.now = max(m.now, c.at)
	name := strings.ToUpper(string(c.args[0]))
	v, known := verbs[name]
	if !known || len(c.args) < 2 {
		if name = fmt.Sprintf("%.32q", name); len(m.others) < mostNamed || m.others[name] > 0 {
			m.others[name]++
		}
		return nil
	}
	for i := 1; i < len(c.args); i += cmp.Or(v.step, len(c.args)) {
		key := c.args[i]
		if len(key) > MaxLineBytes {
			return errors.New("has a key longer than 1 MiB")
		}
		if string(c.db) != "0" {
			key = slices.Concat([]byte("db"), c.db, []byte{0}, key)
		}
		if err := m.apply(v.effect, name, c, key); err != nil {
			return err
		}
	}
	return nil
}

func (m *monitor) apply(e effect, name string, c *command, key []byte) error {
	hash := xxhash.Sum64(key)
	known := m.stored[hash]
	lasts := known.end > m.now
	switch e {
	case reads:
		if len(m.Lines) == 0 {
			m.began = m.now
		}
		if host, _, err := net.SplitHostPort(string(c.client)); err == nil && host != "unix" && len(m.hosts) < mostNamed {
			m.hosts[host] = true
		}
		m.Times = append(m.Times, m.now-m.began)
		return m.read(key)
	case expires:
		if lasts && len(c.args) > 2 {
			m.stored[hash] = stay{known.filled, m.end(name, c.args[2])}
		}
		return nil
	case removes:
		delete(m.stored, hash)
	case stores:
		end, ifAbsent := m.terms(name, c.args)
		if lasts && ifAbsent {
			return nil
		}
		if !lasts {
			known.filled = m.now
		}
		if m.stored[hash] = (stay{known.filled, end}); len(m.stored) > MaxKeys {
			return errTooMuch
		}
		if m.now-known.filled < stampede {
			m.fills++
			return nil
		}
	}
	return m.write(key)
}

// terms returns when a stored key will expire, and whether the command leaves alone a key that exists.
func (m *monitor) terms(name string, args [][]byte) (end time.Duration, ifAbsent bool) {
	switch {
	case (name == "SETEX" || name == "PSETEX") && len(args) > 2:
		return m.end(name, args[2]), false
	case name != "SET":
		return never, name == "SETNX"
	}
	end = never
	for i := 3; i < len(args); i++ {
		if option := strings.ToUpper(string(args[i])); option == "NX" {
			ifAbsent = true
		} else if i+1 < len(args) && slices.Contains([]string{"EX", "PX", "EXAT", "PXAT"}, option) {
			end = m.end(option, args[i+1])
		}
	}
	return end, ifAbsent
}

// end reads an expiry. Redis begins with P the commands and options that take milliseconds, and ends with AT those that take a date.
func (m *monitor) end(name string, number []byte) time.Duration {
	from, unit := m.now, time.Second
	if strings.HasPrefix(name, "P") {
		unit = time.Millisecond
	}
	if strings.HasSuffix(name, "AT") {
		from = 0
	}
	n, err := strconv.ParseInt(string(number), 10, 64)
	if err != nil || n > int64((never-from)/unit) {
		return never
	}
	return from + time.Duration(max(n, 0))*unit
}

func (m *monitor) commonestOthers() string {
	const most = 5
	names := slices.SortedFunc(maps.Keys(m.others), func(a, b string) int { return cmp.Or(m.others[b]-m.others[a], cmp.Compare(a, b)) })
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, fmt.Sprint(name, " ", m.others[name]))
	}
	if len(names) > most {
		parts = append(parts, "and rarer ones")
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
