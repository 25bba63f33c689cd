package load

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/internal/run/tasks"
)

const (
	sampleEvery = 50 * time.Millisecond
	maxSamples  = 100
)

// Sample is what happened in one stretch of a run.
type Sample struct {
	From, To time.Duration // since the measurement began
	way.Counts
	Loads  int64
	Stale  int64
	Oldest time.Duration
}

// extend takes in the stretch that follows.
func (s *Sample) extend(next Sample) {
	s.To, s.Counts = next.To, s.Plus(1, next.Counts)
	s.Loads, s.Stale, s.Oldest = s.Loads+next.Loads, s.Stale+next.Stale, max(s.Oldest, next.Oldest)
}

// timeline samples a run in the background.
type timeline struct {
	run     *Run
	began   mono.Time
	last    Sample // its counts are totals
	samples []Sample
	cancel  context.CancelFunc
	done    chan struct{}
}

func (r *Run) startTimeline(progress func(float64)) *timeline {
	ctx, cancel := context.WithCancel(context.Background())
	t := &timeline{run: r, began: mono.Now(), cancel: cancel, done: make(chan struct{})}
	r.Setup.Origin.Reset()
	t.take() // of the warm-up
	t.last.To = 0
	go func() {
		defer close(t.done)
		for tasks.Sleep(ctx, sampleEvery) {
			t.samples = append(t.samples, t.take())
			if s := r.current.Load(); s != nil {
				progress(s.progress())
			}
		}
	}()
	return t
}

func (t *timeline) take() Sample {
	loads, _ := t.run.Setup.Origin.Counts()
	now := Sample{To: mono.Since(t.began), Loads: loads.Loads}
	for _, instance := range t.run.Instances {
		now.Counts = now.Plus(1, instance.Counts())
	}
	s := Sample{From: t.last.To, To: now.To, Counts: now.Plus(-1, t.last.Counts), Loads: now.Loads - t.last.Loads}
	s.Stale, s.Oldest = t.run.judge.TakeStale()
	t.last = now
	return s
}

// stop returns from one to maxSamples samples, which cover the whole run.
func (t *timeline) stop() []Sample {
	t.cancel()
	<-t.done
	all := append(t.samples, t.take())
	// The last is cut short, so it never stands alone.
	merged := make([]Sample, min(max(len(all)-1, 1), maxSamples))
	for i := range merged {
		merged[i] = sum(all[i*len(all)/len(merged) : (i+1)*len(all)/len(merged)])
	}
	return merged
}

func sum(samples []Sample) Sample {
	total := samples[0]
	for _, s := range samples[1:] {
		total.extend(s)
	}
	return total
}
