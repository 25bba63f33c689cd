package counter

import (
	"net/netip"
	"strings"
	"testing"
)

type fuzzKey struct {
	text  string
	n     int16
	on    bool
	bytes [2]byte
	Addr  netip.Addr
}

// FuzzKey holds that every key comes back, and that a text is read only if it is its key's one spelling.
func FuzzKey(f *testing.F) {
	for _, seed := range []string{"a%3Ab:-7:true:00ff:127.0.0.1", "a:07:true:00ff:", "%:1:false:0:", "::::", "#", ":0:false:000000:"} {
		f.Add(seed, int16(len(seed)))
	}
	s, err := newSpelling[fuzzKey]()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string, n int16) {
		text = text[:min(len(text), 1000)]
		if key, err := s.read(text); err == nil {
			if _, spelled, err := s.own(key); err != nil || spelled != text {
				t.Fatalf("%q was read as %q: %v", text, spelled, err)
			}
		}
		key := fuzzKey{text: text, n: n, on: n > 0, bytes: [2]byte{byte(n)}}
		_, spelled, err := s.own(key)
		if back, readErr := s.read(spelled); err != nil || readErr != nil || back != key || strings.Contains(spelled, "#") {
			t.Fatalf("%+v came back from %q as %+v: %v, %v", key, spelled, back, err, readErr)
		}
	})
}

// FuzzReply holds that no answer from Redis panics, and that a short one is an error.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{"3 0,17 5", "3  x", "", "-1 ,,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		words := strings.Split(answer, " ")
		r := reply{words: words}
		r.receipt()
		if r.number(); len(words) < 3 && r.err == nil {
			t.Fatalf("%q was taken", words)
		}
	})
}
