package main

import (
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/piped"
)

func TestMain(m *testing.M) {
	logging.Disable()
	leaktest.Main(m)
}

const (
	page     = "../../docs/tutorial.md"
	maxWords = 2000
)

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```$")
	// headingOrResult matches the parts of the page that the program prints.
	headingOrResult = regexp.MustCompile("(?ms)^(## \\d[^\n]*)$|^```text\n(.*?)^```$")
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestThePageHasTheProgramsCode(t *testing.T) {
	program := words(read(t, "service.go") + read(t, "evening.go") + read(t, "main.go"))
	blocks := goBlock.FindAllStringSubmatch(read(t, page), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no Go code")
	}
	for _, block := range blocks {
		for part := range strings.SplitSeq(block[1], "\n\n") {
			if !strings.Contains(program, words(part)) {
				t.Errorf("the program does not have:\n%s", part)
			}
		}
	}
}

func TestThePageIsShort(t *testing.T) {
	if n := len(strings.Fields(read(t, page))); n > maxWords {
		t.Errorf("it has %d words, over the limit of %d", n, maxWords)
	}
}

// The fake clock keeps a busy machine from passing for a slow Redis, which would change the counts.
func TestThePageHasTheProgramsResults(t *testing.T) {
	var want, got strings.Builder
	for _, match := range headingOrResult.FindAllStringSubmatch(read(t, page), -1) {
		want.WriteString(match[1] + match[2] + "\n")
	}
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // go-redis's probe sees Close only after a sleep
		server, err := piped.Start()
		if err != nil {
			t.Fatal(err)
		}
		r := &stoppable{server: server}
		defer r.stop()
		e := evening{out: &got, connect: func() *redis.Client { return redis.NewClient(piped.Options(r.dial)) }, stopRedis: r.stop}
		if err := e.play(t.Context()); err != nil {
			t.Error(err)
		}
	})
	if got.String() != want.String() {
		t.Errorf("the program prints:\n%s\nThe page has:\n%s", &got, &want)
	}
}

// stoppable is a Redis that refuses connections once it has stopped.
type stoppable struct {
	mu     sync.Mutex   // guards server
	server *piped.Redis // nil once stopped
}

func (r *stoppable) dial() (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server == nil {
		return nil, net.ErrClosed
	}
	return r.server.Connect(), nil
}

func (r *stoppable) stop() {
	r.mu.Lock()
	server := r.server
	r.server = nil
	r.mu.Unlock()
	if server != nil {
		server.Close()
	}
}
