// Package schema is what package ent is generated from.
package schema

import (
	"time"

	"entgo.io/ent"
	"entgo.io/ent/schema/edge"
	"entgo.io/ent/schema/field"
)

// Category is a node of a tree, so that one entity has edges of both kinds.
type Category struct{ ent.Schema }

// Fields are its columns.
func (Category) Fields() []ent.Field {
	return []ent.Field{
		field.String("name"),
		field.Time("created_at").Default(time.Now),
		field.Strings("tags").Optional(),
	}
}

// Edges lead to its parent and its children.
func (Category) Edges() []ent.Edge {
	return []ent.Edge{edge.To("children", Category.Type).From("parent").Unique()}
}
