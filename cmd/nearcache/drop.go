package main

import (
	"fmt"
	"slices"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/remote"
	"github.com/nearcache/nearcache/tiered"
)

// dropBatch keeps each write well within the outbox, and short for Redis.
const dropBatch = 1000

type dropCmd struct {
	Cache    string   `arg:"" help:"The cache's name."`
	Keys     []string `arg:"" name:"key" optional:"" help:"With none, or -, keys are read from standard input, one a line."`
	Spelling spelling `embed:""`
	Exact    bool     `help:"Take each key as it is written, whatever it looks like."`

	Version  *string `xor:"version" placeholder:"N" help:"The version that the write gave these keys' rows. Older ones are then refused."`
	Versions bool    `xor:"version" help:"Each key has its own version: the next argument, or the last column of its line."`
	Deleted  bool    `help:"The rows were deleted, and the version is their last."`
}

func (dropCmd) Help() string {
	return keyHelp + "\n\nA file may be UTF-8, or UTF-16 with a byte order mark. Its lines may be padded or quoted, and a struct key's " +
		"parts may be columns. If any line is not a key, nothing is dropped. Nor if one looks like something else, such as two columns " +
		"or JSON, and Redis holds no value for it. A program should pass --exact."
}

type dropped struct {
	Did     string   `json:"did"`
	Cache   string   `json:"cache"`
	Tenant  string   `json:"tenant,omitempty"`
	Keys    int      `json:"keys"`
	Held    int      `json:"held"` // records that had a value
	Records []string `json:"records"`
}

func (c dropCmd) versioned() bool { return c.Version != nil || c.Versions }

func (c dropCmd) entries(s *session, r reading) (entries []entry, err error) {
	hasVersions := func(d describe.Cache) bool { return d.Versioned || madeUp(d) }
	switch {
	case c.Deleted && !c.versioned():
		return nil, badInput("--deleted needs --version or --versions")
	case c.versioned() && !slices.ContainsFunc(r.cache, hasVersions):
		return nil, badInput("cache %q has no CacheOptions.Version, so a version would fence nothing: leave it out", c.Cache)
	case len(c.Keys) == 0 && s.terminal:
		return nil, badInput("give keys as arguments, or on standard input")
	case len(c.Keys) == 0 || slices.Equal(c.Keys, []string{"-"}):
		entries, err = r.file(s.in)
	default:
		entries, err = r.arguments(c.Keys)
	}
	if err != nil || c.Version == nil {
		return entries, err
	}
	version, err := parseVersion(*c.Version)
	for i := range entries {
		entries[i].version = version
	}
	return entries, err
}

// settleDoubts fails unless Redis shows that each entry in doubt is a key, by holding a value for it.
func (c dropCmd) settleDoubts(s *session, entries []entry, tenants []string) error {
	names := s.keys.Cache(c.Cache)
	doubted := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.doubt == "" })
	for batch := range slices.Chunk(doubted, dropBatch) {
		recordsOf := make([][]string, len(batch))
		for i, e := range batch {
			for _, tenant := range tenants {
				for _, spelled := range e.spellings {
					recordsOf[i] = append(recordsOf[i], names.Record(tenant, spelled))
				}
			}
		}
		held := s.withValues(slices.Concat(recordsOf...))
		for i, e := range batch {
			if !slices.ContainsFunc(recordsOf[i], func(record string) bool { return held[record] }) {
				return badInput("%s. If keys are written just so, add --exact", e.doubt)
			}
		}
	}
	return nil
}

// distinct lists each spelling once, with its highest version, and counts the entries that brought a new one.
func distinct(entries []entry) (spelled []keys.Spelled, versions map[keys.Spelled]int64, n int) {
	versions = map[keys.Spelled]int64{}
	for _, e := range entries {
		before := len(spelled)
		for _, one := range e.spellings {
			version, seen := versions[keys.Spelled(one)]
			if !seen {
				spelled = append(spelled, keys.Spelled(one))
			}
			versions[keys.Spelled(one)] = max(version, e.version)
		}
		if len(spelled) > before {
			n++
		}
	}
	return spelled, versions, n
}

func (c dropCmd) drop(s *session, h *handle, batch []keys.Spelled, all map[keys.Spelled]int64) error {
	if !c.versioned() {
		return h.DeleteMany(s.ctx, batch)
	}
	versions := make(map[keys.Spelled]int64, len(batch))
	for _, key := range batch {
		versions[key] = all[key]
	}
	if c.Deleted {
		return h.MarkDeletedMany(s.ctx, versions)
	}
	return h.InvalidateMany(s.ctx, versions)
}

func (c dropCmd) Run(s *session) error {
	cache, err := s.cache(c.Cache)
	if err != nil {
		return err
	}
	tenants, err := s.tenants(cache)
	if err != nil {
		return err
	}
	result, names := dropped{Did: "drop", Cache: c.Cache, Tenant: tenants[len(tenants)-1]}, s.keys.Cache(c.Cache)
	r := reading{spelling: c.Spelling, cache: cache, exact: c.Exact, versions: c.Versions, service: keys.Escape(s.line.Target.Service) + ":"}
	for _, tenant := range tenants {
		r.prefixes = append(r.prefixes, names.Record(tenant, ""))
	}
	entries, err := c.entries(s, r)
	if err == nil {
		err = c.settleDoubts(s, entries, tenants)
	}
	if err != nil {
		return badInput("%w; nothing was dropped", err)
	}
	spelled, versions, n := distinct(entries)
	result.Keys = n
	for _, tenant := range tenants {
		err := s.write(c.Cache, tenant, cache, func(_ *tiered.Writer, h *handle) error {
			for batch := range slices.Chunk(spelled, dropBatch) {
				records := make([]string, len(batch))
				for i, key := range batch {
					records[i] = names.Record(tenant, string(key))
				}
				result.Held += s.countValues(records)
				if err := judged(c.drop(s, h, batch, versions)); err != nil {
					return err
				}
				result.Records = append(result.Records, records...)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return emit(s, result, result.lines()...)
}

func (d dropped) lines() []string {
	const mostListed = 20
	lines := []string{fmt.Sprintf("Dropped %s of %s%s. Redis held a value for %d.", count(d.Keys, "key"), word(d.Cache), forTenant(d.Tenant), d.Held)}
	for i, record := range d.Records {
		if i == mostListed {
			return append(lines, fmt.Sprintf("  and %d more, which --json lists", len(d.Records)-i))
		}
		lines = append(lines, "  "+word(record))
	}
	return lines
}

var getRange = link.Command("getrange")

// countValues shows up a mistyped key.
func (s *session) countValues(records []string) int { return len(s.withValues(records)) }

// withValues reads only the heads of records, and leaves any fault for the write to report.
func (s *session) withValues(records []string) map[string]bool {
	ops, replies := make([]link.Op, len(records)), make([]link.Reply, len(records))
	for i, record := range records {
		ops[i] = link.Op{Verb: getRange, Key: record, Args: []string{"0", "511"}}
	}
	s.link.Do(s.ctx, link.Write, s.link.Timeout(link.Write), ops, replies)
	held := map[string]bool{}
	for i, reply := range replies {
		if remote.HasValue(reply.Text) {
			held[records[i]] = true
		}
	}
	return held
}
