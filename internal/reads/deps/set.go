package deps

import (
	"iter"
	"strconv"
	"strings"
	"sync"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/local"
)

// Dep is a record or a token, and the state that it had. A zero State is not known yet.
type Dep struct {
	Key   string
	Token bool
	State uint64
}

// List is some dependencies. It does not change once a second goroutine has it.
type List struct {
	Deps []Dep
	key  string // in Redis, if the values of one LoadMany call share it
	// unnamed is what a load without Redis took from local copies. No value that has any is stored in Redis.
	unnamed []keys.Mark

	once  sync.Once
	basis *local.Basis // apart, or a local copy would keep the list alive, and the replies that its keys lie in
}

// Set is all the dependencies of one value. A nil Set is none.
type Set struct {
	Lists []*List
	// Tenant, if not empty, is the only one who may get the value: it is global, but shows that tenant's data.
	Tenant string
	Strict bool // all are of strict caches
}

// All yields each dependency, some perhaps twice.
func (s *Set) All() iter.Seq[Dep] {
	return func(yield func(Dep) bool) {
		for _, l := range s.Lists {
			for _, d := range l.Deps {
				if !yield(d) {
					return
				}
			}
		}
	}
}

// Bases is the set as the local tier knows it.
func (s *Set) Bases(service keys.Service) (bases []*local.Basis) {
	if s == nil {
		return nil
	}
	for _, l := range s.Lists {
		l.once.Do(func() {
			l.basis = &local.Basis{Marks: append(make([]keys.Mark, 0, len(l.Deps)+len(l.unnamed)), l.unnamed...), Shared: l.key != ""}
			for _, d := range l.Deps {
				l.basis.Marks = append(l.basis.Marks, service.MarkOf(d.Key, d.Token))
			}
		})
		bases = append(bases, l.basis)
	}
	return bases
}

// A set is spelled as entries, each a kind, a state in base 36, a comma, a length, a colon and that much text.
const (
	recordEntry = 'r'
	tokenEntry  = 't'
	sharedEntry = 's' // the key of a list, which has only the two kinds above
	tenantEntry = 'c'
	strictEntry = 'x'
)

func appendEntry(text []byte, kind byte, state uint64, key string) []byte {
	text = strconv.AppendUint(append(text, kind), state, 36)
	text = strconv.AppendInt(append(text, ','), int64(len(key)), 10)
	return append(append(text, ':'), key...)
}

func (l *List) appendTo(text []byte) []byte {
	for _, d := range l.Deps {
		kind := byte(recordEntry)
		if d.Token {
			kind = tokenEntry
		}
		text = appendEntry(text, kind, d.State, d.Key)
	}
	return text
}

// String spells the set for its value's record.
func (s *Set) String() string {
	var text []byte
	if s.Strict {
		text = appendEntry(text, strictEntry, 0, "")
	}
	if s.Tenant != "" {
		text = appendEntry(text, tenantEntry, 0, s.Tenant)
	}
	for _, l := range s.Lists {
		if l.key != "" {
			text = appendEntry(text, sharedEntry, 0, l.key)
		} else {
			text = l.appendTo(text)
		}
	}
	return string(text)
}

// parse reads what String has spelled. It leaves a shared list to the caller, and returns its key.
func parse(text string) (set *Set, shared string, ok bool) {
	const usualEntry = 40
	set, own := new(Set), &List{Deps: make([]Dep, 0, len(text)/usualEntry+1)}
	for text != "" {
		head, rest, _ := strings.Cut(text[1:], ":")
		stateText, sizeText, _ := strings.Cut(head, ",")
		state, stateErr := strconv.ParseUint(stateText, 36, 64)
		size, sizeErr := strconv.ParseUint(sizeText, 10, 31)
		if stateErr != nil || sizeErr != nil || int(size) > len(rest) {
			return nil, "", false
		}
		switch key := rest[:size]; text[0] {
		case recordEntry, tokenEntry:
			own.Deps = append(own.Deps, Dep{key, text[0] == tokenEntry, state})
		case sharedEntry:
			if shared != "" || key == "" {
				return nil, "", false
			}
			shared = key
		case tenantEntry:
			set.Tenant = key
		case strictEntry:
			set.Strict = true
		default:
			return nil, "", false // a later release's rule, which this one cannot keep
		}
		text = rest[size:]
	}
	if len(own.Deps) > 0 {
		set.Lists = append(set.Lists, own)
	}
	return set, shared, true
}
