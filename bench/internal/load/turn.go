package load

import "os"

// turns keeps workers that never block from starving the bus listener and the embedded server.
//
// runtime.Gosched would not do: while any goroutine is runnable, Go polls the network only every 10 ms. So a worker
// waits for a byte on a pipe, as a server's handler waits for its next request, and runs again only after a poll.
// Workers queue for the pipe, so they take turns in order.
type turns struct {
	queue chan struct{}
	r, w  *os.File
}

func newTurns() (*turns, error) {
	r, w, err := os.Pipe()
	return &turns{make(chan struct{}, 1), r, w}, err
}

func (t *turns) wait() {
	t.queue <- struct{}{}
	// The new goroutine runs once this one has parked in Read. Neither call can fail before close.
	go func() { _, _ = t.w.Write([]byte{0}) }()
	_, _ = t.r.Read(make([]byte, 1))
	<-t.queue
}

func (t *turns) close() {
	t.r.Close()
	t.w.Close()
}
