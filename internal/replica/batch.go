package replica

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// These are the primary's rules, which package link explains. Here the crowd doubles when the time does.
const (
	fullBatchKeys = 1024
	headway       = time.Millisecond
	crowd         = 30
	onWire        = 8
)

// lane merges the reads of concurrent callers.
type lane struct {
	turns chan struct{} // holds a token for each batch on the wire

	mu         sync.Mutex // guards the lane, and each of its batches until that is sealed
	filling    *batch
	newest     *batch // nil once that has ended
	unfinished int
}

// batch is one round trip to a replica.
type batch struct {
	node    *node
	beacon  *beacon
	began   mono.Time
	keys    []string
	callers int
	awaited int           // how many callers it leaves with, if it is not sent before
	crowded chan struct{} // closed when they have come

	once    sync.Once
	ended   chan struct{}
	shown   uint64       // the beacon's number
	replies []link.Reply // by key; nil if it was given up
}

// submit adds keys to a batch that has not been sent, and returns their place in it.
func (n *node) submit(beacon *beacon, keys []string) (b *batch, at int) {
	ln := &n.lane
	ln.mu.Lock()
	if b := ln.filling; b != nil && b.beacon == beacon && len(b.keys) < fullBatchKeys {
		at, b.keys = len(b.keys), append(b.keys, keys...)
		if b.callers++; b.callers == b.awaited {
			close(b.crowded)
		}
		ln.mu.Unlock()
		return b, at
	}
	opened := &batch{node: n, beacon: beacon, began: mono.Now(), keys: keys, callers: 1, ended: make(chan struct{})}
	ahead, doublings := ln.newest, min(max(ln.unfinished-1, 0), 20)
	if ahead != nil {
		opened.awaited, opened.crowded = crowd<<doublings, make(chan struct{})
	}
	ln.filling, ln.newest = opened, opened
	ln.unfinished++
	ln.mu.Unlock()
	if !n.reader.leaders.Go(func() { opened.lead(ahead, doublings) }) {
		opened.end(0, nil)
	}
	return opened, 0
}

// lead gives the batch ahead time to finish, waits for a turn, and sends b.
func (b *batch) lead(ahead *batch, doublings int) {
	n, timeout := b.node, b.node.reader.timeout
	defer time.AfterFunc(timeout, b.giveUp).Stop()
	if ahead != nil {
		select {
		case <-ahead.ended:
		case <-b.crowded:
		case <-time.After(min(headway<<doublings, timeout/4)):
		}
	}
	select {
	case n.lane.turns <- struct{}{}:
		defer func() { <-n.lane.turns }()
	case <-b.ended:
		return
	}
	if b.seal(); n.rests() {
		b.end(0, nil)
		return
	}
	sent := mono.Now()
	shown, replies := b.send()
	n.report(b.beacon, shown, sent)
	b.end(shown, replies)
}

func (b *batch) seal() {
	ln := &b.node.lane
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.filling == b {
		ln.filling = nil
	}
}

// send reads each key once, between two readings of the beacon: a replica that syncs anew can go back at any moment.
func (b *batch) send() (shown uint64, replies []link.Reply) {
	keys, places := append(make([]string, 0, len(b.keys)+2), b.beacon.key), make([]int, len(b.keys))
	first := make(map[string]int, len(b.keys))
	for i, key := range b.keys {
		if places[i] = first[key]; places[i] == 0 {
			places[i], first[key], keys = len(keys), len(keys), append(keys, key)
		}
	}
	got := b.node.get(append(keys, b.beacon.key))
	seen := make([]bool, len(got))
	for _, at := range places {
		if seen[at] && got[at].Memo == nil {
			got[at].Memo = new(link.Memo)
		}
		seen[at] = true
	}
	replies = make([]link.Reply, len(places))
	for i, at := range places {
		replies[i] = got[at]
	}
	return min(parseBeacon(got[0].Text), parseBeacon(got[len(got)-1].Text)), replies
}

// giveUp sends the callers to the primary. The replica is to blame only if it has answered no other batch meanwhile.
func (b *batch) giveUp() {
	runtime.Gosched() // in a burst the reply may be at hand, and its goroutine waiting to run
	if mono.Time(b.node.heardAt.Load()) < b.began {
		b.node.fail()
	}
	b.end(0, nil)
}

func (b *batch) end(shown uint64, replies []link.Reply) {
	b.once.Do(func() {
		ln := &b.node.lane
		b.seal()
		b.shown, b.replies = shown, replies
		ln.mu.Lock()
		if ln.unfinished--; ln.newest == b {
			ln.newest = nil
		}
		ln.mu.Unlock()
		close(b.ended)
	})
}

// wait reports whether b has replies.
func (b *batch) wait(ctx context.Context, patience time.Duration) bool {
	var impatient <-chan time.Time
	if patience < b.node.reader.timeout { // otherwise the batch ends first
		timer := time.NewTimer(patience)
		defer timer.Stop()
		impatient = timer.C
	}
	select {
	case <-b.ended:
	case <-impatient:
	case <-ctx.Done():
	}
	select {
	case <-b.ended:
		return b.replies != nil
	default:
		return false
	}
}
