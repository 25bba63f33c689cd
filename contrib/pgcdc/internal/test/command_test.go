package pgcdc_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// command is cmd/pgcdc, built and configured for a world. Each start is another copy.
type command struct {
	w           *world
	binary, dir string
}

func build(t *testing.T) (binary string) {
	t.Helper()
	binary = filepath.Join(t.TempDir(), "pgcdc")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../../cmd/pgcdc").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
}

func (w *world) command() command {
	w.t.Helper()
	redis, err := w.proxy.Listen(w.redis.Addrs()[0])
	check(w.t, err)
	return w.configure(build(w.t), "single", "redis://"+redis)
}

func (w *world) configure(binary, mode, redis string) command {
	w.t.Helper()
	c := command{w, binary, w.t.TempDir()}
	check(w.t, os.WriteFile(filepath.Join(c.dir, "pgcdc.toml"), fmt.Appendf(nil, `
		postgres = %q
		redis = %q
		redis_mode = %q
		redis_timeout = "5s"
		listen = "127.0.0.1:0"

		[[rule]]
		table = "products"
		service = "shop"
		cache = "product"
		key = ["id"]
		version = "version"
		fence_ttl = "1h"`, w.pg.URL(), redis, mode), 0o600))

	script, err := c.prepare("-check").Output()
	if err == nil || !bytes.Contains(script, []byte("CREATE PUBLICATION")) {
		w.t.Fatalf("-check on a fresh database: %v: %s", err, script)
	}
	w.sql(string(script))
	check(w.t, c.prepare("-check").Run())
	return c
}

func (c command) prepare(flags ...string) *exec.Cmd {
	return exec.Command(c.binary, append(flags, filepath.Join(c.dir, "pgcdc.toml"))...)
}

type process struct {
	*exec.Cmd
	t   *testing.T
	log string
}

func (c command) start() process {
	t := c.w.t
	log, err := os.CreateTemp(c.dir, "log")
	check(t, err)
	defer log.Close()
	p := process{c.prepare(), t, log.Name()}
	p.Stderr = log
	check(t, p.Start())
	t.Cleanup(func() {
		p.kill()
		t.Log(p.output())
	})
	return p
}

func (p process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func (p process) output() string {
	text, err := os.ReadFile(p.log)
	check(p.t, err)
	return string(text)
}

// until waits for a line among the metrics.
func (p process) until(metric string) process {
	p.t.Helper()
	testbed.Eventually(p.t, metric, func() bool {
		url := regexp.MustCompile(`http://\S+/metrics`).FindString(p.output())
		if url == "" {
			return false
		}
		response, err := http.Get(url)
		check(p.t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(p.t, err)
		return strings.Contains(string(body), "\n"+metric+"\n")
	})
	return p
}

func TestKillMissesNothing(t *testing.T) {
	w := newWorld(t, products)
	c := w.command()
	first := c.start().until("pgcdc_active 1")
	second := c.start().until("pgcdc_standby 1")
	rows := watchKeys(w, "product", five...)

	// It dies with a change that it has read, and that Redis never gets.
	hold := w.proxy.HoldRequests(testbed.Is("write"))
	w.sql(raise + "WHERE id = 1")
	<-hold.Reached
	w.awaitReport()
	first.kill()
	w.sql(raise + "WHERE id = 2")
	second.until("pgcdc_active 1")
	hold.Release()
	w.change("")
	rows.lost(1, 2)
	second.until("pgcdc_changes_total 2")

	// It dies after Redis has a change, so the next copy repeats it. By then the row is newer.
	hold = w.proxy.HoldReplies(testbed.Is("write"))
	w.sql("DELETE FROM products WHERE id = 3")
	<-hold.Reached
	second.kill()
	hold.Release()
	check(t, rows.cache.Invalidate(t.Context(), 3, 7))
	third := c.start().until("pgcdc_changes_total 1").until("pgcdc_clears_total 0")
	w.change("")
	w.wantFloor("3", 7, false)
	rows.lost(3)

	check(t, third.Process.Signal(syscall.SIGTERM))
	check(t, third.Wait())
}

func TestKillBeforeANewSlotHasCleared(t *testing.T) {
	w := newWorld(t, products)
	c := w.command()
	rows := watchKeys(w, "product", five...)
	hold := w.proxy.HoldRequests(testbed.Is("token"))
	first := c.start()
	<-hold.Reached
	first.kill()
	w.proxy.Cut()
	hold.Release()
	c.start().until("pgcdc_active 1").until("pgcdc_clears_total 1")
	w.change("")
	rows.lost(five...)
}
