package repair

import (
	"maps"
	"time"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

// survey sees that each shard has a witness, unless that was done less than rest ago.
func (w *Watch) survey(rest time.Duration) {
	w.surveying.Lock()
	defer w.surveying.Unlock()
	if w.surveyedAt.Within(rest, mono.Now()) {
		return
	}
	was, is := w.current(), map[link.ShardID]*shard{}
	routes, pulseKeys := w.routes(was), w.pulseKeys()
	if len(pulseKeys) == 0 || !maps.Equal(routes, w.routes(was)) {
		return // there is no slot map, or these came from two
	}
	unused := map[string]*shard{}
	for id, s := range was {
		if routes[id] == 0 && pulseKeys[id] == "" {
			is[id] = s // its primary has failed, and only this witness can tell what the next one lacks
		} else {
			unused[s.pulseKey] = s
		}
	}
	for id, key := range pulseKeys {
		if is[id] = unused[key]; is[id] == nil {
			is[id] = w.newShard(key)
		}
		delete(unused, key)
	}
	w.surveyedAt = mono.Now()
	w.shards.Store(&is)
	for id, s := range was {
		switch {
		case unused[s.pulseKey] != nil: // its slot has moved, or an earlier tag has come
			s.retire()
			w.doubt(s.handOver())
		case is[id] == s:
		case is[id] != nil || was[routes[id]] != nil: // its slot has moved, and the records are where they were
			w.doubt(s.handOver())
		default: // a replica has taken over
			s.beatNow()
		}
	}
}

// routes says where each shard's pulse is now, or has zero.
func (w *Watch) routes(shards map[link.ShardID]*shard) map[link.ShardID]link.ShardID {
	routes := make(map[link.ShardID]link.ShardID, len(shards))
	for id, s := range shards {
		routes[id] = w.opts.Link.ShardOf(s.pulseKey)
	}
	return routes
}

// pulseKeys has one for each primary. Every sender takes a shard's first tag, so all share its pulse.
func (w *Watch) pulseKeys() map[link.ShardID]string {
	keys := w.opts.Link.Shards()
	for id, ending := range keys {
		keys[id] = w.opts.Keys.Own("pulse") + ending
	}
	return keys
}
