package remote

import (
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// headBytes is how much of a record swap.lua compares. That takes in the prefix, the notes and the first value's
// header, of which every change alters one.
const headBytes = 2 * maxHead

// maxSwaps bounds the tries of a lease or a fill on a record that others keep changing.
const maxSwaps = 8

var (
	//go:embed swap.lua
	swapLua string

	// One script has several names, so that Redis's slow log and MONITOR show what each run is for.
	leaseScript = link.Script("lease", swapLua)
	fillScript  = link.Script("fill", swapLua)
	setScript   = link.Script("write", swapLua)
	pinScript   = link.Script("pin", swapLua)

	errNoRoom = errors.New("no room in Redis")
)

// swap is the record that is to replace the one that a View shows.
type swap struct {
	Record           // its Value, if it has a Schema, is stored ahead of those that are kept
	mints  bool      // Redis ends the nonce with the time, so that a swap which runs again cannot bring an old one back
	begets bool      // the same for the generation
	sentAt mono.Time // if not zero, the latest that this time may be
	frees  bool      // it only gives a lease up, which must work on a Redis that is out of memory
	kept   span
	// The record lives as long as anything in it, and until this at least.
	outlives mono.Time
}

// span is some of a record's values, as a place in its text. They stay in Redis, however large they are.
type span struct {
	from, to int
	ends     mono.Time
}

// toTheEnd is the end of a span that has all the values, of which the caller may have seen only the start. The record
// then keeps its life too.
const toTheEnd = -1

// keep finds the values of v's record that wanted chooses, up to most of them, and that have not ended.
func (v *View) keep(now mono.Time, most int, wanted func(*Value) bool) (kept span) {
	s := scanner{text: v.text, clock: v.clock}
	s.begin(new(Record))
	var value Value
	// A record has two values at most, so any choice of them lies side by side.
	for n, from := 0, s.at; n < 2 && most > 0 && s.value(&value); n, from = n+1, s.at {
		if now >= value.Ends || value.isNote() || !wanted(&value) {
			continue
		}
		if kept.to == 0 {
			kept.from = from
		}
		kept.to, kept.ends = s.at, max(kept.ends, value.Ends)
		most--
	}
	return kept
}

// op is the command that makes the swap.
func (sw *swap) op(script *link.Verb, key string, seen *View, now mono.Time) link.Op {
	var room [maxHead]byte
	text := sw.appendToNonce(room[:0], seen.clock)
	timeAt, timeDigits := len(text), 0
	text = appendNote(sw.appendFromNonce(text, seen.clock), intentsSchema, sw.intents, 0, seen.clock)
	if sw.begets {
		timeDigits = stampDigits
	}
	text = appendNote(text, generationSchema, sw.generation, timeDigits, seen.clock)
	if sw.Value.Schema != "" {
		text = sw.Value.appendHeader(text, seen.clock)
	}
	record, afterTime := string(text)+sw.Value.Bytes, ""
	if sw.mints {
		record, afterTime = record[:timeAt], record[timeAt:]
	}
	ends := max(sw.outlives, sw.FloorUntil, sw.HoldUntil, sw.LeaseUntil, sw.Value.Ends, sw.kept.ends, sw.intents.until, sw.generation.until, now)
	life := millis(ends.Sub(now) + time.Millisecond)
	return link.Op{Verb: script, Key: key, Args: []string{seen.text[:min(len(seen.text), headBytes)], record, afterTime, life, sw.rare(seen.clock)}}
}

// rare is one argument for what few swaps need, since each argument costs Redis time for every key.
func (sw *swap) rare(clock link.Clock) string {
	if sw.kept.to == 0 && sw.sentAt == 0 && !sw.frees && !sw.begets {
		return ""
	}
	last, sent, flag := max(sw.kept.to-1, 0), "", "0"
	if sw.kept.to == toTheEnd {
		last = toTheEnd
	}
	if sw.sentAt != 0 {
		sent = strconv.FormatInt(clock.Micros(sw.sentAt), 10)
	}
	if sw.frees {
		flag = "f"
	} else if sw.begets {
		flag = "g"
	}
	return strconv.Itoa(sw.kept.from) + "," + strconv.Itoa(last) + "," + sent + "," + flag
}

// swapped reports whether a reply says that the swap was made. If not, it leaves in the reply the record that is there,
// or an error.
func swapped(reply *link.Reply) bool {
	if other, found := strings.CutPrefix(reply.Text, "-"); found {
		reply.Text = other
		return false
	}
	if cause, full := strings.CutPrefix(reply.Text, "!"); full {
		reply.Text, reply.Err = "", fmt.Errorf("%w: %s", errNoRoom, cause)
	}
	return reply.Err == nil
}

// stored is the record that a swap's op has left, but for the values that it kept. at is the text of its reply.
func stored(op *link.Op, at string) string {
	record, afterTime := op.Args[1], op.Args[2]
	if afterTime == "" {
		return record
	}
	return record + at + afterTime
}
