package codec

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

// MessagePack encodes with github.com/vmihailenco/msgpack/v5 and its defaults. It reads `msgpack` struct tags and not
// `json` ones, and a time.Time comes back in the local zone. A value that nests more than 10,000 deep, or
// has a cycle, is an error.
func MessagePack() tiered.Codec { return messagePack{} }

type messagePack struct{}

func (messagePack) DecodesPlainly() bool { return true }

func (messagePack) Format() string { return "msgpack" }

func (messagePack) Marshal(v any) ([]byte, error) {
	v = value.AddressOf(v)
	if err := packer.Check(reflect.ValueOf(v)); err != nil {
		return nil, fmt.Errorf("codec: MessagePack: %w", err)
	}
	var out shallowWriter
	e := msgpack.GetEncoder()
	defer msgpack.PutEncoder(e)
	e.Reset(&out)
	if err := e.Encode(v); err != nil {
		return nil, err
	}
	return out.data, nil
}

var packer = value.Encoder{
	Tag: "msgpack",
	Delegates: func(t reflect.Type) bool {
		return t == reflect.TypeFor[error]() || slices.ContainsFunc([]reflect.Type{
			reflect.TypeFor[msgpack.CustomEncoder](), reflect.TypeFor[msgpack.Marshaler](),
			reflect.TypeFor[encoding.BinaryMarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
		}, t.Implements)
	},
	Refuses: func(p *value.Plan) error {
		if p.Kind == reflect.Struct && embedsItself(p, nil) {
			return fmt.Errorf("%v embeds a type that embeds itself: tag that field `msgpack:\",noinline\"`", p.Type)
		}
		return nil
	},
}

// embedsItself finds the structs whose fields msgpack would list without end.
func embedsItself(p *value.Plan, outer []reflect.Type) bool {
	if p.Kind == reflect.Pointer {
		p = p.Elem
	}
	return slices.Contains(outer, p.Type) || slices.ContainsFunc(p.Fields, func(f *value.Field) bool {
		inlined := f.Anonymous && f.Visible("msgpack") && !strings.Contains(f.Tag.Get("msgpack"), ",noinline")
		return inlined && embedsItself(f.Plan, append(outer, p.Type))
	})
}

// shallowWriter stops a recursion that runs through EncodeMsgpack methods, which no check beforehand can follow. Each
// level writes something, so it looks at the stack now and then.
type shallowWriter struct {
	data   []byte
	writes int
}

func (w *shallowWriter) Write(p []byte) (int, error) {
	const every, maxFrames = 4096, 20 * value.MaxDepth
	if w.writes++; w.writes%every == 0 && runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		return 0, fmt.Errorf("codec: MessagePack: %w", value.ErrTooDeep)
	}
	w.data = append(w.data, p...)
	return len(p), nil
}

func (w *shallowWriter) WriteByte(b byte) error {
	_, err := w.Write([]byte{b})
	return err
}

func (messagePack) Unmarshal(data []byte, v any) (err error) {
	if err := wellFormed(data); err != nil {
		return fmt.Errorf("codec: not MessagePack: %w", err)
	}
	// msgpack panics on some values of another shape, such as nil for a time.Time or an array for a map's key.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("codec: MessagePack does not fit a %T: %v", v, cause)
		}
	}()
	return msgpack.Unmarshal(data, v)
}

// wellFormed checks that data is exactly one value. msgpack itself allocates whatever length a header claims, and
// ignores what follows a value, so it would read any JSON object as the number 123.
func wellFormed(data []byte) error {
	rest, d := bytes.NewReader(data), msgpack.GetDecoder()
	defer msgpack.PutDecoder(d)
	d.Reset(rest)
	if err := skip(d, value.MaxDepth); err != nil {
		return err
	}
	if rest.Len() > 0 {
		return fmt.Errorf("%d bytes follow the value", rest.Len())
	}
	return nil
}

// skip is Decoder.Skip with a bound on its recursion.
func skip(d *msgpack.Decoder, depth int) error {
	code, err := d.PeekCode()
	var children int
	switch {
	case err != nil:
		return err
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		children, err = d.DecodeArrayLen()
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		children, err = d.DecodeMapLen()
		children *= 2
	default:
		return d.Skip()
	}
	if depth == 0 {
		return errors.New("it nests too deeply")
	}
	for ; children > 0 && err == nil; children-- {
		err = skip(d, depth-1)
	}
	return err
}
