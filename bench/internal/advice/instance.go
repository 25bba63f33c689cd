package advice

import (
	"container/heap"
	"context"
	"math"
	"runtime"
	"time"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/hotkey"
	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/reads/admission"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/value"
	"github.com/nearcache/nearcache/local"
	"github.com/nearcache/nearcache/tiered"
)

const forever = mono.Time(math.MaxInt64)

// instance is a real local tier and sketch, in virtual time. The tier reads the real clock, so its copies are given no
// expiry, and are dropped when their virtual time is up.
type instance struct {
	Setting
	rule       admission.Rule
	valueBytes int64

	tier   *local.Tier
	held   local.Cache[string, origin.Value]
	sketch *hotkey.Sketch
	top    *hotkey.Top[uint32]
	hits   uint64

	ends   map[uint32]ends // of each key's last copy
	ending endings
	ended  int // copies that have been dropped since the last sweep
}

// ends is when a copy ends as things stand, and when it will once it has had a hit.
type ends struct{ now, afterHit time.Duration }

// localShare is the part of the reads that a copy answers under s.
func (t *traffic) localShare(ctx context.Context, s Setting, valueSize int) (float64, error) {
	var hits, reads uint64
	for _, its := range t.instances {
		if s.Admit == tiered.AdmitNone {
			break
		}
		in := newInstance(s, valueSize)
		for n, r := range its {
			if n%64 == 0 {
				if ctx.Err() != nil {
					break
				}
				runtime.Gosched() // ristretto counts in the background, and drops the counts that it has no time for
			}
			in.read(r, t.keys[r.key], t.values[r.value])
		}
		in.tier.Close()
		hits, reads = hits+in.hits, reads+uint64(len(its))
	}
	return float64(hits) / float64(max(reads, 1)), ctx.Err()
}

func newInstance(s Setting, valueSize int) *instance {
	sketches, tierBytes := admission.Split(s.LocalBytes)
	in := &instance{
		Setting: s, rule: s.Rule(), valueBytes: value.Allocation(int64(valueSize)),
		tier: local.New(tierBytes, time.Second), sketch: sketches.Deciding, ends: map[uint32]ends{},
	}
	in.held, in.top = local.NewCache[string, origin.Value](in.tier, local.Trust{}), hotkey.NewTop[uint32](in.sketch)
	if s.Admit == tiered.AdmitAll {
		in.sketch = sketches.Ranking
	}
	in.tier.Vouch(forever)
	return in
}

// read takes the steps of tiered's Get.
func (in *instance) read(r read, key string, v fill) {
	in.expire(r.at)
	if hit, _ := in.held.Get(key, ""); hit != nil && r.at >= v.loaded {
		if e := in.ends[r.key]; e.now < e.afterHit {
			in.endAt(r.key, ends{e.afterHit, e.afterHit})
		}
		in.hits++
		if hit.Sampled(in.hits) {
			count, top := in.count(r, hit.Hash(), hit.Weight())
			in.held.Note(hit, admission.SampleEvery(count, top, in.Admit == tiered.AdmitAll))
		}
		return
	}
	count, _ := in.count(r, in.held.Hash(key, ""), 1)
	verdict := in.rule.Judge(count, in.tier.Crowded())
	if !verdict.Admitted {
		return
	}
	if in.held.Put(&local.Item[string, origin.Value]{
		Key: key, Bytes: in.valueBytes, Ticket: in.tier.Ticket(mono.Now()), Mark: mark(r.key), Expires: forever,
	}) {
		kept := max(r.at, v.loaded)
		end := min(v.ends, kept+in.rule.Life)
		if verdict.Popular {
			in.endAt(r.key, ends{end, end})
		} else {
			in.endAt(r.key, ends{min(end, kept+in.rule.Trial), end})
		}
	}
}

func (in *instance) endAt(key uint32, e ends) {
	in.ends[key] = e
	heap.Push(&in.ending, ending{e.now, key})
}

// expire drops the copies whose time is up. The tier would release them once in a real second, which may be hours here. A sweep looks
// at every copy, so it waits until enough have ended.
func (in *instance) expire(now time.Duration) {
	for len(in.ending) > 0 && in.ending[0].at <= now {
		if e := heap.Pop(&in.ending).(ending); in.ends[e.key].now == e.at {
			in.tier.Drop(mark(e.key))
			delete(in.ends, e.key)
			in.ended++
		}
	}
	if in.ended > 64+len(in.ends)/8 {
		in.tier.Sweep(mono.Now())
		in.ended = 0
	}
}

func (in *instance) count(r read, hash uint64, reads float64) (count float64, top bool) {
	now := mono.Time(r.at + time.Second) // the sketch takes zero for never
	count = in.sketch.Add(hash, reads, now, in.rule.Window)
	return count, in.top.Offer(hash, r.key, count, now, in.rule.Window)
}

func mark(key uint32) keys.Mark {
	return keys.KeyMark(0, string([]byte{byte(key), byte(key >> 8), byte(key >> 16), byte(key >> 24)}))
}

type ending struct {
	at  time.Duration
	key uint32
}

// endings is a heap, with the earliest first.
type endings []ending

func (e endings) Len() int           { return len(e) }
func (e endings) Less(i, j int) bool { return e[i].at < e[j].at }
func (e endings) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *endings) Push(x any)        { *e = append(*e, x.(ending)) }
func (e *endings) Pop() (last any) {
	*e, last = (*e)[:len(*e)-1], (*e)[len(*e)-1]
	return last
}
