package jsonvalue

import (
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"unsafe"
)

// smallBytes is the longest text for which json.Unmarshal's own state is much of what a decode allocates.
const smallBytes = 1 << 10

var errTrailing = errors.New("json: data after the value")

type decoder struct {
	*json.Decoder
	text strings.Reader
}

var decoders = sync.Pool{New: func() any {
	d := new(decoder)
	d.Decoder = json.NewDecoder(&d.text)
	return d
}}

// Decode is json.Unmarshal for a type that SparesInput. After an error v may be partly filled.
func Decode[V any](text string, v *V) error {
	if len(text) > smallBytes {
		return json.Unmarshal(unsafe.Slice(unsafe.StringData(text), len(text)), v)
	}
	d := decoders.Get().(*decoder)
	d.text.Reset(text)
	start := d.InputOffset()
	if err := d.Decode(v); err != nil {
		return err
	}
	switch rest := text[d.InputOffset()-start:]; {
	case rest == "":
		decoders.Put(d) // only with nothing left in it, which the next text would follow
	case strings.TrimLeft(rest, " \t\r\n") != "":
		return errTrailing
	}
	return nil
}
