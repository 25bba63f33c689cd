// Package codec holds alternatives to a cache's default of JSON, for CacheOptions.Codec: raw bytes, MessagePack,
// and zstd compression around any codec. All are safe for concurrent use. Packages fastjson and protobuf, below it,
// have two more.
//
// A cache with a loader can change among these codecs in a deploy: each side misses the other's values. One without a
// loader must raise CacheOptions.Schema, so that neither side decodes the other's bytes.
package codec
