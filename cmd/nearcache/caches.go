package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/nearcache/nearcache/internal/describe"
)

type cachesCmd struct{}

func (cachesCmd) Help() string {
	return "A cache has several rows while its instances differ, as in a deploy. A row outlives its last instance by up to 45 s."
}

func (cachesCmd) Run(s *session) error {
	catalog, err := s.catalog()
	if err != nil {
		return err
	}
	if len(catalog) == 0 {
		s.note("%s", s.noCaches())
		return emit(s, describe.Catalog{})
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CACHE\tSCOPE\tKEY\tSCHEMA\tTTL\tLOCAL TTL\tFENCE TTL\tALSO")
	for _, d := range catalog {
		fmt.Fprintln(table, strings.Join([]string{
			word(d.Name), d.Scope(), printable(d.Key.String()), strconv.Itoa(d.Schema),
			d.TTL.String(), d.LocalTTL.String(), d.FenceTTL.String(), strings.Join(features(d), ", "),
		}, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var lines []string
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	for _, name := range catalog.Names() {
		var differences []string
		same := catalog.Named(name)
		for _, d := range same[1:] {
			differences = append(differences, describe.Differences(same[0], d)...)
		}
		if slices.Sort(differences); differences != nil {
			s.note("the instances of %q disagree: on some, %s", name, strings.Join(slices.Compact(differences), "; "))
		}
	}
	return emit(s, catalog, lines...)
}

func features(d describe.Cache) (words []string) {
	add := func(has bool, feature string) {
		if has {
			words = append(words, feature)
		}
	}
	add(d.Fingerprint != "", "fingerprint "+printable(d.Fingerprint))
	add(d.Strict, "strict")
	add(d.Versioned, "versions")
	add(d.Namespaces, "namespaces")
	add(d.Copies > 0, strconv.Itoa(d.Copies)+" key copies")
	add(d.ReplicaLag > 0, "replica lag "+d.ReplicaLag.String())
	add(d.NoReplica, "loads from the primary")
	add(d.StaleWhileRevalidate > 0, "stale while revalidate "+d.StaleWhileRevalidate.String())
	add(d.StaleIfError > 0, "stale if error "+d.StaleIfError.String())
	return words
}
