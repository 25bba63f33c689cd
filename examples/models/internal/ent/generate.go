//go:build ignore

// This program generates package ent. Run "go run -mod=mod generate.go" here, and then remove the
// folders enttest, hook and runtime, which nothing uses, and run "go mod tidy".
package main

import (
	"log"

	"entgo.io/ent/entc"
	"entgo.io/ent/entc/gen"
)

func main() {
	storage, err := gen.NewStorage("sql")
	if err != nil {
		log.Fatal(err)
	}
	storage.SchemaMode &^= gen.Migrate // migrations would bring Atlas into the build
	if err := entc.Generate("./schema", &gen.Config{Storage: storage}); err != nil {
		log.Fatal(err)
	}
}
