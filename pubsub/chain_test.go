package pubsub

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

const staleness = time.Second

// world is a Redis, a network and a listener's chain, on a clock that the test moves.
type world struct {
	chain
	now mono.Time

	ids       int
	position  position
	undropped map[string]mono.Time // when each write that the listener has yet to drop was published
	flushes   int
	vouched   mono.Time
	broken    string
}

func newWorld() *world {
	w := &world{now: mono.Time(time.Hour), undropped: map[string]mono.Time{}}
	w.loseKey()
	w.chain = chain{maxStaleness: staleness, Events: Events{
		Flush: func(string) { w.flushes++; clear(w.undropped) },
		Vouch: func(raw mono.Time) {
			until := raw
			w.vouched = until
			for id, at := range w.undropped {
				if at.Add(staleness) < until {
					w.broken = fmt.Sprintf("vouched until %v without %s, published at %v", until, id, at)
				}
			}
		},
	}}
	return w
}

func (w *world) id() string { w.ids++; return fmt.Sprint("id", w.ids) }

func (w *world) loseKey() { id := w.id(); w.position = position{epoch: id, id: id} }

func (w *world) publish() message {
	w.now = w.now.Add(time.Millisecond)
	previous := w.position.id
	w.position.seq, w.position.id = w.position.seq+1, w.id()
	w.undropped[w.position.id] = w.now
	return message{position: w.position, previous: previous}
}

func (w *world) deliver(m message) { delete(w.undropped, m.id); w.hear(m, w.now) }

func (w *world) ask() beat { w.now = w.now.Add(time.Millisecond); return beat{w.position, w.now} }

func (w *world) heartbeat() (deaf bool) { return w.read(w.ask(), w.now) }

func (w *world) want(t *testing.T, vouching bool, flushes int) {
	t.Helper()
	if w.now < w.vouched != vouching || w.flushes != flushes || w.broken != "" {
		t.Fatalf("vouching %v after %d flushes, want %v after %d %s", w.now < w.vouched, w.flushes, vouching, flushes, w.broken)
	}
}

func TestLagOnlyWithholdsVouching(t *testing.T) {
	w := newWorld()
	w.heartbeat()
	w.want(t, true, 1)
	w.now = w.now.Add(2 * staleness)
	late := w.publish()
	w.heartbeat()
	w.want(t, false, 1)
	w.deliver(late)
	w.want(t, true, 1)
}

func TestAGapFlushesOnce(t *testing.T) {
	w := newWorld()
	w.heartbeat()
	w.publish()
	w.deliver(w.publish())
	w.deliver(w.publish())
	w.heartbeat()
	w.want(t, true, 2)
}

func TestADeafListenerFlushesAndResubscribes(t *testing.T) {
	w := newWorld()
	w.heartbeat()
	w.publish()
	if w.heartbeat() {
		t.Fatal("deaf at the first sign of lag")
	}
	if w.now = w.now.Add(staleness); !w.heartbeat() {
		t.Fatal("not deaf after MaxStaleness without progress")
	}
	w.want(t, true, 2)
}

func TestMessagesMayOvertakeAHeartbeat(t *testing.T) {
	w := newWorld()
	w.heartbeat()
	w.now = w.now.Add(2 * staleness)
	slow := w.ask()
	for range 100 {
		w.deliver(w.publish())
	}
	w.read(slow, w.now)
	w.want(t, true, 1)
}

// Messages are lost and delayed, heartbeats are answered late, and Redis loses its position or goes back to an old one.
func TestNeverVouchesPastAnUndroppedWrite(t *testing.T) {
	for seed := range uint64(2000) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld()
		var wire []message
		var asked []beat
		backup := w.position
		for range 200 {
			switch step := random.IntN(100); {
			case step < 25:
				wire = append(wire, w.publish())
			case step < 50 && len(wire) > 0:
				w.deliver(wire[0])
				wire = wire[1:]
			case step < 53 && len(wire) > 0:
				lost := random.IntN(len(wire))
				wire = slices.Delete(wire, lost, lost+1)
			case step < 80 && len(asked) == 0:
				asked = append(asked, w.ask())
			case step < 80:
				w.read(asked[0], w.now)
				asked = nil
			case step < 82:
				w.loseKey()
			case step < 83:
				backup = w.position
			case step < 84:
				w.position = backup
				clear(w.undropped) // a stated limit: what a restore undoes
			case step < 86:
				w.subscribedAt = w.now
			default:
				w.now = w.now.Add(time.Duration(random.Int64N(int64(staleness))))
			}
			if w.broken != "" {
				t.Fatalf("seed %d: %s", seed, w.broken)
			}
		}
		for range 3 { // and once the faults end, it recovers
			w.now = w.now.Add(staleness)
			w.heartbeat()
		}
		w.want(t, true, w.flushes)
	}
}
