package repair

import (
	"slices"
	"strconv"
	"strings"
)

// span is the numbers from lo to hi, both included.
type span struct{ lo, hi uint64 }

// spans is a set of numbers. Its spans ascend, and no two touch.
type spans []span

// reaching is the index of the first span that ends at n or later.
func (s spans) reaching(n uint64) int {
	i, _ := slices.BinarySearchFunc(s, n, func(sp span, n uint64) int {
		if sp.hi < n {
			return -1
		}
		return 1
	})
	return i
}

func (s spans) has(n uint64) bool {
	i := s.reaching(n)
	return i < len(s) && s[i].lo <= n
}

// add takes numbers above zero.
func (s *spans) add(lo, hi uint64) {
	from := s.reaching(lo - 1)
	to := from
	for ; to < len(*s) && (*s)[to].lo <= hi+1; to++ {
		lo, hi = min(lo, (*s)[to].lo), max(hi, (*s)[to].hi)
	}
	*s = slices.Replace(*s, from, to, span{lo, hi})
}

// without returns a new set.
func (s spans) without(other spans) (rest spans) {
	for _, sp := range s {
		for _, cut := range other[other.reaching(sp.lo):] {
			if cut.lo > sp.hi {
				break
			}
			if cut.lo > sp.lo {
				rest = append(rest, span{sp.lo, cut.lo - 1})
			}
			sp.lo = cut.hi + 1
		}
		if sp.lo <= sp.hi {
			rest = append(rest, sp)
		}
	}
	return rest
}

// String spells each span as ",lo-hi".
func (s spans) String() string {
	var text []byte
	for _, sp := range s {
		text = strconv.AppendUint(append(text, ','), sp.lo, 10)
		text = strconv.AppendUint(append(text, '-'), sp.hi, 10)
	}
	return string(text)
}

// parseSpans reads what String writes.
func parseSpans(text string) (s spans, ok bool) {
	if text == "" || text[0] != ',' {
		return nil, text == ""
	}
	for part := range strings.SplitSeq(text[1:], ",") {
		first, last, _ := strings.Cut(part, "-")
		lo, loErr := strconv.ParseUint(first, 10, 63)
		hi, hiErr := strconv.ParseUint(last, 10, 63)
		if loErr != nil || hiErr != nil || lo == 0 || lo > hi {
			return nil, false
		}
		s.add(lo, hi)
	}
	return s, true
}
