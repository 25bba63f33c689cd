// Package keycopy spreads the reads of a hot record over its key copies, and fills those from the record.
//
// A key copy is a record of its own, with its own floor and lease, but no load ever fills it. So loads, stale windows
// and Set concern the one record alone, and a read that does not find a fresh copy goes on as if there were none.
package keycopy

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// layoutLife is how soon picks follow a resharding, or a shard that has stopped answering.
const layoutLife = 100 * time.Millisecond

// Shards says where keys are. It is a link.Link.
type Shards interface {
	Sharded() bool
	ShardOf(key string) link.ShardID
	Up(key string) bool
}

// Picker chooses the copy that a read tries. It is safe for concurrent use.
type Picker struct {
	Shards Shards
	// A layout is the same for all records whose first copy is in one range.
	layouts [keys.Ranges]atomic.Pointer[layout]
}

// layout is the numbers of a record's copies, for each shard that has some and answers.
type layout struct {
	copies  int
	ends    mono.Time
	byShard [][]int
}

// Pick names one of a record's copies and its tokens, unless none can be reached. It picks a shard first, so that
// each takes the same share however many of the copies it has.
func (p *Picker) Pick(record string, namespaces []string, copies int, now mono.Time) (ref remote.Ref, ok bool) {
	if !p.Shards.Sharded() {
		return remote.Ref{Key: keys.Copy(record, 1+rand.IntN(copies), false), Tokens: namespaces}, true
	}
	first := keys.FirstRange(record)
	l := p.layouts[first].Load()
	if l == nil || l.copies != copies || now >= l.ends {
		l = p.survey(first, copies, now)
		p.layouts[first].Store(l)
	}
	if len(l.byShard) == 0 {
		return ref, false
	}
	here := l.byShard[rand.IntN(len(l.byShard))]
	i := here[rand.IntN(len(here))]
	ref = remote.Ref{Key: keys.Copy(record, i, true), Tokens: make([]string, len(namespaces))}
	for at, namespace := range namespaces {
		ref.Tokens[at] = namespace + keys.CopyTag(first, i) // in the copy's own slot
	}
	return ref, true
}

func (p *Picker) survey(first, copies int, now mono.Time) *layout {
	l := &layout{copies: copies, ends: now.Add(layoutLife)}
	var shards []link.ShardID
	for i := 1; i <= copies; i++ {
		tag := keys.CopyTag(first, i)
		if !p.Shards.Up(tag) {
			continue
		}
		shard := p.Shards.ShardOf(tag)
		if at := slices.Index(shards, shard); at >= 0 {
			l.byShard[at] = append(l.byShard[at], i)
		} else {
			shards, l.byShard = append(shards, shard), append(l.byShard, []int{i})
		}
	}
	return l
}
