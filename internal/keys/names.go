// Package keys spells the names that a service has in Redis. docs/reference/formats.md lists them; they are permanent.
//
// Invariants:
//   - Different keys, tenants and namespaces have different names, and no user's text can spell a separator, a hash tag
//     or one of the library's own keys.
//   - Names and marks depend on nothing but what they name, so every instance and every release agrees on them.
package keys

import (
	"fmt"
	"log/slog"
)

// tenantWord begins the keys of every tenant, so no cache may be spelled that way.
const tenantWord = "tenant"

// Service names what the caches of one service share.
type Service struct{ prefix string }

// NewService takes the name as the user gave it.
func NewService(name string) Service { return Service{Escape(name) + ":"} }

// Own is a key of the library's own, such as "bus". No user's text can spell it.
func (s Service) Own(name string) string { return s.prefix + "#" + name }

// tenantPrefix is what all keys of a tenant begin with, or all keys of the service if tenant is empty.
func (s Service) tenantPrefix(tenant string) string {
	if tenant == "" {
		return s.prefix
	}
	return s.prefix + tenantWord + ":" + Shorten(Escape(tenant)) + ":"
}

// TenantToken is the key of a tenant's token.
func (s Service) TenantToken(tenant string) string { return s.tenantPrefix(tenant) + "#all" }

// NamespaceToken is the key of a namespace's token. tenant may be empty.
func (s Service) NamespaceToken(tenant, namespace string) string {
	return s.tenantPrefix(tenant) + "#ns:" + Shorten(Escape(namespace))
}

// Cache names one cache's records.
type Cache struct {
	Service Service
	Name    string // as the user gave it
	Token   string
	Mark    Mark

	infix string
}

// Cache takes the name as the user gave it.
func (s Service) Cache(name string) Cache {
	spelled := Escape(name)
	if spelled == tenantWord {
		spelled = "%74enant"
	}
	token := s.Own("cache:" + spelled)
	return Cache{Service: s, Name: name, Token: token, Mark: CacheMark(token), infix: spelled + ":"}
}

// Record is the Redis key for what a Speller returned. It shares no memory with its arguments.
func (c *Cache) Record(tenant, spelled string) string {
	return c.Service.tenantPrefix(tenant) + c.infix + Shorten(spelled)
}

// RecordMark marks one of the cache's records.
func (c *Cache) RecordMark(record string) Mark { return KeyMark(c.Mark, record) }

// GroupMarks marks a record's tokens, of which the first is the cache's own.
func (c *Cache) GroupMarks(tokens []string) []Mark {
	marks := make([]Mark, len(tokens))
	marks[0] = c.Mark
	for i := 1; i < len(marks); i++ {
		marks[i] = GroupMark(tokens[i])
	}
	return marks
}

// Errorf makes an error that names the cache.
func (c *Cache) Errorf(format string, args ...any) error {
	return fmt.Errorf("tiered: cache %q: %w", c.Name, fmt.Errorf(format, args...))
}

// Subject names the cache in a log line.
func (c *Cache) Subject() slog.Attr { return slog.String("cache", c.Name) }
