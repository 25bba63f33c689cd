package tiered

import "github.com/nearcache/nearcache/internal/keys"

// KeyParts is a key type for a program that learns a key's shape at run time. Make one with [KeyOf].
type KeyParts struct{ spelled keys.Spelled }

// KeyOf spells parts as a struct of as many fields is spelled: KeyOf("7", "eu") names the same record as
// struct{ID int; Region string}{7, "eu"}, and KeyOf("7") the same as 7. Give integers in decimal, bools as true or
// false, byte arrays in lower-case hex, and other TextMarshalers as their text. What CacheOptions.Key returns is one part.
func KeyOf(parts ...string) KeyParts {
	return KeyParts{keys.Join(parts...)}
}
