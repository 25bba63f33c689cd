package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

type inspectCmd struct {
	Cache      string   `arg:"" help:"The cache's name."`
	Key        string   `arg:"" help:"The key."`
	Value      bool     `help:"Show the value, which may be personal."`
	Namespaces []string `name:"namespace" sep:"none" placeholder:"NAME" help:"Each namespace that the key is in. Only the service's code knows them, and without them a bump does not show."`
	Spelling   spelling `embed:""`
}

func (inspectCmd) Help() string { return keyHelp }

// The states of a value.
const (
	served  = "served"
	expired = "expired" // within its stale window
	voided  = "voided"
	unsure  = "unknown" // for want of its namespaces
)

// record is what inspect found. Times are milliseconds from now, negative in the past.
type record struct {
	Key        string  `json:"key"`
	Exists     bool    `json:"exists"`
	Foreign    bool    `json:"foreign,omitempty"`
	Values     []value `json:"values"`
	Floor      *floor  `json:"floor,omitempty"`
	LeaseEnds  *int64  `json:"lease_ends_ms,omitempty"`
	RetryAt    *int64  `json:"retry_ms,omitempty"`
	LastWrite  *int64  `json:"last_write_ms,omitempty"`
	LastBump   *int64  `json:"last_bump_ms,omitempty"`
	IntentEnds *int64  `json:"intent_ends_ms,omitempty"`
	Copies     int     `json:"copies,omitempty"`
	CopiesHeld int     `json:"copies_held,omitempty"` // key copies that have a value
	namespaces bool    // the user gave some
}

type floor struct {
	Version int64 `json:"version"`
	Deleted bool  `json:"deleted"`
	Ends    int64 `json:"ends_ms"`
}

type value struct {
	Schema       int          `json:"schema"` // as in the record, unless that is the Fingerprint of some instance
	Fingerprint  string       `json:"fingerprint,omitempty"`
	State        string       `json:"state"`
	NotFound     bool         `json:"not_found"`
	Version      int64        `json:"version"`
	Expires      int64        `json:"expires_ms"`
	Ends         int64        `json:"ends_ms"`
	Bytes        int          `json:"bytes"`
	Text         *string      `json:"value,omitempty"`
	Binary       []byte       `json:"value_base64,omitempty"`
	ShortLived   bool         `json:"short_lived,omitempty"`
	Dependencies []dependency `json:"dependencies,omitempty"`
	unread       bool         // no instance has its schema
	outdated     bool         // by a dependency
}

func (c inspectCmd) Run(s *session) error {
	cache, err := s.cache(c.Cache)
	if err != nil {
		return err
	}
	tenants, err := s.tenants(cache)
	if err != nil {
		return err
	}
	spellings, err := c.Spelling.spell(cache, c.Key, false)
	if err != nil {
		return err
	}
	var records []record
	var lines []string
	for _, tenant := range tenants {
		for _, spelled := range spellings {
			r, err := c.read(s, cache, tenant, spelled)
			if err != nil {
				return fmt.Errorf("cannot read %s: %w", word(r.Key), err)
			}
			records, lines = append(records, r), append(lines, r.lines()...)
		}
	}
	return emit(s, records, lines...)
}

func (c inspectCmd) read(s *session, cache describe.Catalog, tenant, spelled string) (record, error) {
	names, store, patience := s.keys.Cache(c.Cache), remote.New(s.link), s.link.Timeout(link.Write)
	r := record{Key: names.Record(tenant, spelled), Values: []value{}, namespaces: c.Namespaces != nil}
	tokens := []string{names.Token}
	if tenant != "" {
		tokens = append(tokens, s.keys.TenantToken(tenant))
	}
	for _, namespace := range c.Namespaces {
		tokens = append(tokens, s.keys.NamespaceToken(tenant, namespace))
	}
	copies := make([]string, mostCopies(cache))
	for i := range copies {
		copies[i] = keys.Copy(r.Key, i+1, s.link.Sharded())
	}
	r.Copies, r.CopiesHeld = len(copies), s.countValues(copies)
	var raw [1]link.Reply
	if s.link.Do(s.ctx, link.Read, patience, []link.Op{{Key: r.Key}}, raw[:]); raw[0].Err != nil || raw[0].Text == "" {
		return r, raw[0].Err
	}
	r.Exists, r.Foreign = true, !strings.HasPrefix(raw[0].Text, "nc")

	schemas := remote.Schemas(raw[0].Text)
	queries := make([]*remote.Query, 1+len(schemas)) // the first is for the prefix
	for i := range queries {
		if queries[i] = (&remote.Query{Ref: remote.Ref{Key: r.Key, Tokens: store.Place(r.Key, tokens)}}); i > 0 {
			queries[i].Schema = schemas[i-1]
		}
	}
	store.Read(s.ctx, patience, queries)
	now := mono.Now()
	in := func(t mono.Time) int64 { return t.Sub(now).Milliseconds() }
	when := func(t mono.Time, ahead bool) *int64 {
		if t == 0 || ahead && t <= now {
			return nil
		}
		return new(in(t))
	}
	head := queries[0]
	if head.Floor.Set && head.FloorUntil > now {
		r.Floor = &floor{head.Floor.Version, head.Floor.Deleted, in(head.FloorUntil)}
	}
	r.LeaseEnds, r.RetryAt = when(head.LeaseUntil, true), when(head.RetryAt, true)
	r.IntentEnds = when(head.AnnouncedUntil(), true)
	r.LastWrite, r.LastBump = when(head.WroteAt, false), when(head.BumpedAt, false)

	for _, q := range queries[1:] {
		if q.Err != nil {
			return r, q.Err
		} else if q.Value.ID == "" || q.Value.Ends <= now {
			continue
		}
		schema, _ := strconv.Atoi(q.Schema) // it is all digits
		v := value{Schema: schema, ShortLived: q.Value.Short, NotFound: q.Value.NotFound, Version: q.Value.Version, Bytes: len(q.Value.Bytes)}
		v.Expires, v.Ends = in(q.Value.Expires), in(q.Value.Ends)
		if at := slices.IndexFunc(cache, func(d describe.Cache) bool { return d.Fingerprint == q.Schema }); at >= 0 {
			v.Schema, v.Fingerprint = cache[at].Schema, q.Schema
		}
		v.unread = !slices.ContainsFunc(cache, func(d describe.Cache) bool { return madeUp(d) || d.Schema == v.Schema })
		v.State = c.state(cache, q, now)
		if err := v.follow(s, store, q.Value.Dependencies); err != nil {
			return r, err
		}
		if c.Value && !v.NotFound && utf8.ValidString(q.Value.Bytes) {
			v.Text = &q.Value.Bytes
		} else if c.Value {
			v.Binary = []byte(q.Value.Bytes)
		}
		r.Values = append(r.Values, v)
	}
	return r, head.Err
}

func (c inspectCmd) state(cache describe.Catalog, q *remote.Query, now mono.Time) string {
	current := q.Stamped && q.Stamp == q.Value.Stamp
	mayHaveMore := c.Namespaces == nil && slices.ContainsFunc(cache, func(d describe.Cache) bool { return madeUp(d) || d.Namespaces })
	switch {
	case !current && q.Stamped && mayHaveMore:
		return unsure
	case !current:
		return voided
	case q.Value.Expires <= now:
		return expired
	}
	return served
}

func (r record) lines() []string {
	lines := []string{word(r.Key)}
	say := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("  %-7s %s", label, fmt.Sprintf(format, args...)))
	}
	if r.Copies > 0 {
		say("copies", "%d of its %d key copies hold a value, which each took from this record", r.CopiesHeld, r.Copies)
	}
	switch {
	case !r.Exists:
		return append(lines, "  Redis has no record, so the next read loads. An instance may still hold a local copy; drop reaches those too.")
	case r.Foreign:
		return append(lines, "  Redis holds something that is not a record. The next read loads, and replaces it.")
	case len(r.Values) == 0:
		say("value", "none, so the next read loads")
	}
	for _, v := range r.Values {
		what := fmt.Sprintf("version %d, %s", v.Version, count(v.Bytes, "byte"))
		if v.NotFound {
			what = "not found"
		} else if v.Version == 0 {
			what = "no version, " + count(v.Bytes, "byte")
		}
		what += ", schema " + strconv.Itoa(v.Schema)
		if v.Fingerprint != "" {
			what += ", fingerprint " + v.Fingerprint
		}
		say("value", "%s", what)
		say("state", "%s", r.explain(v))
		if v.Expires > 0 {
			say("expiry", "expires in %v", span(v.Expires))
		} else {
			say("expiry", "expired %v ago; its stale window ends in %v", span(v.Expires), span(v.Ends))
		}
		if v.ShortLived {
			say("doubt", "short-lived: its load may have missed a commit")
		}
		for _, d := range v.Dependencies {
			say("needs", "%s", d)
		}
		if v.Text != nil {
			say("bytes", "%s", *v.Text)
		} else if len(v.Binary) > 0 {
			say("bytes", "%q", v.Binary)
		}
	}
	switch f := r.Floor; {
	case f == nil:
		say("floor", "none: any version may be stored")
	case f.Deleted:
		say("floor", "deleted at version %d: that and older ones are refused for %v more", f.Version, span(f.Ends))
	default:
		say("floor", "version %d: older ones are refused for %v more", f.Version, span(f.Ends))
	}
	if r.LeaseEnds != nil {
		say("lease", "an instance is loading it, for up to %v more", span(*r.LeaseEnds))
	} else {
		say("lease", "none")
	}
	if r.RetryAt != nil && r.LeaseEnds != nil {
		say("retry", "the load is slow, and has been taken up; one more instance may do so in %v", span(*r.RetryAt))
	} else if r.RetryAt != nil {
		say("retry", "a load failed; the expired value stands in for %v more", span(*r.RetryAt))
	}
	if r.IntentEnds != nil {
		say("intent", "a write is announced; what is stored is short-lived until it ends, in %v at most", span(*r.IntentEnds))
	}
	if r.LastWrite != nil {
		say("write", "%v ago", span(*r.LastWrite))
	}
	if r.LastBump != nil {
		say("bump", "its cache, tenant or a namespace was bumped %v ago", span(*r.LastBump))
	}
	return lines
}

func (r record) explain(v value) string {
	switch {
	case v.outdated:
		return "voided by a dependency that has been written or evicted: the next read loads"
	case v.State == voided && r.namespaces:
		return "voided by a bump, if these are all of its namespaces: the next read loads"
	case v.State == voided:
		return "voided by a bump, a clear, a dropped tenant or a lost token: the next read loads"
	case v.State == unsure:
		return "unknown: name each of the key's namespaces with --namespace to check it against bumps"
	case v.unread:
		return "no running instance reads this schema"
	case v.State == expired:
		return "served only while it is refreshed, or while loads fail"
	}
	return "served: it is newer than every bump"
}
