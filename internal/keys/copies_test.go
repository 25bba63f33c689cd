package keys

import (
	"strings"
	"testing"
)

// The names are part of the stored format: every reader and writer must arrive at the same.
func TestCopiesAreNamed(t *testing.T) {
	var tags []string
	for i := 1; i <= 8; i++ {
		tags = append(tags, CopyTag(15, i))
	}
	if got, want := strings.Join(tags, ""), ":{48}:{59}:{58}:{49}:{3}:{1}:{2}:{0}"; got != want {
		t.Errorf("got tags %s, want %s", got, want)
	}
	if got, want := Copy("shop:home:1", 2, false)+" "+Copy("shop:home:1", 2, true), "shop:home:1#2 shop:home:1#2:{19}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAKeyTellsItsCacheAndWhetherItIsACopy(t *testing.T) {
	service := NewService("a:#1")
	texts := []string{"", "x", "tenant", "a:b", "k#1", "#2:{3}", strings.Repeat("long", 200)}
	for _, name := range texts[1:] {
		cache := service.Cache(name)
		for _, tenant := range texts {
			for _, key := range texts {
				record := cache.Record(tenant, string(Join(key)))
				if got := service.CacheOf(record); got != cache.Spelled() || IsCopy(record) {
					t.Errorf("%s is taken for a record of %q, or for a copy", record, got)
				}
				if !IsCopy(Copy(record, 1, false)) || !IsCopy(Copy(record, MaxCopies, true)) {
					t.Errorf("a copy of %s is taken for a record", record)
				}
			}
		}
	}
}
