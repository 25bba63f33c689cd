package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/tiered"
)

// dropBatch keeps each write well within the outbox, and short for Redis.
const dropBatch = 1000

type dropCmd struct {
	Cache    string   `arg:"" help:"The cache's name."`
	Keys     []string `arg:"" name:"key" optional:"" help:"With none, or -, keys are read from standard input, one a line."`
	Spelling spelling `embed:""`
}

func (dropCmd) Help() string {
	return keyHelp + "\n\nA file may be UTF-8, or UTF-16 with a byte order mark. Its lines may be padded or quoted, and a struct key's " +
		"parts may be columns. If any line is not a key, nothing is dropped."
}

type dropped struct {
	Did     string   `json:"did"`
	Cache   string   `json:"cache"`
	Tenant  string   `json:"tenant,omitempty"`
	Keys    int      `json:"keys"`
	Held    int      `json:"held"` // records that had a value
	Records []string `json:"records"`
}

func (c dropCmd) keys(s *session, cache describe.Catalog) (all [][]string, err error) {
	if len(c.Keys) == 0 && s.terminal {
		return nil, badInput("give keys as arguments, or on standard input")
	}
	if len(c.Keys) == 0 || slices.Equal(c.Keys, []string{"-"}) {
		if all, err = c.Spelling.readKeys(cache, s.in); err == nil && all == nil {
			err = badInput("standard input holds no key")
		}
		return all, err
	}
	for _, typed := range c.Keys {
		spellings, err := c.Spelling.spell(cache, typed, false)
		if err != nil {
			return nil, badInput("%w; nothing was dropped", err)
		}
		all = append(all, spellings)
	}
	return all, nil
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
	all, err := c.keys(s, cache)
	if err != nil {
		return err
	}
	result, names := dropped{Did: "drop", Cache: c.Cache, Tenant: tenants[len(tenants)-1]}, s.keys.Cache(c.Cache)
	var spelled []keys.Spelled
	seen := map[string]bool{}
	for _, spellings := range all {
		before := len(spelled)
		for _, one := range spellings {
			if !seen[one] {
				seen[one], spelled = true, append(spelled, keys.Spelled(one))
			}
		}
		if len(spelled) > before {
			result.Keys++
		}
	}
	for _, tenant := range tenants {
		err := s.write(c.Cache, tenant, cache, func(_ *tiered.Writer, h *handle) error {
			for batch := range slices.Chunk(spelled, dropBatch) {
				records := make([]string, len(batch))
				for i, key := range batch {
					records[i] = names.Record(tenant, string(key))
				}
				result.Held += s.countValues(records)
				if err := judged(h.DeleteMany(s.ctx, batch)); err != nil {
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

// countValues shows up a mistyped key. It reads only the heads of records, and leaves any fault for the write to report.
func (s *session) countValues(records []string) (n int) {
	ops, replies := make([]link.Op, len(records)), make([]link.Reply, len(records))
	for i, record := range records {
		ops[i] = link.Op{Verb: getRange, Key: record, Args: []string{"0", "256"}}
	}
	s.link.Do(s.ctx, link.Write, s.link.Timeout(link.Write), ops, replies)
	for _, reply := range replies {
		if _, values, _ := strings.Cut(reply.Text, ";"); values != "" {
			n++
		}
	}
	return n
}
