// Package modeswitch lets an operator switch a live instance's [tiered.Mode] over HTTP.
//
//	admin.Handle("/admin/nearcache/mode", requireOperator(modeswitch.Handler(client)))
//
// It has no authentication of its own, and a mode can send every read to the origin: mount it behind yours.
package modeswitch

import (
	"fmt"
	"net/http"

	"github.com/nearcache/nearcache/tiered"
)

const maxBody = 4 << 10

// Handler serves any path. It takes a POST whose form or query has mode=normal, mode=no-local or mode=bypass, sets that
// mode on this one instance, and answers with a line of text. It refuses a browser's request from another origin, by
// the rules of [http.CrossOriginProtection].
func Handler(client *tiered.Client) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if r.Method != http.MethodPost {
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "modeswitch: use POST", http.StatusMethodNotAllowed)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		if err := r.ParseForm(); err != nil {
			http.Error(w, "modeswitch: "+err.Error(), http.StatusBadRequest)
			return
		}
		for _, mode := range []tiered.Mode{tiered.ModeNormal, tiered.ModeNoLocal, tiered.ModeBypass} {
			if asked := r.Form["mode"]; len(asked) == 1 && asked[0] == mode.String() {
				was := client.Stats().Mode
				client.SetMode(mode)
				w.Header().Set("Content-Type", "text/plain; charset=utf-8")
				fmt.Fprintf(w, "mode is %v, was %v\n", mode, was)
				return
			}
		}
		http.Error(w, "modeswitch: give one of mode=normal, mode=no-local and mode=bypass", http.StatusBadRequest)
	}))
}
