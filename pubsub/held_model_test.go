package pubsub

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// vouchesPastHeldMarks runs the real chain against a model of a Redis that holds marks and loses them, with senders of the
// first release beside it.
func vouchesPastHeldMarks(without string, random *rand.Rand) bool {
	w := newWorld()
	var wire []message
	var batch, previous string
	var held []uint64
	lost := false
	write := func() uint64 {
		w.now = w.now.Add(time.Millisecond)
		w.ids++
		w.undropped[fmt.Sprint(w.ids)] = w.now
		return uint64(w.ids)
	}
	send := func(id, previous string, marks ...uint64) {
		w.position.id, batch, held, lost = id, "", nil, false
		wire = append(wire, message{position: w.position, previous: previous, marks: marks})
	}
	for range 150 {
		switch step := random.IntN(100); {
		case step < 45 && lost && without != "lost marks break the chain":
			w.position.seq++
			send(w.id(), "lost")
		case step < 30:
			opens := batch == ""
			if opens {
				batch, previous = w.id(), w.position.id
			}
			held = append(held, write())
			if without == "held marks move the position" {
				break
			}
			if opens {
				w.position.seq++
			}
			if opens || without != "each held write moves it again" {
				w.position.id = fmt.Sprint(batch, "H", w.ids)
			}
		case step < 45 && batch != "":
			if without == "held marks move the position" {
				w.position.seq++
			}
			send(fmt.Sprint(batch, "H", w.ids+1, "n"), previous, held...)
		case step < 48: // the first release
			w.position.seq++
			send(w.id(), w.position.id, write())
		case step < 50 && batch != "":
			held, lost = nil, true
		case step < 52 && len(wire) > 0:
			wire = wire[1:]
		case step < 75 && len(wire) > 0:
			for _, mark := range wire[0].marks {
				delete(w.undropped, fmt.Sprint(mark))
			}
			w.hear(wire[0], w.now)
			wire = wire[1:]
		case step < 95:
			w.heartbeat()
		default:
			w.now = w.now.Add(staleness)
		}
	}
	return w.broken != ""
}

func TestNeverVouchesPastHeldMarks(t *testing.T) {
	eachRuleIsNeeded(t, vouchesPastHeldMarks, "held marks move the position", "each held write moves it again", "lost marks break the chain")
}
