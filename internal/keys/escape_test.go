package keys

import "testing"

// Escape lists the bytes that escaper replaces, and the two must agree.
func TestEscapeSkipsOnlyWhatNeedsNoEscaping(t *testing.T) {
	for b := range 256 {
		part := string([]byte{'a', byte(b)})
		if got, want := Escape(part), escaper.Replace(part); got != want {
			t.Errorf("%q: got %q, want %q", part, got, want)
		}
	}
}
