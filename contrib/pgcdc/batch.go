package pgcdc

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/nearcache/nearcache/tiered"
)

// batchSteps bounds a batch, and the queue in front of it, and so the memory that any transaction takes.
const batchSteps = 16384

// batchEvery spaces batches under a steady load. Each costs a query and a round trip, however small it is.
const batchEvery = 5 * time.Millisecond

type kind int

const (
	invalidation kind = iota + 1 // the row has this version now
	removal                      // it is gone, and this was its last version
	deletion                     // it has changed
	bump
	clearing
)

// target is a cache, as one tenant sees it.
type target struct {
	cache  cacheID
	tenant string
}

type write struct {
	target
	kind      kind
	key       tiered.KeyParts
	version   int64
	namespace string
}

// String is for the log, so it cuts long text short.
func (w write) String() string {
	text := fmt.Sprintf("key %.200v", w.key)
	switch w.kind {
	case bump:
		text = fmt.Sprintf("namespace %.200s", w.namespace)
	case clearing:
		text = "Clear"
	}
	if w.tenant != "" {
		text += fmt.Sprintf(" of tenant %.200s", w.tenant)
	}
	return text
}

// merged is the writes to one target, at most one of each kind for a key.
type merged struct {
	invalidated, removed map[tiered.KeyParts]int64
	deleted              map[tiered.KeyParts]bool
	bumped               map[string]bool
	cleared              bool
}

func (m *merged) add(w write) {
	switch w.kind {
	case invalidation, removal:
		m.fence(w)
	case deletion:
		m.deleted[w.key] = true
	case bump:
		m.bumped[w.namespace] = true
	case clearing:
		m.cleared = true
	}
}

// list is the reverse of add.
func (m *merged) list(to target) (writes []write) {
	for key := range m.deleted {
		writes = append(writes, write{target: to, kind: deletion, key: key})
	}
	for key, version := range m.invalidated {
		writes = append(writes, write{target: to, kind: invalidation, key: key, version: version})
	}
	for key, version := range m.removed {
		writes = append(writes, write{target: to, kind: removal, key: key, version: version})
	}
	for namespace := range m.bumped {
		writes = append(writes, write{target: to, kind: bump, namespace: namespace})
	}
	if m.cleared {
		writes = append(writes, write{target: to, kind: clearing})
	}
	return writes
}

func (m *merged) onlyClears() bool {
	return len(m.deleted)+len(m.invalidated)+len(m.removed)+len(m.bumped) == 0
}

// fence keeps a row's last state. If a row is made again without a higher version, or moves between partitions,
// the floor of its removal would shut out the row that now exists. It gets a write with no version instead.
func (m *merged) fence(w write) {
	live, wasLive := m.invalidated[w.key]
	last, wasRemoved := m.removed[w.key]
	if wasLive && w.version < live || wasRemoved && w.version <= last {
		m.deleted[w.key] = true
	}
	delete(m.invalidated, w.key)
	delete(m.removed, w.key)
	if w.kind == removal {
		m.removed[w.key] = w.version
	} else {
		m.invalidated[w.key] = w.version
	}
}

// writeSet is writes that may go to Redis in any order.
type writeSet map[target]*merged

func (s writeSet) add(writes []write) {
	for _, w := range writes {
		if s[w.target] == nil {
			s[w.target] = &merged{
				invalidated: map[tiered.KeyParts]int64{}, removed: map[tiered.KeyParts]int64{},
				deleted: map[tiered.KeyParts]bool{}, bumped: map[string]bool{},
			}
		}
		s[w.target].add(w)
	}
}

func clearAll(rules []*rule) writeSet {
	writes := writeSet{}
	for _, r := range rules {
		writes.add(r.clear())
	}
	return writes
}

// batch is a stretch of the log.
type batch struct {
	writes   writeSet
	changes  int
	xids     []uint32
	oldest   time.Time     // when its first transaction committed
	position pglogrepl.LSN // how far the slot may advance once Redis has confirmed the writes
}

// gather waits for a step, and takes what has queued up behind it. So a lone change waits for no other, and batches
// grow with the load. Only a full batch ends inside a transaction.
func gather(ctx context.Context, steps <-chan *step) (*batch, error) {
	b := &batch{writes: writeSet{}}
	for range batchSteps {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case s := <-steps:
			if b.add(s); s.position != 0 && len(steps) == 0 {
				return b, nil
			}
		}
	}
	return b, nil
}

func (b *batch) add(s *step) {
	if s.position != 0 {
		b.position = max(b.position, s.position)
		return
	}
	if b.changes == 0 {
		b.oldest = s.committed
	}
	if b.changes == 0 || b.xids[len(b.xids)-1] != s.xid {
		b.xids = append(b.xids, s.xid)
	}
	b.changes++
	b.writes.add(s.writes)
}
