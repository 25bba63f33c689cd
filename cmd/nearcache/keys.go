package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nearcache/nearcache/internal/describe"
	"github.com/nearcache/nearcache/internal/keys"
)

const keyHelp = `A key is written as it is: 42, or 'a:b c'. The parts of a struct key are joined by colons, in the order that "caches" shows: 7:eu. Within such a part, write a colon as %3A and a percent sign as %25. Put -- before a key that begins with a dash.`

// spelling says how keys on the command line are written.
type spelling struct {
	Spelled bool `help:"Take keys as Redis, the log and the debug page spell them, after \"service:cache:\"."`
}

var (
	unescape  = strings.NewReplacer("%25", "%", "%3A", ":", "%3a", ":", "%7B", "{", "%7D", "}", "%23", "#").Replace
	shortened = regexp.MustCompile(`^#[0-9a-f]{64}$`)
	uuid      = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)
)

// spell returns every spelling that typed may stand for, the likeliest first. There is more than one while instances
// differ, under --force, or if typed may have been padded. To drop them all costs a load at most, where a wrong guess
// would leave the old value.
func (sp spelling) spell(cache describe.Catalog, typed string, padded bool) (spellings []string, err error) {
	if sp.Spelled && shortened.MatchString(strings.TrimSpace(typed)) {
		return []string{strings.TrimSpace(typed)}, nil
	}
	for _, d := range cache {
		readings := sp.readings(d.Key, typed)
		if padded {
			readings = append(readings, sp.readings(d.Key, strings.TrimSpace(typed))...)
		}
		for _, parts := range readings {
			spellings = union(spellings, spellParts(d.Key, parts))
		}
	}
	if spellings != nil {
		return spellings, nil
	}
	shape, hint := cache[0].Key, ""
	if len(shape) > 1 {
		hint = "; join the parts with colons, and write a colon within one as %3A"
	}
	return nil, badInput("%.200q is not a key of cache %q, whose keys are %v%s", typed, cache[0].Name, shape, hint)
}

func union(spellings, more []string) []string {
	for _, spelled := range more {
		if !slices.Contains(spellings, spelled) {
			spellings = append(spellings, spelled)
		}
	}
	return spellings
}

// readings lists the ways to take text apart.
func (sp spelling) readings(shape keys.Shape, text string) (readings [][]string) {
	if !sp.Spelled && (len(shape) == 1 || shape.Open()) {
		readings = append(readings, []string{text})
	}
	if sp.Spelled || len(shape) > 1 || shape.Open() {
		parts := strings.Split(text, ":")
		for i := range parts {
			parts[i] = unescape(parts[i])
		}
		readings = append(readings, parts)
	}
	return readings
}

// spellParts returns nothing if parts are not a key of this shape.
func spellParts(shape keys.Shape, parts []string) []string {
	if shape.Open() {
		return []string{string(keys.Join(parts...))}
	}
	if len(parts) != len(shape) {
		return nil
	}
	exact, usual := make([]string, len(parts)), make([]string, len(parts))
	for i, part := range parts {
		normal, ok := shape[i].Kind.Normal(part)
		if !ok {
			return nil
		}
		// Some databases print a UUID in capitals, and Go's UUID types do not.
		if exact[i], usual[i] = normal, normal; shape[i].Kind == keys.KindText && uuid.MatchString(normal) {
			usual[i] = strings.ToLower(normal)
		}
	}
	return []string{string(keys.Join(usual...)), string(keys.Join(exact...))}
}
