package keys

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/nearcache/nearcache/internal/value"
)

// layout is the words of a key type, in the order of its spelling. Every value of a type has the same number, so
// distinct values are spelled differently.
type layout []word

// word is a piece of a key that is spelled without a colon. Its Kind is empty if it has no spelling.
type word struct {
	Part
	plan   *value.Plan
	offset uintptr // it is reached by address, because reflection can neither set an unexported field nor call its methods
}

var textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()

func layoutOf(t reflect.Type) layout { return wordsOf(value.PlanOf(t), "", 0) }

func wordsOf(p *value.Plan, name string, offset uintptr) (l layout) {
	one := func(kind Kind) layout { return layout{{Part{name, kind}, p, offset}} }
	switch {
	case p.Type == reflect.TypeFor[Spelled]():
		return layout{{Part{Kind: KindAny}, p, offset}}
	case p.Kind == reflect.String:
		return one(KindString)
	case p.Kind == reflect.Bool:
		return one(KindBool)
	case p.Kind >= reflect.Int && p.Kind <= reflect.Uintptr:
		return one(KindInt) // even an enum with a text, which is often the same for all unknown values
	case hasText(p):
		return one(KindText)
	case p.Kind == reflect.Array && p.Elem.Kind == reflect.Uint8:
		return one(KindHex)
	case p.Kind == reflect.Array:
		for i := range p.Type.Len() {
			l = append(l, wordsOf(p.Elem, name+"["+strconv.Itoa(i)+"]", offset+uintptr(i)*p.Elem.Type.Size())...)
		}
	case p.Kind == reflect.Struct && !p.Message:
		for _, f := range p.Fields {
			if f.Name != "_" && f.Type.Size() > 0 { // as == has it
				l = append(l, wordsOf(f.Plan, strings.TrimPrefix(name+"."+f.Name, "."), offset+f.Offset)...)
			}
		}
	default:
		return one("")
	}
	if l == nil {
		return one(KindString) // spelled as the empty string
	}
	return l
}

// hasText is false for a struct that inherits its text and has other fields, which that text would leave out.
func hasText(p *value.Plan) bool {
	marshals := func(t reflect.Type) bool {
		return t.Implements(textMarshaler) || reflect.PointerTo(t).Implements(textMarshaler)
	}
	inherits := slices.ContainsFunc(p.Fields, func(f *value.Field) bool { return f.Anonymous && marshals(f.Type) })
	return p.Kind != reflect.Interface && marshals(p.Type) && (!inherits || len(p.Fields) == 1)
}

func (w word) in(key unsafe.Pointer) reflect.Value { return w.plan.At(unsafe.Add(key, w.offset)) }

func (l layout) spell(key unsafe.Pointer) (_ string, err error) {
	words := make([]string, len(l))
	for i, w := range l {
		if words[i], err = w.spell(w.in(key)); err != nil {
			return "", err
		}
	}
	return strings.Join(words, ":"), nil
}

func (w word) spell(v reflect.Value) (string, error) {
	switch {
	case w.Kind == KindAny:
		return v.String(), nil
	case w.Kind == KindText:
		return spellText(v)
	case w.Kind == KindHex:
		return hex.EncodeToString(v.Bytes()), nil
	case w.Kind == KindBool:
		return strconv.FormatBool(v.Bool()), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.Kind() == reflect.String:
		return Escape(v.String()), nil
	}
	return "", nil
}

func spellText(v reflect.Value) (string, error) {
	if v.Kind() != reflect.Pointer {
		v = v.Addr()
	}
	if v.IsNil() {
		return "", errors.New("it is a nil pointer")
	}
	marshaler, _ := reflect.TypeAssert[encoding.TextMarshaler](v)
	text, err := marshaler.MarshalText()
	return Escape(string(text)), err
}

func (w word) readable() error {
	switch t := w.plan.Type; {
	case w.Kind == "" || t.Kind() == reflect.Pointer:
		return fmt.Errorf("a %v cannot be read back from Redis: use strings, integers, bools, "+
			"types with MarshalText and UnmarshalText, and arrays and structs of those", t)
	case w.Kind == KindText && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return fmt.Errorf("a %v cannot be read back from Redis: it has MarshalText, and needs UnmarshalText", t)
	}
	return nil
}

func (l layout) parse(spelled string, key unsafe.Pointer) error {
	words := strings.Split(spelled, ":")
	if len(words) != len(l) {
		return fmt.Errorf("it has %d parts, want %d", len(words), len(l))
	}
	for i, w := range l {
		text, err := url.PathUnescape(words[i])
		if err == nil {
			err = w.parse(text, w.in(key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w word) parse(text string, v reflect.Value) error {
	switch {
	case w.Kind == KindText:
		unmarshaler, _ := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
		return unmarshaler.UnmarshalText([]byte(text))
	case w.Kind == KindHex:
		bytes, err := hex.DecodeString(text)
		copy(v.Bytes(), bytes)
		return err
	case w.Kind == KindBool:
		v.SetBool(text == "true")
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case v.CanUint():
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	case v.Kind() == reflect.String:
		v.SetString(text)
	}
	return nil
}

// isTime is true of a time, and of a struct that embeds one and has no text but that time's.
func (w word) isTime() bool {
	p := w.plan
	for len(p.Fields) == 1 && p.Fields[0].Anonymous {
		p = p.Fields[0].Plan
	}
	if w.Kind != KindText || p.Type != reflect.TypeFor[time.Time]() {
		return p.Type == reflect.TypeFor[*time.Time]()
	}
	// Reflection cannot tell an inherited method from a type's own, but their texts can.
	zoned := time.Unix(1, 0).In(time.FixedZone("", 3600))
	text, _ := spellText(w.plan.At(unsafe.Pointer(&zoned)))
	return text == Escape(zoned.Format(time.RFC3339))
}
