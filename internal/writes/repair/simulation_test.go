package repair

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

// The simulation runs the real journal against servers that are logs of commands. A failover starts a new server from
// any prefix of the primary's log, and leaves open connections on the old one.

type commandKind int

const (
	writeCommand commandKind = iota
	witnessCommand
	evictCommand
)

type command struct {
	kind    commandKind
	write   int
	journal *journal[int] // stands for the witness's key
	trip    trip
}

type server struct{ log []command }

func (s *server) has(write int) bool {
	return slices.ContainsFunc(s.log, func(c command) bool { return c.kind == writeCommand && c.write == write })
}

// rules are what a simulation may leave out.
type rules struct {
	highWater, count, witnessFirst, trustTwice, voidInFlight, missAnyEnded, dropOnMove bool
}

// witness replays the log, as witness.lua would have.
func (s *server) witness(j *journal[int], weak rules) (w witness) {
	var runs uint64
	for _, c := range s.log {
		if c.kind == evictCommand {
			w, runs = witness{}, 0
		}
		if c.kind != witnessCommand || c.journal != j {
			continue
		}
		if w.born == 0 {
			w.born = c.trip.number
		}
		for _, sp := range c.trip.void {
			w.numbers.add(sp.lo, sp.hi)
		}
		w.twice = w.numbers.has(c.trip.number)
		w.numbers.add(c.trip.number, c.trip.number)
		if runs++; weak.count {
			w.numbers = spans{{1, runs}}
		} else if weak.highWater {
			w.numbers.add(1, c.trip.number)
		}
	}
	return w
}

// flight is a pipeline on its way.
type flight struct {
	journal  *journal[int]
	trip     trip
	writes   []int
	adopting bool // it only advances the witness, for writes that its server has confirmed
	server   *server
	pending  []command
	seen     witness
	late     bool // its sender has given up
}

type world struct {
	*rand.Rand
	weak    rules
	room    int // of the journal, in writes
	primary *server
	journal *journal[int]
	flights []*flight
	outbox  []int
	made    int
	now     mono.Time

	lossy, cleared, moved bool
	reported              int
	history               []string
}

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

func (w *world) begin(writes []int) *flight {
	f := &flight{journal: w.journal, trip: w.journal.begin(), writes: writes}
	if w.weak.voidInFlight && f.trip.number > 1 {
		for _, sp := range (spans{{1, f.trip.number - 1}}).without(f.trip.before) {
			f.trip.void.add(sp.lo, sp.hi)
		}
	}
	w.flights = append(w.flights, f)
	return f
}

// send puts a flight on a connection to the primary. If that lacks the write's script, it runs the witness's alone first.
func (w *world) send(f *flight, noScript bool) {
	advance := command{kind: witnessCommand, journal: f.journal, trip: f.trip}
	f.server, f.pending = w.primary, nil
	if noScript || w.weak.witnessFirst {
		f.pending = append(f.pending, advance)
	}
	for _, write := range f.writes {
		f.pending = append(f.pending, command{write: write})
	}
	if !w.weak.witnessFirst {
		f.pending = append(f.pending, advance)
	}
	w.note("trip %d leaves with %v, NOSCRIPT %v", f.trip.number, f.writes, noScript)
}

func (w *world) adopt(writes []int, on *server) {
	f := w.begin(writes)
	f.adopting, f.server, f.pending = true, on, []command{{kind: witnessCommand, journal: f.journal, trip: f.trip}}
	w.note("trip %d adopts %v", f.trip.number, writes)
}

// step has a flight's server run one command, or its sender take the reply.
func (w *world) step(f *flight) {
	if len(f.pending) > 0 {
		c := f.pending[0]
		f.server.log, f.pending = append(f.server.log, c), f.pending[1:]
		if c.kind == witnessCommand {
			f.seen = f.server.witness(f.journal, w.weak)
		}
		w.note("trip %d runs command %d of its server, the primary: %v", f.trip.number, len(f.server.log), f.server == w.primary)
		return
	}
	w.flights = slices.DeleteFunc(w.flights, func(g *flight) bool { return g == f })
	if f.late {
		return
	}
	if f.journal != w.journal { // it has been retired
		w.outbox = append(w.outbox, f.writes...)
		return
	}
	if w.weak.missAnyEnded {
		f.trip.before = slices.Clone(w.journal.ended)
	}
	w.now++
	l := w.journal.confirm(f.trip, f.seen, f.writes, len(f.writes), w.now)
	w.journal.shrink(w.room)
	w.note("trip %d is confirmed by %v, and finds %+v", f.trip.number, f.seen, l)
	w.outbox, w.cleared, w.reported = append(w.outbox, l.writes...), w.cleared || l.deep, w.reported+len(l.writes)
	if f.trip.early(f.seen) && !f.adopting && len(f.writes) > 0 && !w.weak.trustTwice {
		w.adopt(f.writes, f.server)
	}
}

func (w *world) act(faults bool) {
	var f *flight
	if len(w.flights) > 0 {
		f = w.flights[w.IntN(len(w.flights))]
	}
	switch n := w.IntN(100); {
	case n < 12:
		w.made++
		w.send(w.begin([]int{w.made}), w.IntN(5) == 0)
	case n < 17: // the outbox, or a heartbeat if that is empty
		w.send(w.begin(w.outbox), false)
		w.outbox = nil
	case n < 19: // the witness's slot moves
		writes := w.journal.handOver()
		w.moved = true
		if w.journal = newJournal(); !w.weak.dropOnMove {
			w.outbox = append(w.outbox, writes...)
		}
		w.note("the witness moves")
	case n < 24 && faults:
		w.primary, w.lossy = &server{slices.Clone(w.primary.log[:max(len(w.primary.log)-w.IntN(8), 0)])}, true
		w.note("failover, to %d commands", len(w.primary.log))
	case n < 25 && faults:
		w.primary.log, w.lossy = append(w.primary.log, command{kind: evictCommand}), true
		w.note("eviction")
	case f == nil:
	case n < 29 && !f.late: // the sender gives up, or the reply is lost; the commands may yet run
		f.journal.fail(f.trip)
		f.late, w.outbox = true, append(w.outbox, f.writes...)
		w.note("trip %d fails", f.trip.number)
	case n < 33 && !f.late && !f.adopting: // the connection breaks, and link sends it all again
		ghost := *f
		ghost.late, w.flights = true, append(w.flights, &ghost)
		w.send(f, false)
	default:
		w.step(f)
	}
}

func newJournal() *journal[int] { return &journal[int]{horizon: time.Hour} }

// simulate returns what went wrong, if anything did.
func simulate(seed uint64, weak rules) (fault string, w *world) {
	w = &world{Rand: rand.New(rand.NewPCG(seed, 0)), weak: weak, room: 1000, primary: new(server), journal: newJournal()}
	small := seed%5 == 0
	if small {
		w.room = 2
	}
	for range 80 {
		w.act(seed%4 != 0)
	}
	for calm := 0; calm < 2; calm++ {
		if len(w.outbox)+len(w.flights) > 0 {
			calm = -1
		}
		for len(w.flights) > 0 {
			w.step(w.flights[0])
		}
		w.send(w.begin(w.outbox), false)
		for w.outbox = nil; len(w.flights) > 0; {
			w.step(w.flights[0])
		}
		if len(w.history) > 10_000 {
			return "it repeats for ever", w
		}
	}
	switch {
	case !w.lossy && (w.reported > 0 || w.cleared):
		return "a loss was reported where there was none", w
	case w.cleared && !small:
		return "it cleared what the journal could repair", w
	case len(w.primary.witness(w.journal, weak).numbers) > 1:
		return "the witness keeps growing", w
	}
	for write := 1; write <= w.made && !small; write++ {
		if !w.primary.has(write) {
			return fmt.Sprintf("write %d is undone", write), w
		}
	}
	// A journal that has been handed over cannot tell of what it had forgotten; the pulse has to.
	for write := 1; write <= w.made && !w.cleared && !w.moved; write++ {
		if !w.primary.has(write) {
			return fmt.Sprintf("write %d is undone, and nothing was cleared", write), w
		}
	}
	return "", w
}

const seeds = 10_000

func TestNoHistoryUndoesAWrite(t *testing.T) {
	var repaired, cleared int
	for seed := range uint64(seeds) {
		fault, w := simulate(seed, rules{})
		if fault != "" {
			for _, line := range w.history {
				t.Log(line)
			}
			t.Fatalf("seed %d: %s", seed, fault)
		}
		if repaired += min(w.reported, 1); w.cleared {
			cleared++
		}
	}
	if repaired < seeds/10 || cleared < seeds/200 {
		t.Fatalf("only %d histories had a repair, and %d a clear", repaired, cleared)
	}
}

func TestSimulationCatchesAWeakenedRule(t *testing.T) {
	for name, weak := range map[string]rules{
		"the witness is the highest number":     {highWater: true},
		"the witness counts its runs":           {count: true},
		"the witness comes before the writes":   {witnessFirst: true},
		"a script that ran twice is trusted":    {trustTwice: true},
		"a trip that is under way is void":      {voidInFlight: true},
		"a trip that ended later can be missed": {missAnyEnded: true},
		"a slot that moves takes the journal":   {dropOnMove: true},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(seeds) {
				if fault, _ := simulate(seed, weak); fault != "" {
					t.Logf("seed %d: %s", seed, fault)
					return
				}
			}
			t.Fatalf("no fault in %d histories", seeds)
		})
	}
}
