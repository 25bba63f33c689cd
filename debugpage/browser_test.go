package debugpage_test

import (
	"context"
	"html"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

// render returns a page's DOM, as headless Chromium built it.
func render(t *testing.T, url string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a browser, and -short starts none")
	}
	browser, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("NEARCACHE_REQUIRE_BROWSER") != "1" {
		t.Skip(err)
	}
	check(t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, browser, append(args, url)...)
	cmd.Stderr, cmd.WaitDelay = &stderr, 10*time.Second
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return string(dom)
}

var (
	asText     = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	attributes = regexp.MustCompile(`="[^"]*"`)
	orderLink  = regexp.MustCompile(`href="(\?cache=order[^"]*)"`)
)

func TestMarkupStaysTextInABrowser(t *testing.T) {
	s := newSite(t)
	overview := render(t, s.url)
	wantAll(t, overview, "healthy", "80.0%", "<code>"+asText(markupKey)+"</code>", "<code>"+asText(markupTenant)+"</code>")

	// The hot key's link leads to that very key.
	detail := render(t, s.url+html.UnescapeString(orderLink.FindStringSubmatch(overview)[1]))
	wantAll(t, detail, asText("shop:tenant:"+markupTenant+":order:"+markupKey), "version 7", "version 6", "expires in")

	for _, dom := range []string{overview, detail} {
		wantAll(t, dom, "<title>shop · nearcache</title>")
		// The page's policy would stop a script from running, so look for the elements themselves.
		if tags := attributes.ReplaceAllString(dom, ""); strings.Contains(tags, "<img") || strings.Contains(tags, "<script") {
			t.Errorf("a key or a tenant became an element:\n%s", dom)
		}
		if strings.Contains(dom, secret) {
			t.Errorf("the page shows a value:\n%s", dom)
		}
	}
}
