package metrics

import "github.com/nearcache/nearcache/counter"

// CounterLabel is the label that names a write-behind counter.
const CounterLabel = "counter"

// OfCounter is a metric of a write-behind counter, which has one series.
type OfCounter struct {
	Metric
	Value func(counter.Stats) uint64
}

// Counters lists them all.
var Counters = []OfCounter{
	{
		Metric{Name: "writebehind_unsent_keys", Help: "Keys with adds that Redis has not confirmed.", Gauge: true},
		func(s counter.Stats) uint64 { return uint64(s.UnsentKeys) },
	},
	{
		Metric{Name: "writebehind_unsaved_keys", Help: "Keys that wait in Redis, for the whole fleet.", Gauge: true},
		func(s counter.Stats) uint64 { return uint64(s.UnsavedKeys) },
	},
	{
		Metric{Name: "writebehind_aside_keys", Help: "Keys in batches that kept failing, and were set aside, for the whole fleet.", Gauge: true},
		func(s counter.Stats) uint64 { return uint64(s.AsideKeys) },
	},
	ofCounter("refused_adds", "Calls of Add that failed.", func(s counter.Stats) uint64 { return s.RefusedAdds }),
	ofCounter("sends", "Commands with sums that Redis confirmed.", func(s counter.Stats) uint64 { return s.Sends }),
	ofCounter("redis_errors", "Commands that failed.", func(s counter.Stats) uint64 { return s.RedisErrors }),
	ofCounter("saves", "Calls of Save that returned nil.", func(s counter.Stats) uint64 { return s.Saves }),
	ofCounter("save_errors", "Batches that could not be saved.", func(s counter.Stats) uint64 { return s.SaveErrors }),
	ofCounter("losses", "Times that Redis was found to have lost a counter's data.", func(s counter.Stats) uint64 { return s.Losses }),
	ofCounter("repeats", "Times that Redis was found to have unsealed a batch.", func(s counter.Stats) uint64 { return s.Repeats }),
}

func ofCounter(name, help string, value func(counter.Stats) uint64) OfCounter {
	return OfCounter{Metric{Name: "writebehind_" + name, Help: help}, value}
}
