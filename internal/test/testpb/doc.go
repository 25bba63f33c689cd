// Package testpb has a message in protobuf's opaque API for tests, since protobuf itself exports none.
package testpb

//go:generate protoc --go_out=. --go_opt=paths=source_relative,default_api_level=API_OPAQUE opaque.proto
