package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

func TestSideBySide(t *testing.T) {
	t.Run("release writes", func(t *testing.T) {
		onEachTopology(t, func(t *testing.T, s *site) { exercise(t, s, releaseBuild(), headBuild()) })
	})
	t.Run("head writes", func(t *testing.T) {
		onEachTopology(t, func(t *testing.T, s *site) { exercise(t, s, headBuild(), releaseBuild()) })
	})
}

// The head may try commands that an ACL denies, as long as all that the release could do still works.
func TestLeastACL(t *testing.T) {
	files, err := filepath.Glob("testdata/*.acl")
	if err != nil || len(files) == 0 {
		t.Fatalf("no ACL in testdata: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		check(t, err)
		// The caches' user comes first, then the counters'. Each has a line for any server, and a further one for Cluster.
		lines := strings.Split(strings.ReplaceAll(string(text), "ACL SETUSER shop ", ""), "\n")
		t.Run(filepath.Base(file), func(t *testing.T) {
			onEachTopology(t, func(t *testing.T, s *site) {
				for i, user := range []string{"caches", "counters"} {
					rules := strings.Fields(lines[2*i])
					if len(s.servers) > 1 {
						rules = append(rules, strings.Fields(lines[2*i+1])...)
					}
					for _, server := range s.servers {
						check(t, server.Admin().ACLSetUser(t.Context(), user, rules...).Err())
					}
				}
				for _, server := range s.servers {
					defer logDenials(t, server)
				}
				s.args = append(s.args, "-user", "caches", "-counter-user", "counters", "-password", "secret")
				exercise(t, s, headBuild(), headBuild())
			})
		})
	}
}

func logDenials(t *testing.T, server *testbed.Server) {
	if t.Failed() {
		for _, entry := range server.Admin().ACLLog(t.Context(), 100).Val() {
			t.Logf("%s denied the %s %s", server.Addr(), entry.Reason, entry.Object)
		}
	}
}

// The versions differ by less than a float64 can tell.
var (
	oldRow = Row{strings.Repeat("old|;, ü", 200), 4900, 1 << 60}
	newRow = Row{"new", 5900, 1<<60 + 1}
	noRow  Row
)

func (r Row) String() string {
	if r == noRow {
		return "not-found"
	}
	return fmt.Sprintf("%.20q at %d, version %d", r.Name, r.Price, r.Version)
}

// pair is two peers: a stores and writes, and b must understand it.
type pair struct {
	*site
	a, b           *process
	writer, reader build // of a, and of b
}

func exercise(t *testing.T, s *site, writer, reader build) {
	p := pair{s, s.start(t, writer), s.start(t, reader), writer, reader}
	for _, cache := range []string{"product", "cart", "tenant", "custom", "msgpack", "zstd", "string", "long", "struct", "parts", "text"} {
		t.Run("stored/"+cache, func(t *testing.T) { p.stored(t, cache) })
	}
	if t.Failed() {
		return // all else builds on that
	}
	for _, cache := range []string{"product", "cart"} {
		for _, w := range allWrites(cache) {
			t.Run(cache+"/"+w.name(), func(t *testing.T) {
				p.dropsCopies(t, cache, w)
				p.stopsSlowLoad(t, cache, w)
				if w.floor {
					p.setsFloor(t, cache, w)
				}
			})
		}
	}
	t.Run("filter", p.filter)
	t.Run("schemas", p.schemas)
	t.Run("defaults", p.defaults)
	t.Run("sessions", p.sessions)
	t.Run("dependents", p.dependents)
	for _, name := range []string{"int", "string", "struct", "text"} {
		t.Run("counter/"+name, func(t *testing.T) { p.counts(t, name) })
	}
}

// write is one kind of write. Each changes oldRow to newRow, or to noRow if it removes.
type write struct {
	op             string
	byWriter       bool
	floor, removes bool
}

// allWrites lists first those that store a value: soon after a Bump or Clear, they would only invalidate.
func allWrites(cache string) []write {
	both := []write{
		{op: "Invalidate", floor: true}, {op: "InvalidateMany", floor: true}, {op: "MarkDeleted", floor: true, removes: true},
		{op: "Delete"}, {op: "DeleteMany"}, {op: "Bump"}, {op: "Clear"},
	}
	if hasTenants(cache) {
		both = append(both, write{op: "DropTenant"})
	}
	all := []write{{op: "Set", floor: true}, {op: "MarkDeletedMany", byWriter: true, floor: true, removes: true}}
	for _, w := range both {
		all = append(all, w, write{w.op, true, w.floor, w.removes})
	}
	return all
}

func (w write) name() string {
	if w.byWriter {
		return "Writer." + w.op
	}
	return w.op
}

// stores says whether the write leaves its outcome in Redis.
func (w write) stores() bool { return w.op == "Set" || w.removes && !w.byWriter }

func (w write) outcome() Row {
	if w.removes {
		return noRow
	}
	return newRow
}

// apply has a make the write, and b hear of it.
func (p pair) apply(t *testing.T, key Key, w write) {
	t.Helper()
	row := newRow
	if w.removes {
		row = oldRow
	}
	p.a.write(t, Write{Key: key, Op: w.op, ByWriter: w.byWriter, Row: row})
	p.b.settle(t)
	p.a.settle(t)
}

// inherit wants a peer to get a row that the other has put in Redis, in a cache with a loader. Another build may load it
// again instead.
func (p pair) inherit(t *testing.T, heir *process, key Key, row Row) {
	t.Helper()
	if slices.Equal(p.writer, p.reader) {
		heir.want(t, key, row, tiered.SourceRedis)
		return
	}
	if got := heir.read(t, key, row); got.Row != row || got.Source == tiered.SourceLocal || got.Behind {
		t.Fatalf("%+v: got %+v, want %+v from Redis or the origin", key, got, row)
	}
}

// sparedBy returns keys that w does not cover when it is made for key. One is in another cache, the bystander.
func (p pair) sparedBy(w write, key Key, bystander string) (spared []Key) {
	if w.op != "Clear" && w.op != "DropTenant" {
		spared = append(spared, p.newKey(key.Cache))
	}
	if w.op != "Clear" && key.Tenant != "" {
		spared = append(spared, Key{key.Cache, "another", key.ID})
	}
	return append(spared, p.newKey(bystander))
}

// share has a store a row, and b keep a local copy of it.
func (p pair) share(t *testing.T, key Key, row Row) {
	t.Helper()
	p.a.load(t, key, row)
	p.inherit(t, p.b, key, row)
	p.b.want(t, key, row, tiered.SourceLocal)
}

// stored shows that both spell a cache's keys and marks alike.
func (p pair) stored(t *testing.T, cache string) {
	for _, byWriter := range []bool{false, true} {
		for _, row := range []Row{oldRow, noRow} {
			key := p.newKey(cache)
			p.share(t, key, row)
			p.apply(t, key, write{op: "Invalidate", byWriter: byWriter})
			p.b.load(t, key, newRow)
			p.inherit(t, p.a, key, newRow)
		}
	}
}

// dropsCopies shows that a write takes the old row from both tiers, and leaves alone what it does not cover.
func (p pair) dropsCopies(t *testing.T, cache string, w write) {
	key := p.newKey(cache)
	spared := p.sparedBy(w, key, "bystander")
	for _, k := range append(slices.Clone(spared), key) {
		p.share(t, k, oldRow)
	}

	p.apply(t, key, w)
	if w.stores() {
		p.inherit(t, p.b, key, w.outcome())
	} else if !p.b.load(t, key, w.outcome()).Primary {
		t.Error("the load after the write was not told NeedsPrimary")
	}
	for _, k := range spared {
		p.b.want(t, k, oldRow, tiered.SourceLocal)
	}
}

// stopsSlowLoad shows that what b loaded before a write is kept nowhere.
func (p pair) stopsSlowLoad(t *testing.T, cache string, w write) {
	key := p.newKey(cache)
	resume := p.b.slowRead(t, key, oldRow, w.outcome())
	p.apply(t, key, w)
	resume()
	for _, reader := range []*process{p.a, p.b} {
		if got := reader.read(t, key, w.outcome()); got.Row != w.outcome() {
			t.Fatalf("after a slow load: got %+v, want %+v", got, w.outcome())
		}
	}
}

// setsFloor shows that after a write b can store the old row neither from a lagging replica nor with Set.
func (p pair) setsFloor(t *testing.T, cache string, w write) {
	key := p.newKey(cache)
	p.apply(t, key, w)
	if got := p.b.read(t, key, oldRow); got.Row != w.outcome() && !got.Behind {
		t.Fatalf("from a lagging replica: got %+v, not marked Behind", got)
	}
	p.b.write(t, Write{Key: key, Op: "Set", Row: oldRow})
	p.a.settle(t)
	for _, reader := range []*process{p.a, p.b} {
		if got := reader.read(t, key, w.outcome()); got.Row != w.outcome() {
			t.Fatalf("below the floor: got %+v, want %+v", got, w.outcome())
		}
	}
}

// filter shows that b's filter, which lists no key, learns of a new row from a's write.
func (p pair) filter(t *testing.T) {
	var key Key
	testbed.Eventually(t, "the filter to answer", func() bool {
		key = p.newKey("listed")
		return p.b.read(t, key, oldRow).Row == noRow
	})
	p.apply(t, key, write{op: "Invalidate"})
	p.b.load(t, key, newRow)
}

// schemas shows that a record holds a value for each side of a deploy, and that a write takes both.
func (p pair) schemas(t *testing.T) {
	next := p.start(t, p.writer, "-schema", "1")
	key, reshaped := p.newKey("product"), Row{"reshaped", 49, oldRow.Version}
	p.b.load(t, key, oldRow)
	next.load(t, key, reshaped)
	p.start(t, p.reader).want(t, key, oldRow, tiered.SourceRedis)
	next.write(t, Write{Key: key, Op: "Delete"})
	p.b.settle(t)
	p.b.load(t, key, newRow)
}

// defaults shows that whatever an instance with default options sends as it starts, beats and closes costs b nothing.
func (p pair) defaults(t *testing.T) {
	key := p.newKey("product")
	p.share(t, key, oldRow)
	visitor := p.start(t, p.writer, "-defaults")
	testbed.Eventually(t, "the key to get hot", func() bool { return visitor.read(t, key, oldRow).Source == tiered.SourceLocal })
	time.Sleep(time.Second) // the default MaxStaleness, in which it must beat
	check(t, visitor.stop())
	p.b.settle(t)
	p.b.want(t, key, oldRow, tiered.SourceLocal)
}
