package overload

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// fewCallers keep an instance busy, and leave it no queue to speak of. With manyCallers its batches are full.
	fewCallers, manyCallers = 256, 4096
	// The search for the capacity ends with a try that gains less than this, or after so many.
	leastGain, mostTries = 1.05, 8
	// calmLoad is the share of its capacity that an instance is offered before and after.
	calmLoad = 0.25
	// recoveryTime is how long after the load has fallen all must be normal.
	recoveryTime = 2 * time.Second
	tick         = time.Millisecond
	slowest      = time.Hour
)

// loads is what each step offers, in multiples of the capacity. The last but one is the time to recover. Those above
// the capacity alternate, or they would differ by the machine's drift and by the keys that have become hot meanwhile.
var loads = []float64{calmLoad, 0.5, 1, 2, 5, 10, 10, 5, 2, 10, 5, 2, 2, 5, 10, calmLoad, calmLoad}

// roundSteps is how many steps it takes to offer each load above the capacity once.
const roundSteps = 3

// capacity is the most that an instance serves. That takes a few tries, since under load more keys become hot.
func (in *instance) capacity(ctx context.Context) (float64, error) {
	best, err := in.serve(ctx, fewCallers, 0)
	for try, last := uint64(1), 0.0; err == nil && try <= mostTries; try++ {
		rate, none := in.serve(ctx, manyCallers, try)
		if best = max(best, rate); none != nil || rate < leastGain*last {
			break
		}
		last = rate
	}
	return best, err
}

// serve is the good answers a second that callers get who each wait for their last.
func (in *instance) serve(ctx context.Context, callers int, try uint64) (float64, error) {
	var good atomic.Int64
	var calling sync.WaitGroup
	start := time.Now()
	for i := range min(callers, in.InFlight) {
		keys := rand.New(rand.NewPCG(in.Seed, try<<32+uint64(i)+1))
		calling.Go(func() {
			for more := true; more; more = time.Since(start) < in.Step && ctx.Err() == nil {
				if in.read(ctx, keys.IntN(in.Keys), time.Now()) == nil {
					good.Add(1)
				}
			}
		})
	}
	if calling.Wait(); good.Load() == 0 {
		return 0, errors.Join(errors.New("no read was answered within -deadline, even with no overload"), ctx.Err())
	}
	return float64(good.Load()) / time.Since(start).Seconds(), nil
}

// tally is the reads that were due in one step.
type tally struct {
	mu sync.Mutex // guards Good, Error and micros
	Step
	micros *hdrhistogram.Histogram
}

func (t *tally) record(took time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.micros.RecordValue(min(took, slowest).Microseconds()) // it is in range
	if err == nil {
		t.Good++
	} else if t.Error == "" {
		t.Error = err.Error()
	}
}

// door admits reads as a server with a limit on connections does: each gets a goroutine, and one that finds every
// place taken is refused. Those are only counted, or making them would take the processors from the instance.
type door struct {
	*instance
	keys    *rand.Rand
	inside  atomic.Int64
	serving sync.WaitGroup
}

func (in *instance) ramp(ctx context.Context, capacity float64) []Step {
	d := &door{instance: in, keys: rand.New(rand.NewPCG(in.Seed, 0))}
	var tallies []*tally
	start := time.Now()
	for i, load := range loads {
		length := in.Step
		if i == len(loads)-2 {
			length = min(length, recoveryTime)
		}
		t := &tally{Step: Step{Load: load, Seconds: length.Seconds()}, micros: hdrhistogram.New(1, slowest.Microseconds(), 2)}
		d.offer(ctx, t, start, length, load*capacity)
		tallies, start = append(tallies, t), start.Add(length)
	}
	d.serving.Wait()
	steps := make([]Step, len(tallies))
	for i, t := range tallies {
		steps[i] = t.Step
		steps[i].P99MS = float64(t.micros.ValueAtPercentile(99)) / 1000
	}
	return steps
}

// offer makes reads come due at a fixed rate, however they are answered. Latency and deadline count from then.
func (d *door) offer(ctx context.Context, t *tally, start time.Time, length time.Duration, rate float64) {
	loadsBefore, heap := d.loads.Load(), []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for elapsed, sampled := time.Duration(0), -time.Hour; elapsed < length && ctx.Err() == nil; {
		time.Sleep(tick)
		elapsed = min(time.Since(start), length)
		arrived := int64(elapsed.Seconds()*rate) - t.Offered
		admitted := min(arrived, int64(d.InFlight)-d.inside.Load())
		for i := range admitted { // evenly from those that have arrived
			number := t.Offered + (i+1)*arrived/admitted
			d.admit(ctx, t, start.Add(time.Duration(float64(number)/rate*float64(time.Second))))
		}
		t.Offered, t.Admitted = t.Offered+arrived, t.Admitted+admitted
		if elapsed-sampled >= 20*tick {
			metrics.Read(heap)
			t.HeapBytes, sampled = max(t.HeapBytes, heap[0].Value.Uint64()), elapsed
		}
	}
	t.Loads = d.loads.Load() - loadsBefore
}

func (d *door) admit(ctx context.Context, t *tally, due time.Time) {
	key := d.keys.IntN(d.Keys)
	d.inside.Add(1)
	d.serving.Go(func() {
		defer d.inside.Add(-1)
		err := d.read(ctx, key, due)
		t.record(time.Since(due), err)
	})
}
