package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/scenario"
	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/test/leaktest"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// small is a light load, with limits that a busy machine does not reach.
const small = "-quiet -instances 2 -workers 2 -origin-latency 1ms -redis-timeout 1m -max-wait 1m -ttl 10m -not-found-ttl 10m -local-ttl 10m -local-bytes 4MiB "

type outcome struct {
	status         int
	stdout, stderr string
}

func bench(ctx context.Context, line string, more ...string) outcome {
	var stdout, stderr strings.Builder
	status := Main(ctx, append(strings.Fields(line), more...), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

type output struct {
	Reads, Violations int64
	Flags             map[string]string
	Ways              map[string]map[string]float64
}

func decode(t *testing.T, text string) (out output) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &out); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return out
}

func succeed(t *testing.T, line string, more ...string) outcome {
	t.Helper()
	got := bench(t.Context(), line, more...)
	if got.status != 0 {
		t.Fatalf("%+v", got)
	}
	return got
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %.3000s", part, text)
		}
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys.log")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTableAndNoProgressOffATerminal(t *testing.T) {
	t.Parallel()
	got := succeed(t, small+"-quiet=false -keys 20 -duration 300ms -warmup 10ms -write-rate 20")
	wantAll(t, got.stdout, "mixed:", "embedded miniredis", "cache-aside", "nearcache, no local", "reads a second", "p99.9",
		"local hits", "Redis commands", "Redis bytes", "origin loads", "stale reads", "no promise")
	if got.stderr != "" || strings.Contains(got.stdout, "Advice") {
		t.Errorf("%+v", got)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	log, missing := writeFile(t, "a\n"), filepath.Join(t.TempDir(), "no", "such")
	for _, args := range [][]string{
		{"-instances", "0"}, {"-workers", "many"}, {"-workers", "5000"}, {"-keys", "-1"}, {"-keys", "1.5"}, {"-keys"},
		{"-value-size", "5MiB"}, {"-value-size", "-1"}, {"-skew", "-0.1"}, {"-skew", "NaN"}, {"-writes", "5"}, {"-writes", "1%"},
		{"-rate", "Inf"}, {"-write-rate", "-1"}, {"-duration", "5"}, {"-duration", "0s"}, {"-requests", "0"}, {"-seed", "-1"},
		{"-ttl", "0s"}, {"-local-ttl", "1ns"}, {"-max-staleness", "-1s"}, {"-local-bytes", "0"}, {"-local-bytes", "9EB"},
		{"-admit", "some"}, {"-hot-reads", "0"}, {"-ways", "plain,fast"}, {"-ways", ""}, {"-scenario", "mixd"}, {"-nonsense"},
		{"-batch", "10"}, {"-batch", "3000", "-scenario", "batch"}, {"-groups", "3000", "--scenario=lists"},
		{"-skew", "1", "-scenario", "race"}, {"-warmup", "1s", "-cold"}, {"-redis", ""},
		{"-html", ""}, {"-html", missing}, {"-html", t.TempDir()}, {"-html", log, "-trace", log},
		{"-trace", missing}, {"-trace", writeFile(t, "")}, {"-keys", "5", "-trace", log}, {"-scenario", "race", "-trace", log},
		{"-trace-column", "key"}, {"-trace-column", "", "-trace", log}, {"-trace", log, "-trace-column", "key"},
		{"-advice-only"}, {"-ways", "plain", "-advice-only", "-trace", log},
		{"stampede"},
	} {
		if got := bench(t.Context(), "", args...); got.status != exitUsage || got.stdout != "" || !strings.Contains(got.stderr, args[0]) {
			t.Errorf("%q: %+v", args, got)
		}
	}
}

func TestFlagsOverrideAScenariosDefaults(t *testing.T) {
	o, err := parse(strings.Fields("-instances 7 -local-bytes 2MiB -scenario hotkey -admit all -requests 9 -skew 0"), nil)
	if err != nil {
		t.Fatal(err)
	}
	if s := o.settings(); s["instances"] != "7" || s["value-size"] != "20000" || o.LocalBytes != 2<<20 || s["admit"] != "all" || o.Duration != 0 {
		t.Error(s)
	}
}

func TestHelpAndOtherCommands(t *testing.T) {
	var given []string
	other := Command{"storm", "about storms", func(_ context.Context, args []string, _, _ io.Writer) error {
		given = args
		return errors.New("it rained")
	}}
	var out strings.Builder
	if status := Main(t.Context(), []string{"-h"}, &out, io.Discard, other); status != 0 {
		t.Errorf("-h exits with %d", status)
	}
	wantAll(t, out.String(), "about storms", "-max-staleness", "(default 1s)")
	for _, s := range scenario.All {
		wantAll(t, out.String(), s.About)
	}
	for _, line := range []string{"-wind 9 -scenario storm", "--scenario=storm -h"} {
		if status := Main(t.Context(), strings.Fields(line), io.Discard, io.Discard, other); status != exitFailed || strings.Join(given, " ") != line {
			t.Errorf("%s: status %d, arguments %q", line, status, given)
		}
	}
}

// forgetful confirms writes and does nothing about them.
type forgetful struct{ way.Instance }

func (forgetful) Invalidate(context.Context, way.Change) error { return nil }

// deaf keeps what it has read until its own instance writes.
type deaf struct {
	way.Instance
	mu     sync.Mutex
	copies map[string]origin.Value
}

func (d *deaf) Get(ctx context.Context, key string) (value origin.Value, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.copies[key].Version == 0 {
		d.copies[key], err = d.Instance.Get(ctx, key)
	}
	return d.copies[key], err
}

func (d *deaf) Invalidate(ctx context.Context, change way.Change) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.copies)
	return d.Instance.Invalidate(ctx, change)
}

func TestBrokenCacheFailsTheRun(t *testing.T) {
	t.Parallel()
	forget := func(i way.Instance) way.Instance { return forgetful{i} }
	deafen := func(i way.Instance) way.Instance { return &deaf{Instance: i, copies: map[string]origin.Value{}} }
	// The instances take turns to write in a stampede, so a deaf one is stale in every other round.
	for name, c := range map[string]struct {
		flags  string
		damage func(way.Instance) way.Instance
		want   string // empty if the promise holds
	}{
		"rows":    {"-keys 5 -requests 300 -writes 0.1 -warmup 0", forget, "its own newer write"},
		"lists":   {"-scenario lists -keys 6 -groups 2 -requests 300 -writes 0.1 -warmup 0", forget, "its own newer write"},
		"tenants": {"-scenario tenants -keys 6 -groups 2 -requests 300 -writes 0.1 -warmup 0", forget, "its own newer write"},
		"batch":   {"-scenario batch -keys 6 -batch 3 -requests 300 -writes 0.1 -warmup 0", forget, "its own newer write"},
		// One of three instances misses two writes, with a 20 ms load between them.
		"past bound":    {"-scenario stampede -instances 3 -keys 1 -requests 6 -max-staleness 1ms -origin-latency 20ms", deafen, "the bound is 1ms"},
		"no local tier": {"-scenario stampede -keys 1 -requests 6 -admit none", deafen, "the bound is 0s"},
		"within bound":  {"-scenario stampede -keys 1 -requests 6 -max-staleness 1h", deafen, ""},
	} {
		t.Run(name, func(t *testing.T) {
			page := filepath.Join(t.TempDir(), "report.html")
			o, err := parse(append(strings.Fields(small+"-json -max-staleness 1h "+c.flags), "-html", page), nil)
			if err != nil {
				t.Fatal(err)
			}
			broken := way.Near
			broken.Open = func(ctx context.Context, rdb *redis.Client, setup way.Setup) (way.Instance, error) {
				setup.MaxStaleness = time.Second // the promise alone is varied
				sound, err := way.NoLocal.Open(ctx, rdb, setup)
				return c.damage(sound), err
			}
			o.ways = []way.Way{broken}
			var stdout, stderr strings.Builder
			exit := status(t.Context(), o.run(t.Context(), &stdout, &stderr), &stderr)
			out, failed := decode(t, stdout.String()), c.want != ""
			if figures := out.Ways["nearcache"]; figures["stale_reads"] == 0 || figures["oldest_stale_seconds"] == 0 ||
				(out.Violations > 0) != failed || (exit == exitFailed) != failed {
				t.Fatalf("status %d: %s", exit, &stdout)
			}
			if failed {
				html, _ := os.ReadFile(page)
				wantAll(t, stdout.String(), c.want)
				wantAll(t, stderr.String()+string(html), "bench: nearcache broke its promise", "verdict broken", c.want)
			}
		})
	}
}

func TestTraceSaysWhatCouldMislead(t *testing.T) {
	const columns, pace = "cut off any timestamp", "Set -rate"
	out := succeed(t, small+"-ways plain", "-trace", writeFile(t, "10:00:01 a\n10:00:02 a\n10:00:03 a\n")).stdout
	if !strings.Contains(out, columns) || !strings.Contains(out, pace) {
		t.Error(out)
	}
	out = succeed(t, small+"-ways plain -rate 1000", "-trace", writeFile(t, "a\na\na\n")).stdout
	if strings.Contains(out, columns) || strings.Contains(out, pace) {
		t.Error(out)
	}
}

func TestTraceIsReplayedOnce(t *testing.T) {
	t.Parallel()
	log := writeFile(t, "\ufeff007\r\n7\r\n\r\n{a}:%#\r\n<b>\r\ncaf\xe9\r\n"+strings.Repeat("k", 100_000)+strings.Repeat("\r\n007", 10))
	out := decode(t, succeed(t, small+"-json -instances 1 -workers 1 -hot-reads 1000", "-trace", log).stdout)
	for _, w := range way.All {
		got := out.Ways[w.Name]
		if got["reads"] != 16 || got["trace_keys"] != 6 || got["origin_loads"] != 6 || got["redis_share"] != 10.0/16 {
			t.Errorf("%s: %v", w.Name, got)
		}
	}
	tuned := decode(t, succeed(t, small+"-json -instances 1 -workers 1 -admit all -ways nearcache -requests 1600", "-trace", log).stdout)
	if len(tuned.Ways) != 1 || tuned.Reads != 1600 || tuned.Ways["nearcache"]["local_share"] == 0 {
		t.Errorf("with -admit all: %+v", tuned)
	}
}

func TestOthersKeysAreLeftAlone(t *testing.T) {
	t.Parallel()
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		rdb := testbed.Connect(t, r, testbed.ClientOptions{})
		if err := rdb.Set(t.Context(), "row:1", "mine", 0).Err(); err != nil {
			t.Fatal(err)
		}
		succeed(t, small+"-keys 10 -requests 100 -writes 0.1 -warmup 0 -redis "+r.Addrs()[0])
		keys := rdb.Keys(t.Context(), "*").Val()
		if mine := rdb.Get(t.Context(), "row:1").Val(); mine != "mine" || len(keys) < 10 {
			t.Errorf("row:1 is %q, among %q", mine, keys)
		}
		for _, key := range keys {
			if ttl := rdb.PTTL(t.Context(), key).Val(); key != "row:1" && (!strings.HasPrefix(key, "nearcache-bench-") || ttl == -1) {
				t.Errorf("the run left %s, with TTL %v", key, ttl)
			}
		}
	})
}

func TestUnusableServerIsNamed(t *testing.T) {
	t.Parallel()
	m := testbed.RunEmbedded(t)
	m.SetError("ERR not today")
	page := filepath.Join(t.TempDir(), "report.html")
	got := bench(t.Context(), "-redis "+m.Addr(), "-html", page)
	wantAll(t, got.stderr, "-redis", m.Addr(), "not today")
	if _, err := os.Stat(page); got.status != exitFailed || err == nil {
		t.Errorf("%+v; looking for a page: %v", got, err)
	}
}

func TestInterruptEndsTheRun(t *testing.T) {
	t.Parallel()
	for _, w := range way.All {
		for _, flags := range []string{"-warmup 0", "-warmup 1h", "-cold -rate 0.01 -write-rate 0.01", "-scenario stampede"} {
			m := testbed.RunEmbedded(t)
			ctx, interrupt := context.WithCancel(t.Context())
			done := make(chan outcome)
			go func() {
				done <- bench(ctx, fmt.Sprintf("%s -keys 1 -duration 1h -ways %s -redis %s %s", small, w.Name, m.Addr(), flags))
			}()
			testbed.Eventually(t, "the key is in Redis", func() bool { return strings.Contains(fmt.Sprint(m.Keys()), ":row:0") })
			interrupt()
			if got := <-done; got != (outcome{exitInterrupted, "", "bench: interrupted\n"}) {
				t.Errorf("%s %s: %+v", w.Name, flags, got)
			}
		}
	}
}
