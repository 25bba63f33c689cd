package advice

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/bench/internal/trace"
)

const (
	// mostReads bounds the work for one setting. Instances see like traffic, so a few of them stand for all.
	mostReads     = 2_000_000
	mostInstances = 8
	// longestSpan is within what the sketch's clock can count.
	longestSpan = 365 * 24 * time.Hour
	// jitter is the default of CacheOptions.Jitter.
	jitter = 0.1
)

// traffic is the reads that some of the instances get, in virtual time, and what Redis holds for each. No setting changes
// that: a copy never outlives Redis's value, so the first read after a value has ended is a miss on any instance.
type traffic struct {
	keys      []string
	instances [][]read
	values    []fill

	span         time.Duration
	reads, loads int64 // on all instances
	cut          bool  // by a limit
}

type read struct {
	at         time.Duration
	key, value uint32 // indexes
}

// fill is one load's result.
type fill struct{ loaded, ends time.Duration }

// record is what Redis holds for a key.
type record struct {
	fill
	place uint32 // in traffic.values, from one; zero until a read refers to it
}

// clock returns when each request is made: evenly at rate, or at the log's own times if rate is zero.
func clock(log *trace.Log, rate float64) func(request int64) (seconds float64) {
	if rate > 0 {
		return func(request int64) float64 { return float64(request) / rate }
	}
	n := int64(len(log.Lines))
	lap := float64(n) / log.Rate()
	return func(request int64) float64 { return float64(request/n)*lap + log.Times[request%n].Seconds() }
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// deal hands each request to any instance, as the replay does.
func deal(ctx context.Context, log *trace.Log, cfg load.Config, when func(int64) float64) (*traffic, error) {
	lines := int64(len(log.Lines))
	followed := max(min(cfg.Instances, mostInstances, int(int64(cfg.Instances)*mostReads/cfg.Requests)), 1)
	t := &traffic{keys: log.Keys, instances: make([][]read, followed)}
	random, records := rand.New(rand.NewPCG(cfg.Seed, 0)), make([]record, len(log.Keys))
	writeRates := make([]float64, len(log.Keys)) // -write-rate draws its keys from the log
	for _, key := range log.Lines {
		writeRates[key] += cfg.WriteRate / float64(lines)
	}
	write := func(key uint32) {
		r := &records[key]
		if r.ends = min(r.ends, t.span); r.place > 0 {
			t.values[r.place-1] = r.fill
		}
	}
	var writes []trace.Write
	for request := range cfg.Requests {
		if request%(1<<16) == 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		at := when(request)
		if cfg.Duration > 0 && at > cfg.Duration.Seconds() {
			break
		}
		if t.cut = at > longestSpan.Seconds() || request == trace.MaxLines || len(t.instances[0]) == mostReads; t.cut {
			break
		}
		t.span = seconds(at)
		line := request % lines
		if line == 0 {
			writes = log.Writes
		}
		if random.Float64() < cfg.WriteShare {
			write(log.Lines[random.Int64N(lines)])
			continue
		}
		for ; len(writes) > 0 && int64(writes[0].Before) <= line; writes = writes[1:] {
			write(writes[0].Key)
		}
		key := log.Lines[line]
		r := &records[key]
		if t.reads++; r.ends <= t.span {
			life := min(cfg.TTL.Seconds()*(1+jitter*(2*random.Float64()-1)), random.ExpFloat64()/writeRates[key])
			loaded := t.span + cfg.OriginLatency
			*r = record{fill: fill{loaded, loaded + seconds(life)}}
			t.loads++
		}
		if i := random.IntN(cfg.Instances); i < followed {
			if r.place == 0 {
				t.values = append(t.values, r.fill)
				r.place = uint32(len(t.values))
			}
			t.instances[i] = append(t.instances[i], read{t.span, key, r.place - 1})
		}
	}
	return t, nil
}
