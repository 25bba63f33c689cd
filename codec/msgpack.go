package codec

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/nearcache/nearcache/tiered"
)

// MessagePack encodes with github.com/vmihailenco/msgpack/v5 and its defaults. It reads `msgpack` struct tags and not
// `json` ones, and a time.Time comes back in the local zone. Values may nest 10,000 deep.
func MessagePack() tiered.Codec { return messagePack{} }

type messagePack struct{}

const maxDepth = 10_000

func (messagePack) Marshal(v any) ([]byte, error) { return msgpack.Marshal(addressOf(v)) }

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
	if err := skip(d, maxDepth); err != nil {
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
