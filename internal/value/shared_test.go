package value

import (
	"encoding/json"
	"errors"
	"log/slog"
	"math/big"
	"net/netip"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"
)

// charge decodes text as a cache would, and says whether that took a twin.
func charge[T any](t *testing.T, d decoderFunc, text string) (value T, bytes int64, twinned bool) {
	t.Helper()
	k := &Kit[T]{plan: planFor[T](), plain: d == nil}
	if d != nil {
		k.codec = d
	}
	value, err := k.Decode(text)
	if err != nil {
		t.Fatal(err)
	}
	_, bytes = k.Hold(value, text, false)
	k.codec = decoderFunc(func([]byte, any) error { twinned = true; return errors.ErrUnsupported })
	k.measure(&value, text)
	return value, bytes, twinned
}

type decoderFunc func(data []byte, v any) error

func (f decoderFunc) Marshal(any) ([]byte, error)        { return nil, errors.ErrUnsupported }
func (f decoderFunc) Unmarshal(data []byte, v any) error { return f(data, v) }

type guardedRates struct {
	sync.Mutex
	ByDay map[int]string
}

type currency struct{ History []string }

var (
	euro  = &currency{History: make([]string, 10_000)}
	terms = strings.Repeat("x", 100_000)
	live  = map[int]string{} // its lock is elsewhere
	pool  = [2]*guardedRates{{ByDay: live}, {ByDay: map[int]string{}}}
	turn  int
	india = time.FixedZone("IST", 19800)
)

// price points at what the process shares, in every way, beside a list of its own.
type price struct {
	Currency *currency
	Terms    string
	History  []string
	Boxed    any
	Live     map[int]string
	Pooled   *guardedRates
	At       time.Time
	log      *slog.Logger
	own      map[string]*string
}

func (p *price) UnmarshalJSON(data []byte) error {
	turn++
	*p = price{euro, terms, euro.History, *euro, live, pool[turn%2], time.Unix(0, 0).In(india), slog.Default(), nil}
	return json.Unmarshal(data, &p.own)
}

func TestWhatIsSharedIsNeitherReadNorCharged(t *testing.T) {
	stop := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-stop:
				return
			default:
				live[i%1000], pool[1].ByDay[i%1000], euro.History[0] = terms, terms, terms
				runtime.Gosched()
			}
		}
	})
	defer writer.Wait()
	defer close(stop)
	own := `{"note":"` + strings.Repeat("x", 100) + `"}`
	interning := decoderFunc(func(_ []byte, v any) error { *v.(*[]*currency) = []*currency{euro}; return nil })
	for range 100 {
		if _, bytes, _ := charge[[]price](t, nil, "["+own+"]"); bytes < 500 || bytes > 800 {
			t.Fatalf("a type that decodes itself is charged %d bytes", bytes)
		}
		if _, bytes, _ := charge[[]*currency](t, interning, "EUR"); bytes != 16 {
			t.Fatalf("what a codec interns is charged %d bytes", bytes)
		}
		if bytes := Size(&struct {
			Rates   *guardedRates
			private *currency
		}{pool[0], euro}); bytes != 0 {
			t.Fatalf("without a twin, %d bytes", bytes)
		}
	}
}

// index owns all that it decodes, behind a lock.
type index struct {
	mu    sync.Mutex
	words map[string][]int
}

func (x *index) UnmarshalJSON(data []byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return json.Unmarshal(data, &x.words)
}

// local loads a zone for each value.
type local struct{ time.Time }

func (l *local) UnmarshalJSON([]byte) error {
	l.Time = time.Unix(0, 0).In(time.FixedZone("IST", 19800))
	return nil
}

func TestWhatAValueOwnsIsCharged(t *testing.T) {
	compare[[]time.Time](t, "["+listOf(100, `"%04d-01-01T00:00:00+05:30"`)+"]")
	compare[[]time.Time](t, "["+listOf(100, `"%04d-01-01T00:00:00+02:00"`)+"]")
	compare[[]local](t, "["+listOf(100, `"a time in a named zone, %d"`)+"]")
	compare[[]*index](t, "[{"+listOf(100, `"the word numbered %d":[1,2,3]`)+"}]")
}

func TestUsualValuesNeedNoTwin(t *testing.T) {
	type row struct {
		At    *time.Time
		Raw   json.RawMessage
		Total big.Int
		From  netip.Addr
		Extra map[string]any
	}
	text := `{"At":"2026-01-01T00:00:00+05:30","Raw":[1],"Total":12,"From":"::1","Extra":{"a":[{}]}}`
	if _, _, twinned := charge[*row](t, nil, text); twinned {
		t.Error("it was decoded twice")
	}
	if _, _, twinned := charge[*index](t, nil, "{}"); !twinned {
		t.Error("what is behind a lock needed no twin")
	}
}

func TestAnyDepthIsMeasured(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(2 << 20))
	type node struct{ Next any }
	var head any
	for range 30_000 {
		head = &node{head}
	}
	if got := Size(&head); got != 30_000*16 {
		t.Errorf("got %d", got)
	}
}
