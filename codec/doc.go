// Package codec holds alternatives to a cache's default of JSON, for CacheOptions.Codec: raw bytes, MessagePack,
// and zstd compression around any codec. All are safe for concurrent use. Packages fastjson and protobuf, below it,
// have two more.
//
// Raise CacheOptions.Schema when a cache changes its codec, so that neither side of a deploy decodes the other's bytes.
package codec
