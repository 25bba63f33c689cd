package lent

import (
	"context"
	"errors"
	"testing"
	"unsafe"
)

// request is a framework's pooled context.
type request struct {
	context.Context
	values map[string]string
}

type (
	ownKey    struct{}
	tracerKey struct{}
)

func newRequest(shop string) *request {
	return &request{context.Background(), map[string]string{"shop": shop, "database": shop}}
}

func (r *request) Value(key any) any {
	if name, ok := key.(string); ok {
		return r.values[name]
	} else if key == (ownKey{}) {
		return r
	}
	return nil
}

func byValue(ctx context.Context) string     { return ctx.Value("shop").(string) }
func byAssertion(ctx context.Context) string { return ctx.(*request).values["shop"] }
func byOwnKey(ctx context.Context) string    { return ctx.Value(ownKey{}).(*request).values["shop"] }

func copyOf(ctx context.Context) context.Context { return newRequest(byValue(ctx)) }
func wrap(ctx context.Context) context.Context   { return context.WithValue(ctx, tracerKey{}, 1) }

// In each case the call returns, its context serves another shop while the loader makes one lookup, and then the first
// shop again.
func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		opts   Options
		lookup any
		voided bool
	}{
		"what Tenant read":                   {Options{byValue, nil}, "shop", false},
		"a library's key":                    {Options{byValue, nil}, tracerKey{}, false},
		"another value":                      {Options{byValue, nil}, "database", true},
		"another value, copied":              {Options{byValue, copyOf}, "database", false},
		"another value, only wrapped":        {Options{byValue, wrap}, "database", true},
		"the request itself":                 {Options{byValue, nil}, ownKey{}, true},
		"the request itself, only wrapped":   {Options{byValue, wrap}, ownKey{}, true},
		"the request itself, copied":         {Options{byValue, copyOf}, ownKey{}, false},
		"Tenant asserts a type":              {Options{byAssertion, nil}, "shop", true},
		"Tenant reaches the request":         {Options{byOwnKey, nil}, tracerKey{}, true},
		"Tenant reaches a copy":              {Options{byOwnKey, copyOf}, ownKey{}, false},
		"a global cache has no tenant to go": {Options{}, "database", false},
	} {
		for _, nested := range []bool{false, true} {
			r := newRequest("anna")
			outer := New(r, "anna", c.opts)
			loader := outer
			if nested {
				loader = New(outer, "anna", c.opts)
			}
			outer.Return()
			*r = *newRequest("bert")
			loader.Value(c.lookup)
			*r = *newRequest("anna")
			if err := loader.Check(); errors.Is(err, ErrReused) != c.voided {
				t.Errorf("%s (nested: %v): Check returned %v", name, nested, err)
			}
		}
	}
}

func TestValuesOutliveTheirBuffers(t *testing.T) {
	buffer := []byte("anna")
	c := New(newRequest(unsafe.String(&buffer[0], len(buffer))), "anna", Options{Tenant: byValue})
	database := c.Value("database")
	c.Return()
	copy(buffer, "bert")
	if shop := c.Value("shop"); shop != "anna" || database != "anna" {
		t.Errorf("the shop is %v and the database %v", shop, database)
	}
}

func TestPointerThatTenantRead(t *testing.T) {
	type session struct{ shop string }
	s := &session{"anna"}
	c := New(context.WithValue(t.Context(), ownKey{}, s), "anna", Options{Tenant: func(ctx context.Context) string { return ctx.Value(ownKey{}).(*session).shop }})
	if c.Value(ownKey{}) != s {
		t.Error("during the call, the loader got another pointer")
	}
	c.Return()
	s.shop = "bert"
	if got := c.Value(ownKey{}).(*session).shop; got != "anna" {
		t.Errorf("after the call, the shop is %s", got)
	}
	if c.Check() == nil {
		t.Error("the loader may have read the change through the pointer that it had")
	}
}
