package testbed

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link is one client connection and its connection to the server.
type link struct {
	proxy          *Proxy
	addr           string
	client, server net.Conn
	subscribed     atomic.Bool
	left           chan struct{} // closed when the client has hung up
	cutOff         chan struct{}
	cutOnce        sync.Once

	mu         sync.Mutex // guards unanswered
	unanswered []Command
}

type direction int

const (
	toServer direction = iota
	toClient
)

// burst is the frames that arrived together.
type burst struct {
	frames []frame
	at     time.Time
}

func (l *link) run() {
	// Reading goes on while delivery waits, so that delays overlap as they do on a wire.
	requests, replies := make(chan burst, 256), make(chan burst, 256)
	var wg sync.WaitGroup
	wg.Go(func() { l.collect(l.client, l.readRequest, requests); close(l.left) })
	wg.Go(func() { l.collect(l.server, l.readReply, replies) })
	wg.Go(func() { l.deliver(requests, toServer, l.server); l.cut() })
	l.deliver(replies, toClient, l.client)
	l.cut()
	wg.Wait()
}

func (l *link) cut() {
	l.cutOnce.Do(func() {
		close(l.cutOff)
		l.client.Close()
		l.server.Close()
	})
}

func (l *link) collect(from net.Conn, read func(*bufio.Reader) (frame, error), out chan<- burst) {
	defer close(out)
	r := bufio.NewReaderSize(from, 16<<10)
	for {
		var frames []frame
		for len(frames) == 0 || r.Buffered() > 0 && len(frames) < 4096 {
			f, err := read(r)
			if err != nil {
				return
			}
			frames = append(frames, f)
		}
		select {
		case out <- burst{frames, time.Now()}:
		case <-l.cutOff:
			return
		}
	}
}

func (l *link) readRequest(r *bufio.Reader) (frame, error) {
	f, err := readRequest(r)
	if err != nil {
		return f, err
	}
	l.proxy.commands.Add(1)
	l.proxy.sent.Add(int64(len(f.raw)))
	if f.command[0] == "subscribe" {
		l.subscribed.Store(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unanswered) == 0 {
		l.proxy.roundTrips.Add(1)
	}
	if !l.subscribed.Load() {
		l.unanswered = append(l.unanswered, f.command)
	}
	return f, nil
}

func (l *link) readReply(r *bufio.Reader) (frame, error) {
	raw, err := appendValue(nil, r, nil)
	if err != nil {
		return frame{}, err
	}
	f := frame{raw: raw}
	l.mu.Lock()
	if len(l.unanswered) > 0 && raw[0] != '>' {
		f.command, l.unanswered = l.unanswered[0], l.unanswered[1:]
	}
	l.mu.Unlock()
	l.proxy.received.Add(int64(len(raw)))
	if f.isMessage() {
		l.proxy.messages.Add(1)
	}
	return f, nil
}

func (l *link) deliver(in <-chan burst, dir direction, to net.Conn) {
	w := bufio.NewWriter(to)
	for b := range in {
		faults := l.proxy.currentFaults()
	frames:
		for _, fr := range b.frames {
			for _, f := range faults {
				if !f.covers(l.addr) || !f.catches(dir, fr) {
					continue
				}
				if f.kind == deaf {
					continue frames
				}
				_ = w.Flush()
				if !l.suffer(f, b.at) {
					return
				}
			}
			_, _ = w.Write(fr.raw)
		}
		// A failed write is not the end: a held request must still arrive after its client has gone.
		_ = w.Flush()
	}
}

// suffer waits as long as f demands, and says whether the link lives on.
func (l *link) suffer(f *fault, arrived time.Time) bool {
	var due <-chan time.Time
	var left <-chan struct{}
	switch f.kind {
	case delay:
		due = time.After(time.Until(arrived.Add(f.delay)))
	case blackhole:
		left = l.left
	}
	select {
	case <-due:
	case <-f.healed:
	case <-left:
		return false
	case <-l.cutOff:
		return false
	}
	return true
}
