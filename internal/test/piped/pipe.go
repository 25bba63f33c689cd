package piped

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Pipe is [net.Pipe] with a socket's buffers, so a write never waits. Without them, a client that is still writing a long
// pipeline and a server that is writing its first reply wait for each other.
func Pipe() (near, far net.Conn) {
	changed := sync.NewCond(new(sync.Mutex))
	a, b := &end{changed: changed}, &end{changed: changed}
	a.peer, b.peer = b, a
	return a, b
}

// end is one end of a Pipe.
type end struct {
	peer *end

	changed         *sync.Cond // shared with peer; its lock guards what follows, at both ends
	unread          bytes.Buffer
	closed          bool
	readBy, writeBy time.Time
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// Read returns what the peer wrote before it closed, and then io.EOF.
func (e *end) Read(p []byte) (int, error) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	for {
		switch {
		case e.closed:
			return 0, net.ErrClosed
		case passed(e.readBy):
			return 0, os.ErrDeadlineExceeded
		case e.unread.Len() > 0:
			return e.unread.Read(p)
		case e.peer.closed:
			return 0, io.EOF
		}
		e.wait()
	}
}

// wait returns after a change, or at the read deadline.
func (e *end) wait() {
	if !e.readBy.IsZero() {
		alarm := time.AfterFunc(time.Until(e.readBy), func() { e.change(func() {}) })
		defer alarm.Stop()
	}
	e.changed.Wait()
}

func (e *end) change(do func()) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	do()
	e.changed.Broadcast()
}

// Write succeeds even if the peer has closed, as a socket's first does. Read brings that news.
func (e *end) Write(p []byte) (n int, err error) {
	e.change(func() {
		switch {
		case e.closed:
			err = net.ErrClosed
		case passed(e.writeBy):
			err = os.ErrDeadlineExceeded
		default:
			n, err = e.peer.unread.Write(p)
		}
	})
	return n, err
}

func (e *end) Close() error {
	e.change(func() { e.closed = true })
	return nil
}

func (e *end) SetDeadline(t time.Time) error {
	return errors.Join(e.SetReadDeadline(t), e.SetWriteDeadline(t))
}

func (e *end) SetReadDeadline(t time.Time) error {
	e.change(func() { e.readBy = t })
	return nil
}

func (e *end) SetWriteDeadline(t time.Time) error {
	e.change(func() { e.writeBy = t })
	return nil
}

func (e *end) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (e *end) RemoteAddr() net.Addr { return e.peer.LocalAddr() }

// SyscallConn fails once either end has closed. go-redis calls it to peek at an idle socket before using it, and so
// discards a dead pipe as it does a dead socket.
func (e *end) SyscallConn() (syscall.RawConn, error) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	if e.closed || e.peer.closed {
		return nil, io.EOF
	}
	return noDescriptor{}, nil
}

// noDescriptor has no file descriptor to call its argument with.
type noDescriptor struct{}

func (noDescriptor) Control(func(uintptr)) error    { return nil }
func (noDescriptor) Read(func(uintptr) bool) error  { return nil }
func (noDescriptor) Write(func(uintptr) bool) error { return nil }
