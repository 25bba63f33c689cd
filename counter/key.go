package counter

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/nearcache/nearcache/internal/keys"
)

const maxKeyBytes = 8 << 10

// weight is what a key counts for in a bound, as in prelude.lua.
func weight(spelled string) int { return 1 + len(spelled)/256 }

// spelling turns a key into text and back, since the instance that saves a key may never have seen it.
type spelling[K comparable] struct {
	spell keys.Speller[K]
	parse func(spelled string) (K, error)
}

func newSpelling[K comparable]() (spelling[K], error) {
	parse, err := keys.NewParser[K]()
	if err != nil {
		return spelling[K]{}, fmt.Errorf("key type %v: %w", reflect.TypeFor[K](), err)
	}
	spell, err := keys.NewSpeller[K](nil)
	return spelling[K]{spell, parse}, err
}

// own returns a key's spelling, and an equal key that shares no memory with it.
func (s spelling[K]) own(lent K) (key K, spelled string, err error) {
	if spelled, err = s.spell(lent); err != nil {
		return key, "", fmt.Errorf("cannot spell a key: %w", err)
	}
	if len(spelled) > maxKeyBytes {
		return key, "", fmt.Errorf("a key takes %d bytes, and the most is %d", len(spelled), maxKeyBytes)
	}
	spelled = strings.Clone(spelled)
	if key, err = s.parse(spelled); err == nil && key != lent {
		err = errors.New("it comes back as another; a time, for one, must be in UTC")
	}
	if err != nil {
		return key, "", fmt.Errorf("cannot read back the key %q: %w", spelled, err)
	}
	return key, spelled, nil
}

// read takes only a key's own spelling, so that two of a batch's keys are never read as one.
func (s spelling[K]) read(spelled string) (K, error) {
	key, err := s.parse(spelled)
	if err != nil {
		return key, err
	}
	again, err := s.spell(key)
	if err == nil && again != spelled {
		err = fmt.Errorf("it reads as %q", again)
	}
	return key, err
}
