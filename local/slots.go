package local

// maps is how many of them ristretto has. It picks one by a key's lowest byte.
const maps = 256

// slots numbers the copies in the store. Ristretto picks a key's map and its counters by its low bits, so those are a slot
// that no other copy has: few counters then do, and the maps fill evenly.
//
// A new copy takes over a leaver's place in its map, but not its slot, which would bring the leaver's counts with it. It gets
// another of that map if one is at hand, whose counts have had time to fade.
type slots struct {
	taken []uint64 // a bit for each
	left  []uint32 // by copies whose places are vacant
	used  int
}

// newSlots takes a multiple of maps. More are added if that is too few.
func newSlots(n int64) slots { return slots{taken: make([]uint64, n/64)} }

func (s *slots) take() uint32 {
	slot := uint32(s.used)
	if last := len(s.left) - 1; last >= 0 {
		slot, s.left = s.inPlaceOf(s.left[last]), s.left[:last]
	} else if s.used == 64*len(s.taken) {
		s.taken = append(s.taken, make([]uint64, maps/64)...)
	}
	for s.isTaken(slot) {
		slot = s.next(slot)
	}
	s.used++
	s.taken[slot/64] |= 1 << (slot % 64)
	return slot
}

// inPlaceOf gives up soon: a tier with room to spare can have millions of slots, and hardly a vacancy.
func (s *slots) inPlaceOf(leaver uint32) uint32 {
	slot := leaver
	for range 16 {
		if slot = s.next(slot); !s.isTaken(slot) {
			return slot
		}
	}
	return leaver
}

// next goes round all the slots of a map. They fill from the lowest, so it leaps, by a prime that no count of them shares.
func (s *slots) next(slot uint32) uint32 {
	const leap = 2654435761
	return uint32((uint64(slot) + leap*maps) % uint64(64*len(s.taken)))
}

func (s *slots) isTaken(slot uint32) bool { return s.taken[slot/64]&(1<<(slot%64)) != 0 }

func (s *slots) give(slot uint32) {
	s.used--
	s.taken[slot/64] &^= 1 << (slot % 64)
	s.left = append(s.left, slot)
}
