package value

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// column is a raw message under another name, as ORMs have.
type column []byte

func (c column) MarshalJSON() ([]byte, error) { return json.RawMessage(c).MarshalJSON() }
func (c *column) UnmarshalJSON(data []byte) error {
	return (*json.RawMessage)(c).UnmarshalJSON(data)
}

// passing has a marshaler that passes its raw message on.
type passing struct{ Raw json.RawMessage }

func (p passing) MarshalJSON() ([]byte, error) {
	return json.Marshal(object{"Raw": p.Raw, "Kind": "a"})
}

type webhook struct {
	Body    json.RawMessage
	Pointer *json.RawMessage
	List    []json.RawMessage
	ByName  map[string]json.RawMessage
	Column  column
	Passing passing
	Text    string
}

func newWebhook(raw json.RawMessage) webhook {
	return webhook{raw, &raw, []json.RawMessage{raw, raw}, map[string]json.RawMessage{"a": raw}, column(raw), passing{raw}, "<" + rawMark}
}

func TestARawMessageComesBackAsItWas(t *testing.T) {
	piece := rapid.SampledFrom([]string{`{"to": "R&D"}`, `null`, `[1,` + "\n" + `2]`, `"<\u2028` + "\u2028\xe9\"", " ", "\r", "\n", "\t", rawMark, "!", `"`})
	rapid.Check(t, func(rt *rapid.T) {
		raw := json.RawMessage(strings.Join(rapid.SliceOfN(piece, 0, 3).Draw(rt, "pieces"), ""))
		if len(raw) == 0 && rapid.Bool().Draw(rt, "nil") {
			raw = nil
		}
		hook := newWebhook(bytes.Clone(raw))
		back, encoded, err := roundTrip(t, hook)
		if want := newWebhook(raw); err != nil || !reflect.DeepEqual(back, want) || !reflect.DeepEqual(hook, want) {
			rt.Fatalf("%q came back as %+v, and the original is %+v: %v", raw, back, hook, err)
		}
		if alone, _, err := roundTrip(t, raw); err != nil || !reflect.DeepEqual(alone, raw) {
			rt.Fatalf("%q alone came back as %q: %v", raw, alone, err)
		}

		// Any other reader of JSON finds what encoding/json would have written, or else nothing.
		var got, want any
		gotErr := json.Unmarshal([]byte(encoded), &got)
		plain, wantErr := json.Marshal(hook)
		if wantErr != nil || bytes.Contains(raw, []byte(rawMark)) {
			if gotErr == nil {
				rt.Fatalf("%q passes for JSON", encoded)
			}
		} else if _ = json.Unmarshal(plain, &want); gotErr != nil || !reflect.DeepEqual(got, want) {
			rt.Fatalf("%q reads as %v, not %v: %v", encoded, got, want, gotErr)
		}
	})
}

func TestAnEmptyRawMessageIsStillLeftOut(t *testing.T) {
	type row struct {
		A json.RawMessage `json:",omitempty"`
		B json.RawMessage `json:",omitzero"`
	}
	if _, encoded, err := roundTrip(t, row{A: json.RawMessage{}}); err != nil || encoded != "{}" {
		t.Errorf("got %q, %v", encoded, err)
	}
}

// reading has marshalers that need the real bytes.
type reading struct{ Raw json.RawMessage }

func (r reading) MarshalJSON() ([]byte, error) { return json.Marshal([]byte(r.Raw)) }
func (r *reading) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*[]byte)(&r.Raw))
}

func TestAMarshalerThatReadsARawMessageGetsTheRealOne(t *testing.T) {
	type row struct {
		Own reading
		Raw json.RawMessage
	}
	want := row{reading{json.RawMessage(`[ 1]`)}, json.RawMessage(` [ 2]`)}
	if back, _, err := roundTrip(t, want); err != nil || !reflect.DeepEqual(back, want) {
		t.Errorf("got %s, %v", back, err)
	}
}

func TestRawMessagesReadIntoAChangedType(t *testing.T) {
	type before struct{ Kept, Gone, Typed json.RawMessage }
	type after struct {
		Kept  json.RawMessage
		Typed any
	}
	_, encoded, _ := roundTrip(t, before{Typed: json.RawMessage("7\n")})
	if got, err := kitFor[after](t).Decode(encoded); err != nil || !reflect.DeepEqual(got, after{nil, 7.0}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// What the decoder accepts, it must have put in place, and can store again.
func FuzzRawMessages(f *testing.F) {
	for _, raw := range []json.RawMessage{nil, {}, []byte(" 1"), []byte("{"), []byte("null")} {
		data, _ := JSON{}.Marshal(newWebhook(raw))
		f.Add(string(data))
	}
	f.Fuzz(func(t *testing.T, text string) {
		hook, err := kitFor[webhook](t).Decode(text)
		if err != nil {
			return
		}
		if _, encoded, err := roundTrip(t, hook); err != nil || strings.Contains(encoded, standIn[1:]) {
			t.Errorf("%q was stored again as %q: %v", text, encoded, err)
		}
	})
}
