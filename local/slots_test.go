package local

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSlotsAreUniqueAndFillTheMapsEvenly(t *testing.T) {
	s, random := newSlots(2*maps), rand.New(rand.NewPCG(1, 2))
	var held []uint32
	var inMap [maps]int
	taken, most := map[uint32]bool{}, 0
	for range 50_000 { // it drifts up to several times the slots that it began with
		if len(held) > 0 && random.IntN(100) < 48 {
			at := random.IntN(len(held))
			s.give(held[at])
			delete(taken, held[at])
			inMap[held[at]%maps]--
			held = slices.Delete(held, at, at+1)
			continue
		}
		slot := s.take()
		held = append(held, slot)
		most = max(most, len(held))
		each := (most + maps - 1) / maps
		if inMap[slot%maps]++; taken[slot] || inMap[slot%maps] > each || int(slot) >= max(each, 2)*maps {
			t.Fatalf("slot %d, with at most %d in use: shared %t, and its map has %d", slot, most, taken[slot], inMap[slot%maps])
		}
		taken[slot] = true
	}
	if most <= 4*maps || s.used != len(held) {
		t.Errorf("%d are counted of the %d in use, and the most were %d", s.used, len(held), most)
	}
}

func TestALeaversSlotRestsWhileItsMapHasOthers(t *testing.T) {
	const inEach = 8
	s, seen := newSlots(inEach*maps), map[uint32]bool{}
	for range inEach {
		slot := s.take()
		if seen[slot] {
			t.Fatalf("slot %d came back after %d others", slot, len(seen)-1)
		}
		seen[slot] = true
		s.give(slot)
	}
}

func TestALeaversSlotIsUsedAtOnceWhereOthersAreScarce(t *testing.T) {
	const inEach = 1000
	s := newSlots(inEach * maps)
	for range (inEach - 1) * maps {
		s.take()
	}
	searches := 0
	for row := range uint32(inEach / 2) {
		if s.give(row * maps); s.take() != row*maps {
			searches++
		}
	}
	if searches > inEach/10 {
		t.Errorf("%d of %d searched their map for its one other vacancy", searches, inEach/2)
	}
}

func TestJustTheStoredCopiesHaveSlots(t *testing.T) {
	s, random := newCache(t, 2<<20), rand.New(rand.NewPCG(1, 2))
	for n := range 20_000 {
		if read(s, random.IntN(3000)); n%5 == 0 {
			s.tier.Drop(markOf(random.IntN(3000)))
		}
	}
	settle(s.tier)
	s.tier.mu.Lock()
	defer s.tier.mu.Unlock()
	slots := &s.tier.store.slots
	held := make([]uint64, len(slots.taken))
	stored := 0
	s.tier.store.cache.IterValues(func(c *header) bool {
		held[c.slot/64] |= 1 << (c.slot % 64)
		stored++
		return false
	})
	if !slices.Equal(held, slots.taken) || stored != slots.used {
		t.Errorf("a slot is shared or lost: %d are in use, by %d copies", slots.used, stored)
	}
	if most, places := 2<<20/2000, stored+len(slots.left); places < most/4 || places > most {
		t.Errorf("there are %d places, and room for fewer than %d copies", places, most)
	}
}
