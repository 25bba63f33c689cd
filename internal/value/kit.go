package value

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/nearcache/nearcache/internal/run/guard"
)

// Codec is tiered.Codec.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// IsPlain reports whether a codec vouches that all it puts in a value is new, but for what the value's own methods do.
func IsPlain(c Codec) bool {
	plain, ok := c.(interface{ DecodesPlainly() bool })
	return ok && plain.DecodesPlainly()
}

// FormatOf names a codec's bytes. Codecs that read each other's have one name, and a user's own has none. A codec that
// wraps another puts its name before the inner one's.
func FormatOf(c Codec) string {
	if named, ok := c.(interface{ Format() string }); ok {
		return named.Format()
	}
	return ""
}

// Kit is what one cache does with its values. It is safe for concurrent use.
type Kit[V any] struct {
	plan  *Plan
	codec Codec // nil for the default
	omit  omitted
	// toOmitted is the plans that lead to an omitted field. It is empty if the codec never sees such a field anyway.
	toOmitted   map[*Plan]bool
	plain       bool
	sparesInput bool // decoding neither changes nor keeps the bytes
}

// NewKit takes a nil codec for [JSON]. It fails if JSON would lose a field that omit does not name.
func NewKit[V any](codec Codec, omit []string) (*Kit[V], error) {
	k := &Kit[V]{plan: planFor[V](), codec: codec}
	k.plain = IsPlain(k.someCodec())
	copier, ok := k.someCodec().(interface{ CopiesInput() bool })
	k.sparesInput = ok && copier.CopiesInput()
	var err error
	k.omit, err = findOmitted(k.plan, omit)
	isJSON := strings.HasSuffix(FormatOf(k.someCodec()), JSON{}.Format())
	if isJSON {
		err = errors.Join(err, checkJSON(k.plan, omit, k.omit))
	}
	if len(k.omit) > 0 {
		k.toOmitted = k.plan.waysTo(func(p *Plan) bool { return slices.ContainsFunc(p.Fields, k.omit.has) }, k.omit.around)
	}
	if isJSON && !k.mayShowOmitted() {
		k.toOmitted = nil
	}
	return k, err
}

func (k *Kit[V]) someCodec() Codec {
	if k.codec == nil {
		return JSON{}
	}
	return k.codec
}

// mayShowOmitted reports whether JSON, or a method that it or a comparison calls, can come to an omitted field.
func (k *Kit[V]) mayShowOmitted() bool {
	for p := range k.toOmitted {
		shown := slices.ContainsFunc(p.Fields, func(f *Field) bool { return k.omit.has(f) && f.Visible("json") })
		if shown || p.encodes || p.decodes || p.equality.Func.IsValid() {
			return true
		}
	}
	return false
}

// Mutable reports whether one caller could change a value for another.
func (k *Kit[V]) Mutable() bool { return k.plan.Mutable() }

// Outline spells what decides whether stored bytes suit this cache: the format, and the fields that it keeps.
func (k *Kit[V]) Outline() string { return FormatOf(k.someCodec()) + " " + k.plan.outline(k.omit) }

func (k *Kit[V]) withoutOmitted(v V) V {
	if len(k.toOmitted) == 0 {
		return v
	}
	return rewrite(v, func(s place) bool { return k.omit.clear(s) && k.toOmitted[s.plan] })
}

// Encode leaves v as it is.
func (k *Kit[V]) Encode(v V) (_ []byte, err error) {
	defer guard.Recover("encoding", &err)
	v = k.withoutOmitted(v)
	if k.codec == nil {
		return JSON{}.Marshal(&v) // by address, to find a MarshalJSON with a pointer receiver
	}
	return k.codec.Marshal(v)
}

// Decode gives users' code its own copy of encoded, to change or keep.
func (k *Kit[V]) Decode(encoded string) (_ V, err error) {
	defer guard.Recover("decoding", &err)
	data := unsafe.Slice(unsafe.StringData(encoded), len(encoded))
	if !k.sparesInput {
		data = []byte(encoded)
	}
	var v V // a result on the heap would make the defer a slow one
	err = k.someCodec().Unmarshal(data, &v)
	return k.withoutOmitted(v), err
}

// Loss is the error for a value that its codec does not bring back whole.
type Loss struct{ where string }

func (l *Loss) Error() string {
	return fmt.Sprintf("the codec does not bring back value%s as it was: change its type or the Codec, or name the field in Omit", l.where)
}

// Compare returns a [*Loss] if decoded does not mean what original does.
func (k *Kit[V]) Compare(original, decoded V) (err error) {
	defer guard.Recover("comparing", &err)
	original = k.withoutOmitted(original)
	c := comparer{meaning: true, omit: k.omit}
	if !c.all(sideOf(&original), sideOf(&decoded)) {
		return &Loss{c.where}
	}
	return nil
}

// Held is a value that callers get copies of. Nobody may change it.
type Held[V any] struct {
	notes *notes // nil for a tree that is all its own, as most values are
	Value V
}

// notes is what a copy must know of one value.
type notes struct {
	shared   shares
	anyShape bool   // it may be no tree
	encoded  string // set if only decoding it again makes a true copy
}

// Hold takes a value that was just decoded, and that nobody else has yet. It also returns the heap that the value owns.
// If copied is false, the result must not be given to Copy.
func (k *Kit[V]) Hold(v V, encoded string, copied bool) (_ Held[V], bytes int64) {
	m, size := k.measure(&v, encoded), int64(len(encoded))
	switch {
	case m.blind || m.sealed:
		m.bytes = max(m.bytes, 2*size) // a guess at what could not be seen
	case !k.plain || k.codec != nil && m.doubtfulText > 0:
		m.bytes = max(m.bytes, size) // the value may point into its encoding
	}
	switch {
	case copied && (m.blind || m.tangled):
		return Held[V]{&notes{m.shared, true, strings.Clone(encoded)}, v}, m.bytes + Allocation(size)
	case copied && m.shared != nil:
		return Held[V]{&notes{shared: m.shared}, v}, m.bytes
	}
	return Held[V]{Value: v}, m.bytes
}

func (k *Kit[V]) measure(v *V, encoded string) meter {
	m := measure(k.plan, unsafe.Pointer(v), nil, !k.plain)
	// Text in doubt that the encoding could have held is not worth a twin.
	if m.blind || m.doubtfulText > int64(len(encoded)) {
		if twin, err := k.Decode(encoded); err == nil {
			return measure(k.plan, unsafe.Pointer(v), unsafe.Pointer(&twin), !k.plain)
		}
	}
	return m
}

// HoldLoaded is Hold for a value that did not survive its codec. The result shares nothing with the loader that it need
// not, not even text, which a closure may have cut from its request's buffer. encoded is empty if there was no encoding.
func (k *Kit[V]) HoldLoaded(v V, encoded string) (_ Held[V], bytes int64) {
	n := &notes{anyShape: true}
	if encoded != "" {
		// What its decoder takes from the process, the loader has taken from there too.
		decoded, _ := k.Decode(encoded)
		n.shared = k.measure(&decoded, encoded).shared
	}
	// A second copy serves as the twin, since the two have in common only what is never copied.
	held, twin := Held[V]{n, k.copyAnyShape(v, n.shared, true)}, k.copyAnyShape(v, n.shared, false)
	m := measure(k.plan, unsafe.Pointer(&held.Value), unsafe.Pointer(&twin), false)
	return held, max(m.bytes, 2*int64(len(encoded)))
}

// Copy returns a value that its caller may change. Strings, times and what the process shares are not copied.
func (k *Kit[V]) Copy(h *Held[V]) V {
	n := h.notes
	switch {
	case n == nil:
		return copyTree(k.plan, h.Value, nil)
	case !n.anyShape:
		return copyTree(k.plan, h.Value, n.shared)
	case n.encoded != "":
		if v, err := k.Decode(n.encoded); err == nil {
			return v
		}
	}
	return k.copyAnyShape(h.Value, n.shared, false)
}

// copyAnyShape has no twin to ask. It takes for the process's whatever has a lock or a channel, unless a decoder would
// have made that by reflection, and whatever a lock guards. It copies strings too if text is true.
func (k *Kit[V]) copyAnyShape(v V, shared shares, text bool) V {
	return rewrite(v, func(s place) bool {
		switch p := s.plan; {
		case !k.omit.clear(s), !p.Mutable() && k.omit == nil && !text, p.Type == errorType:
			return false
		case s.field != nil && s.owner.guarded && s.owner.hides(s.field):
			return false
		case text && p.Kind == reflect.String:
			*(*string)(s.at) = strings.Clone(*(*string)(s.at))
			return false
		case p.Elem == nil, p.Kind == reflect.Array:
			return true
		default:
			live := p.Elem.live && !p.Elem.Message
			return !shared[target(s.at)] && (!live || !s.doubt && !p.Elem.decodes)
		}
	})
}
