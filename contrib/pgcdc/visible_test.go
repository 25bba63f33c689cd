package pgcdc

import "testing"

func TestSnapshotHidesAcrossWraparound(t *testing.T) {
	s := snapshot{Next: 1<<32 + 10, Running: []uint64{1<<32 - 5, 1<<32 + 4}}
	for xid, want := range map[uint32]bool{1<<32 - 6: false, 1<<32 - 5: true, 4: true, 9: false, 10: true, 11: true} {
		if s.hides(xid) != want {
			t.Errorf("hides(%d) is not %v", xid, want)
		}
	}
}
