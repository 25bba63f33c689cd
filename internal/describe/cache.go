// Package describe keeps a description of each cache in Redis, for writers and people outside the service.
// README.md has the format.
//
// Invariants:
//   - A description stays in force until it expires, whether or not Redis still has it. So every key copy that some
//     instance reads is one that every writer writes.
//   - A line that cannot be read is ignored, and a field that is missing is zero, so releases can add fields.
//   - No read waits for a description. A write does only where it knows none for its cache.
package describe

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// Cache is one cache as some instance has it. Readers ignore fields that they do not know, and take a missing one
// as zero, so a later release may add any whose zero means what today's caches do.
type Cache struct {
	Name       string     `json:"name"`
	Tenant     bool       `json:"tenant,omitempty"`
	Key        keys.Shape `json:"key"`
	Schema     int        `json:"schema"`
	Versioned  bool       `json:"versioned,omitempty"`
	Namespaces bool       `json:"namespaces,omitempty"`
	Copies     int        `json:"copies,omitempty"`
	Strict     bool       `json:"strict,omitempty"`
	// Fingerprint stands in a record for the Schema of each value that can be loaded again.
	Fingerprint string `json:"fingerprint,omitempty"`

	TTL                  Millis `json:"ttl_ms"`
	LocalTTL             Millis `json:"local_ttl_ms"`
	NotFoundTTL          Millis `json:"not_found_ttl_ms,omitempty"`
	StaleWhileRevalidate Millis `json:"stale_while_revalidate_ms,omitempty"`
	StaleIfError         Millis `json:"stale_if_error_ms,omitempty"`
	FenceTTL             Millis `json:"fence_ttl_ms"`
	ReplicaLag           Millis `json:"replica_lag_ms,omitempty"`
	// MaxStaleness is missing only from the first release, whose instances cannot follow a message that is held.
	MaxStaleness Millis `json:"max_staleness_ms,omitempty"`
	// NoReplica is a negative ReplicaLag. It changes no write, so a writer need not agree with it.
	NoReplica bool `json:"no_replica,omitempty"`
}

// Millis is a duration in milliseconds.
type Millis int64

// InMillis takes a negative duration, which turns an option off, as zero.
func InMillis(d time.Duration) Millis { return Millis(max(d.Milliseconds(), 0)) }

// Duration converts m.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

func (m Millis) String() string { return m.Duration().String() }

// Scope is "tenant" or "global".
func (c Cache) Scope() string {
	if c.Tenant {
		return "tenant"
	}
	return "global"
}

// Catalog is the descriptions of a service, by name and schema. A name has several while its instances differ.
type Catalog []Cache

// Key is where a service's descriptions are. On Cluster it shares the bus's slot, so they can be read whenever a write
// can be published, and instances notice when they are lost.
func Key(service keys.Service, sharded bool) string {
	if sharded {
		return service.Own("descriptions:{" + service.Own("bus:0") + "}")
	}
	return service.Own("descriptions")
}

var get = link.Command("get")

// Read fetches a service's descriptions.
func Read(ctx context.Context, l *link.Link, service keys.Service) (Catalog, error) {
	return NewCensus(l, service).look(ctx, l.Timeout(link.Beat))
}

// do goes with the heartbeats, so that no read or write waits behind it.
func do(ctx context.Context, l *link.Link, patience time.Duration, op link.Op) link.Reply {
	var reply [1]link.Reply
	l.AwaitRouting(ctx, link.Beat, patience)
	l.Do(ctx, link.Beat, patience, []link.Op{op}, reply[:])
	return reply[0]
}

// line is a description, and when it expires.
type line struct {
	Cache
	until mono.Time
}

func linesOf(reply *link.Reply) []line { return parse(reply.Text, reply.Clock, mono.Now()) }

// parse leaves out lines that have expired or make no sense.
func parse(text string, clock link.Clock, now mono.Time) (lines []line) {
	nowMillis := clock.Millis(now)
	for text := range strings.Lines(text) {
		rest, ours := strings.CutPrefix(text, "nc1|")
		digits, object, _ := strings.Cut(rest, "|")
		until, err := strconv.ParseInt(digits, 10, 64)
		var c Cache
		if ours && err == nil && until > nowMillis && json.Unmarshal([]byte(object), &c) == nil && c.Name != "" {
			lines = append(lines, line{c, now.Add(Millis(min(until-nowMillis-1, life.Milliseconds())).Duration())})
		}
	}
	return lines
}

func catalogOf(lines []line) (catalog Catalog) {
	for _, l := range lines {
		catalog = append(catalog, l.Cache)
	}
	slices.SortStableFunc(catalog, func(a, b Cache) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.Schema-b.Schema) })
	return catalog
}

// asStored is a name as JSON keeps it.
func asStored(name string) string { return string([]rune(name)) }

// Named is the descriptions of one cache.
func (c Catalog) Named(name string) Catalog {
	name = asStored(name)
	return slices.DeleteFunc(slices.Clone(c), func(d Cache) bool { return d.Name != name })
}

// Names lists each cache once.
func (c Catalog) Names() (names []string) {
	for _, d := range c {
		names = append(names, d.Name)
	}
	return slices.Compact(names)
}

// Near lists the caches that name may have been meant for, the nearest first.
func (c Catalog) Near(name string) []string {
	const most, shortest = 5, 3
	name = strings.ToLower(name)
	distances := map[string]int{}
	near := slices.DeleteFunc(c.Names(), func(real string) bool {
		lower := strings.ToLower(real)
		distances[real] = distance([]rune(name), []rune(lower))
		within := min(len(name), len(lower)) >= shortest && (strings.Contains(name, lower) || strings.Contains(lower, name))
		return !within && distances[real] > max(2, len(lower)/3)
	})
	slices.SortStableFunc(near, func(a, b string) int { return distances[a] - distances[b] })
	return near[:min(len(near), most)]
}

// distance is Levenshtein's.
func distance(a, b []rune) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		diagonal := row[0]
		row[0]++
		for j := range b {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
