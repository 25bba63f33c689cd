package heapsize

import (
	"math/rand/v2"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

type (
	label string

	lockedName struct {
		sync.Mutex
		Name string
	}

	branch struct {
		Flag   bool
		Name   string
		Label  label
		Bytes  []byte
		Count  *int
		Lines  [][]string
		Inline struct{ Note string }
		Next   *branch
		Twigs  []branch

		// What a tree leaves to the walker, unless it is nil.
		Tags   map[string]string
		Boxed  any
		At     time.Time
		Own    *selfDecoding
		Locked *lockedName
		Pairs  [][2]string
		Shared []struct{ Known sync.Map }
		Link   *url.URL
		hidden *string
	}

	selfDecoding struct{ Text string }
)

func (*selfDecoding) UnmarshalText([]byte) error { return nil }

func randomBranch(random *rand.Rand, depth int) (b branch) {
	text := func() string { return strings.Repeat("x", random.IntN(3)*random.IntN(300)) }
	usual := []func(){
		func() { b.Name, b.Label, b.Inline.Note = text(), label(text()), text() },
		func() { b.Bytes = make([]byte, random.IntN(9), 9+random.IntN(900)) },
		func() { b.Count = new(1) },
		func() { b.Lines = append(make([][]string, 1, 7), []string{text(), text()}, []string{}) },
		func() { b.Next = new(randomBranch(random, depth-1)) },
		func() { b.Twigs = append(b.Twigs, randomBranch(random, depth-1)) },
	}
	rare := []func(){
		func() { b.Tags = map[string]string{"a": text()} },
		func() { b.Boxed = text() },
		func() { b.At = time.Unix(1, 0).In(new(time.Location)) },
		func() { b.Own = &selfDecoding{text()} },
		func() { b.Locked = &lockedName{Name: text()} },
		func() { b.Pairs = [][2]string{{text(), text()}} },
		func() { b.Shared = make([]struct{ Known sync.Map }, 1) },
		func() { b.Link = &url.URL{Host: text()} },
		func() { b.hidden = new(text()) },
	}
	for range 2 * depth {
		if random.IntN(30) == 0 {
			rare[random.IntN(len(rare))]()
		} else {
			usual[random.IntN(len(usual))]()
		}
	}
	return b
}

func TestATreeMeasuresAsTheWalkerDoesOrNotAtAll(t *testing.T) {
	const values = 5000
	random, measured := rand.New(rand.NewPCG(1, 2)), 0
	for range values {
		b := randomBranch(random, 3)
		bytes, ok := ofTree(&b)
		if !ok {
			continue
		}
		measured++
		var w walker
		if w.all(step{value: reflect.ValueOf(&b).Elem()}); bytes != w.bytes || w.blind || w.sealed || w.doubtfulText > 0 {
			t.Fatalf("got %d bytes, and the walker %+v, for %+v", bytes, w, b)
		}
	}
	if measured < values/4 || measured > values*3/4 {
		t.Errorf("%d of %d values were trees, which tries one of the two ways too little", measured, values)
	}
}

func TestATreeGivesUpOnCyclesAndOnRepeatedParts(t *testing.T) {
	type fork struct{ Left, Right *fork }
	ring, ladder := new(fork), new(fork)
	ring.Left = ring
	for range trustedDepth - 2 {
		ladder = &fork{ladder, ladder}
	}
	for _, f := range []*fork{ring, ladder} {
		if bytes, ok := ofTree(f); ok {
			t.Errorf("got %d bytes", bytes)
		}
	}
}
