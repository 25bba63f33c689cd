package value

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Fingerprint is ten decimal digits that change with any of its parts. It must not change from one build of a program,
// or of this library, to the next: that would cost a fleet every value that it has loaded.
func Fingerprint(parts ...string) string {
	const least = 1e9
	return strconv.FormatUint(least+xxhash.Sum64String(strings.Join(parts, "\x00"))%(9*least), 10)
}

// Outline spells a type's fields, at any depth, without the names of types or packages.
func (p *Plan) Outline() string { return p.outline(nil) }

func (p *Plan) outline(omit omitted) string {
	o := outliner{omit: omit, met: map[reflect.Type]int{}}
	o.write(p)
	return o.String()
}

type outliner struct {
	strings.Builder
	omit omitted
	met  map[reflect.Type]int // where each struct was spelled, and each type that is being spelled
}

func (o *outliner) write(p *Plan) {
	if at, met := o.met[p.Type]; met {
		fmt.Fprintf(o, "@%d", at)
		return
	}
	if p.frozen || p.sync { // their fields change with Go's releases
		name, _, _ := strings.Cut(p.Type.Name(), "[")
		o.WriteString(name)
		return
	}
	o.met[p.Type] = len(o.met)
	if p.Kind != reflect.Struct {
		defer delete(o.met, p.Type)
	}
	o.WriteString(p.Kind.String())
	if p.Kind == reflect.Array {
		fmt.Fprint(o, p.Type.Len())
	}
	if p.encodes {
		o.WriteByte('!')
	}
	o.WriteByte('(')
	for f, inner := range p.parts {
		switch {
		case f == nil:
		case o.omit.has(f), f.holdsNothing(), p.Message && !isDeclared(f.StructField):
			continue
		case f.Anonymous && pointee(f.Type).Kind() == reflect.Struct: // its name is a type's
			fmt.Fprintf(o, "%q", f.Tag)
		default:
			fmt.Fprintf(o, "%s%q", f.Name, f.Tag)
		}
		o.write(inner)
		o.WriteByte(';')
	}
	o.WriteByte(')')
}
