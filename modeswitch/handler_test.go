package modeswitch_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/modeswitch"
	"github.com/nearcache/nearcache/tiered"
)

func TestOnlyAPostFromTheSameSiteSwitches(t *testing.T) {
	rdb := testbed.Connect(t, testbed.RunEmbedded(t), testbed.ClientOptions{})
	client, err := tiered.New(rdb, tiered.Options{Service: "shop", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	const before = tiered.ModeNoLocal
	for _, c := range []struct {
		name, method, query, body, header, value string
		status                                   int
		mode                                     tiered.Mode
	}{
		{"form", "POST", "", "mode=bypass", "", "", 200, tiered.ModeBypass},
		{"query", "POST", "?mode=normal", "", "", "", 200, tiered.ModeNormal},
		{"no change", "POST", "", "mode=no-local", "", "", 200, before},
		{"own page", "POST", "", "mode=bypass", "Sec-Fetch-Site", "same-origin", 200, tiered.ModeBypass},
		{"other site", "POST", "", "mode=bypass", "Sec-Fetch-Site", "cross-site", 403, before},
		{"other subdomain", "POST", "", "mode=bypass", "Sec-Fetch-Site", "same-site", 403, before},
		{"other site, old browser", "POST", "", "mode=bypass", "Origin", "https://other.example", 403, before},
		{"GET", "GET", "?mode=bypass", "", "", "", 405, before},
		{"PUT", "PUT", "", "mode=bypass", "", "", 405, before},
		{"no mode", "POST", "", "", "", "", 400, before},
		{"unknown mode", "POST", "", "mode=off", "", "", 400, before},
		{"two modes", "POST", "?mode=normal", "mode=bypass", "", "", 400, before},
		{"large body", "POST", "", "mode=bypass&pad=" + strings.Repeat("x", 1<<20), "", "", 400, before},
	} {
		client.SetMode(before)
		r := httptest.NewRequest(c.method, "/mode"+c.query, strings.NewReader(c.body))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		if c.header != "" {
			r.Header.Set(c.header, c.value)
		}
		w := httptest.NewRecorder()
		modeswitch.Handler(client).ServeHTTP(w, r)
		if mode := client.Stats().Mode; w.Code != c.status || mode != c.mode {
			t.Errorf("%s: got %d and mode %v, want %d and %v", c.name, w.Code, mode, c.status, c.mode)
		}
		if want := "mode is " + c.mode.String() + ", was no-local\n"; w.Code == http.StatusOK && w.Body.String() != want {
			t.Errorf("%s: got %q, want %q", c.name, w.Body, want)
		}
	}
}
