package outage

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Figures is what one subject did in one second, or in all.
type Figures struct {
	Reads     int64   `json:"reads"`
	Failed    int64   `json:"failed"`
	P50MS     float64 `json:"p50_ms"`
	P99MS     float64 `json:"p99_ms"`
	MaxMS     float64 `json:"max_ms"`
	Loads     int64   `json:"loads"`
	PeakLoads int64   `json:"peak_loads"` // at once, on one instance
	Error     string  `json:"first_error,omitempty"`
}

// meter files each read under the second in which it was due, and each load under the one in which it began.
type meter struct {
	start time.Time

	mu      sync.Mutex // guards what follows
	seconds []tally
	all     tally
}

type tally struct {
	Figures
	micros *hdrhistogram.Histogram
}

const slowest = time.Hour

func newTally() tally { return tally{micros: hdrhistogram.New(1, slowest.Microseconds(), 2)} }

func newMeter(seconds int) *meter {
	m := &meter{all: newTally()}
	for range seconds {
		m.seconds = append(m.seconds, newTally())
	}
	return m
}

func (m *meter) record(at time.Time, change func(*tally)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.seconds[min(int(at.Sub(m.start)/time.Second), len(m.seconds)-1)])
	change(&m.all)
}

func (m *meter) read(due time.Time, err error) {
	took := min(time.Since(due), slowest)
	m.record(due, func(t *tally) {
		t.Reads++
		_ = t.micros.RecordValue(took.Microseconds()) // it is in range
		if err != nil {
			if t.Failed++; t.Failed == 1 {
				t.Error = err.Error()
			}
		}
	})
}

func (m *meter) load(running int64) {
	m.record(time.Now(), func(t *tally) { t.Loads, t.PeakLoads = t.Loads+1, max(t.PeakLoads, running) })
}

func (m *meter) second(i int) Figures { return m.figures(&m.seconds[i]) }
func (m *meter) total() Figures       { return m.figures(&m.all) }

func (m *meter) figures(t *tally) Figures {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := func(percentile float64) float64 { return float64(t.micros.ValueAtPercentile(percentile)) / 1000 }
	f := t.Figures
	f.P50MS, f.P99MS, f.MaxMS = at(50), at(99), at(100)
	return f
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
