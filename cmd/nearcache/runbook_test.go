package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/debugpage"
	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/modeswitch"
)

func runbook() string { return string(must(os.ReadFile("../../docs/operating/runbook.md"))) }

func TestTheRunbooksCommandsRun(t *testing.T) {
	server := testbed.RunServer(t)
	s := shopOn(t, server)
	s.flags = []string{"--timeout", "30s"} // the rest comes from the runbook's export
	mux := http.NewServeMux()
	mux.Handle("/debug/nearcache", debugpage.Handler(s.client))
	mux.Handle("/admin/nearcache/mode", modeswitch.Handler(s.client))
	admin := httptest.NewServer(mux)
	defer admin.Close()
	here := strings.NewReplacer("$ADMIN", admin.URL, "--for 1m", "--for 1ms", "nearcache doctor", "nearcache doctor --redis-timeout 30s", `"`, "")

	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(runbook(), -1)
	if len(blocks) == 0 {
		t.Fatal("the runbook has no commands")
	}
	for _, block := range blocks {
		for line := range strings.Lines(block[1]) {
			line, fromFile := strings.CutSuffix(here.Replace(line), " < keys.txt\n")
			words := strings.Fields(line)
			switch args := words[1:]; words[0] {
			case "export":
				for _, pair := range args {
					name, value, _ := strings.Cut(pair, "=")
					if name == "NEARCACHE_REDIS" {
						value = "redis://" + server.Addr()
					}
					t.Setenv(name, value)
				}
			case "nearcache":
				gone := s.reloads(reader(s, s.products, 42), func() { s.start("42\n", !fromFile, withYes(args)...).want(0) })
				if want := (args[0] == "drop" || args[0] == "clear") && args[1] == "product"; gone != want {
					t.Errorf("%s: product 42 is gone: %v", line, gone)
				}
			case "redis-cli":
				if text, err := server.Admin().Do(t.Context(), args[0], args[1]).Text(); err != nil || text == "" {
					t.Errorf("%s: got %q, %v", line, text, err)
				}
			case "curl":
				method, form := http.MethodGet, ""
				if args[0] == "-d" {
					method, form = http.MethodPost, args[1]
				}
				r := must(http.NewRequestWithContext(t.Context(), method, args[len(args)-1], strings.NewReader(form)))
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				answer, err := admin.Client().Do(r)
				check(t, err)
				body := must(io.ReadAll(answer.Body))
				answer.Body.Close()
				if answer.StatusCode != http.StatusOK || form != "" && form != "mode="+s.client.Stats().Mode.String() {
					t.Errorf("%s: got %s: %s", line, answer.Status, body)
				}
			default:
				t.Errorf("cannot run %s", line)
			}
		}
	}
}

// withYes answers clear's question.
func withYes(args []string) []string {
	if args[0] == "clear" && !slices.Contains(args, "--yes") {
		return append(args, "--yes")
	}
	return args
}

func TestTheRunbookCoversEveryAlert(t *testing.T) {
	files := append(must(filepath.Glob("../../contrib/*/alerts.yml")), must(filepath.Glob("../../contrib/*/*/alerts.yml"))...)
	if len(files) == 0 {
		t.Fatal("no alert rules found")
	}
	for _, file := range files {
		for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
			if !strings.Contains(runbook(), "\n| `"+alert[1]+"` |") {
				t.Errorf("docs/operating/runbook.md has no row for %s of %s", alert[1], file)
			}
		}
	}
}
