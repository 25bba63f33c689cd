package codec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/tiered"
)

const (
	defaultMaxBytes = 64 << 20
	// A stored value is a zstd frame, or plainMagic and the inner codec's bytes.
	frameMagic = "\x28\xb5\x2f\xfd"
	plainMagic = "\xffnz0"
)

// Zstd compresses what inner encodes; a nil inner means JSON. Local copies are decoded values, so it saves Redis's
// memory and the network, and costs a local hit nothing.
//
// maxBytes caps what one value may decompress to: at least 1 KiB, or 0 for 64 MiB. A record that would exceed it is a
// decode error, and so a miss. A value that encodes to more than maxBytes, or does not shrink, is stored uncompressed.
// CacheOptions.MaxValueBytes applies to what is stored.
func Zstd(inner tiered.Codec, maxBytes int) (tiered.Codec, error) {
	z := &compressed{inner: inner, maxBytes: cmp.Or(maxBytes, defaultMaxBytes)}
	if z.maxBytes < zstd.MinWindowSize {
		return nil, fmt.Errorf("codec: Zstd: maxBytes is %d: want at least %d, or 0 for the default", maxBytes, zstd.MinWindowSize)
	}
	if inner == nil {
		z.inner = value.JSON{}
	}
	// Neither starts a goroutine for whole buffers, so there is nothing to close. A single segment declares no window,
	// which could be rounded up past the cap.
	var encoderErr, decoderErr error
	z.encoder, encoderErr = zstd.NewWriter(nil, zstd.WithSingleSegment(true), zstd.WithLowerEncoderMem(true))
	z.decoder, decoderErr = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(uint64(z.maxBytes)), zstd.WithDecoderConcurrency(0))
	if err := errors.Join(encoderErr, decoderErr); err != nil {
		return nil, fmt.Errorf("codec: Zstd: %w", err)
	}
	return z, nil
}

type compressed struct {
	inner    tiered.Codec
	maxBytes int
	encoder  *zstd.Encoder
	decoder  *zstd.Decoder
}

func (z *compressed) Marshal(v any) ([]byte, error) {
	plain, err := z.inner.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(plain) <= z.maxBytes {
		if frame := z.encoder.EncodeAll(plain, nil); len(frame) < len(plain) {
			return frame, nil
		}
	}
	return append([]byte(plainMagic), plain...), nil
}

func (z *compressed) DecodesPlainly() bool { return value.IsPlain(z.inner) }

func (z *compressed) Format() string { return "zstd " + value.FormatOf(z.inner) }

func (z *compressed) Unmarshal(data []byte, v any) error {
	if plain, ok := bytes.CutPrefix(data, []byte(plainMagic)); ok {
		return z.inner.Unmarshal(plain, v)
	}
	if !bytes.HasPrefix(data, []byte(frameMagic)) {
		return errors.New("codec: not written by Zstd")
	}
	plain, err := z.decoder.DecodeAll(data, nil)
	if err != nil {
		return fmt.Errorf("codec: cannot decompress within %d bytes: %w", z.maxBytes, err)
	}
	return z.inner.Unmarshal(plain, v)
}
