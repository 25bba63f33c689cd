package remote

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/test/testbed"
)

// Callers that share a round trip share its calls too, which must not move a token's read ahead of its record's.
func TestASwapReadsItsRecordBeforeItsTokens(t *testing.T) {
	testbed.InBubble(t, func(t *testing.T, r testbed.Redis) {
		proxy := testbed.RunProxy(t)
		rdb := testbed.Connect(t, r, testbed.ClientOptions{Proxy: proxy})
		l, err := link.New(rdb, link.Options{Timeout: patience, ProbeKey: "probe", Breaker: func(string, error) {}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(l.Close)
		s := New(l)
		reads := map[string]func(key, token string){
			"Modify": func(key, token string) {
				s.Examine(t.Context(), patience, time.Hour, time.Second, &Query{Ref: Ref{Key: key, Schema: "0", Tokens: []string{token}}})
			},
			"Set": func(key, token string) {
				w := setting(Floor{})
				w.Key, w.Set.Namespaces = key, []string{token}
				s.Prepare(t.Context(), patience, begun(w))
			},
		}
		reads["Modify"]("warm", "warm-token")
		proxy.Delay(time.Millisecond)

		var mu sync.Mutex
		first := map[string]int{} // for each word, the first command that has it, but for placeholders
		commands := 0
		proxy.Watch(func(c testbed.Command) {
			mu.Lock()
			defer mu.Unlock()
			commands++
			for _, word := range c {
				if first[word] == 0 && c[0] != "set" {
					first[word] = commands
				}
			}
		})
		const callers = 40
		for name, read := range reads {
			var all sync.WaitGroup
			for i := range callers {
				all.Go(func() { read(name+strconv.Itoa(i), name+strconv.Itoa(i)+"-token") })
			}
			all.Wait()
			mu.Lock()
			early := 0
			for i := range callers {
				key := name + strconv.Itoa(i)
				if first[key] == 0 || first[key+"-token"] < first[key] {
					early++
				}
			}
			mu.Unlock()
			if early > 0 {
				t.Errorf("%s: %d of %d tokens were read before their records", name, early, callers)
			}
		}
	})
}
