// Package lua names the scripts that the library runs in Redis. The first line of each is "-- nearcache:NAME", by which
// tests know it. A script is sent by its hash, and in full if the server lacks it: the least ACL has no SCRIPT LOAD.
package lua

import "github.com/redis/go-redis/v9"

// Script is what EVAL and EVALSHA take.
type Script struct{ Source, SHA string }

// New gives source its first line.
func New(name, source string) Script {
	source = "-- nearcache:" + name + "\n" + source
	return Script{source, redis.NewScript(source).Hash()}
}

// Missing reports whether err says that the server lacks a script, which therefore has not run.
func Missing(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }
