package pubsub

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// leaseModel is instances, writers and a Redis, in ticks. Every request and reply is late by any time, and may be lost or
// run twice. without names a rule to leave out.
type leaseModel struct {
	without string
	random  *rand.Rand
	now     int
	events  []func()

	sent     int // strict messages, whose number is their stamp
	redis    modelRegistry
	replica  modelRegistry
	holders  [3]modelHolder
	returned int // the last write that has
}

const modelLease = 60

type modelRegistry struct {
	exists bool
	doubt  int
	slots  [3]modelSlot
}

type modelSlot struct{ term, ends, acknowledged int }

type modelHolder struct{ term, heard, leased int }

func (m *leaseModel) has(rule string) bool { return m.without != rule }

func (m *leaseModel) later(event func()) { m.events = append(m.events, event) }

func (m *leaseModel) open() {
	if !m.redis.exists && m.has("a new registry is in doubt") {
		m.redis.doubt = m.now + modelLease
	}
	m.redis.exists = true
}

func (m *leaseModel) renew(i int) {
	h := &m.holders[i]
	sent, term := m.now, h.term
	m.later(func() {
		m.open()
		slot, position := &m.redis.slots[i], m.sent
		if slot.term > term {
			return // the slot of a term that is over, which nobody uses
		}
		if slot.term < term {
			*slot = modelSlot{term: term}
		}
		slot.ends = m.now + modelLease
		m.later(func() {
			from := sent
			if !m.has("a lease counts from its request") {
				from = m.now
			}
			if h.term == term && (h.heard >= position || !m.has("a lease waits for the bus")) {
				h.leased = max(h.leased, from+modelLease)
			}
		})
	})
}

func (m *leaseModel) acknowledge(i, stamp int) {
	term := m.holders[i].term
	m.later(func() {
		if slot := &m.redis.slots[i]; slot.term == term || !m.has("an acknowledgement names its term") {
			slot.acknowledged = max(slot.acknowledged, stamp)
		}
	})
}

func (m *leaseModel) resign(i int) {
	if m.has("a lease ends before it is given up") {
		m.holders[i].leased = 0
	}
	m.acknowledge(i, resigned)
	m.holders[i].term++
}

// write publishes, and returns what looks whether the write may return.
func (m *leaseModel) write() (look func() bool) {
	m.open()
	m.sent++
	stamp, found := m.sent, m.redis
	for i := range m.holders {
		m.later(func() { // a gap flushes, so a message stands for all before it
			m.holders[i].heard = max(m.holders[i].heard, stamp)
			m.acknowledge(i, stamp)
		})
	}
	return func() bool {
		for i, was := range found.slots {
			is := m.redis.slots[i]
			gone := !m.redis.exists && !m.has("a slot that is gone proves nothing")
			if m.now < was.ends && !gone && (is.term != was.term || is.acknowledged < stamp) {
				return false
			}
		}
		if m.now < found.doubt {
			return false
		}
		m.returned = max(m.returned, stamp)
		return true
	}
}

func (m *leaseModel) servesOld() bool {
	var writes []func() bool
	for ; m.now < 1000; m.now++ {
		i := m.random.IntN(len(m.holders))
		switch step := m.random.IntN(200); {
		case step < 25:
			m.renew(i)
		case step < 31:
			writes = append(writes, m.write())
		case step < 33:
			m.resign(i)
		case step < 34:
			m.redis = modelRegistry{}
		case step < 36:
			m.replica = m.redis
		case step < 37:
			m.redis = m.replica
			if m.has("a new server is in doubt") {
				m.redis.doubt = m.now + modelLease
			}
		case step < 130 && len(m.events) > 0:
			at, fate := m.random.IntN(len(m.events)), m.random.IntN(10)
			if fate > 0 {
				m.events[at]()
			}
			if fate < 9 {
				m.events = slices.Delete(m.events, at, at+1)
			}
		}
		writes = slices.DeleteFunc(writes, func(look func() bool) bool { return look() })
		for _, h := range m.holders {
			if m.now < h.leased && h.heard < m.returned {
				return true
			}
		}
	}
	return false
}

// eachRuleIsNeeded wants no history to break under all rules, and some history to break without each.
func eachRuleIsNeeded(t *testing.T, breaks func(without string, random *rand.Rand) bool, rules ...string) {
	for _, without := range append(rules, "") {
		broken, seed := false, uint64(0)
		for ; seed < 2000 && !broken; seed++ {
			broken = breaks(without, rand.New(rand.NewPCG(seed, 0)))
		}
		if broken != (without != "") {
			t.Errorf("without %q: broken is %v after %d seeds", without, broken, seed)
		}
	}
}

func TestNoLeaseOutlivesAStrictWriteThatItHasNotHeard(t *testing.T) {
	eachRuleIsNeeded(t, func(without string, random *rand.Rand) bool {
		return (&leaseModel{without: without, random: random}).servesOld()
	}, "a new registry is in doubt", "a new server is in doubt", "a lease counts from its request", "a lease waits for the bus",
		"an acknowledgement names its term", "a lease ends before it is given up", "a slot that is gone proves nothing")
}
