// Package frameworks holds the examples of docs/guides that need a framework or a whole program, and tests
// nearcache under gin, fiber and gRPC. It is a module of its own, so that the library depends on none of them.
//
//	go test -race ./...
package frameworks
