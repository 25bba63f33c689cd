package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/nearcache/nearcache/bench/internal/way"
	"github.com/nearcache/nearcache/tiered"
)

// value is a flag.Value that checks what it is given.
type value[T any] struct {
	to    *T
	parse func(string) (T, error)
	show  func(T) string
}

func (v value[T]) Set(text string) (err error) {
	*v.to, err = v.parse(text)
	return err
}

func (v value[T]) String() string {
	if v.to == nil { // package flag asks a zero value
		return ""
	}
	return v.show(*v.to)
}

type number interface{ ~int | ~int64 | ~float64 }

// within accepts a kind of number from least to most, and zero too if it turns something off.
func within[N number](to *N, kind string, least, most N, off bool, parse func(string) (N, error), show func(N) string) value[N] {
	return value[N]{to, func(text string) (N, error) {
		n, err := parse(text)
		if err == nil && (n >= least && n <= most || off && n == 0) {
			return n, nil
		}
		if off {
			kind = "0, or " + kind
		}
		return 0, fmt.Errorf("want %s from %s to %s", kind, show(least), show(most))
	}, show}
}

func count[N int | int64](to *N, least, most N) value[N] {
	return within(to, "a whole number", least, most, false, func(text string) (N, error) {
		n, err := strconv.Atoi(text)
		return N(n), err
	}, func(n N) string { return fmt.Sprint(n) })
}

func decimal(to *float64, least, most float64, off bool) value[float64] {
	return within(to, "a number", least, most, off, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) },
		func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) })
}

func duration(to *time.Duration, least, most time.Duration, off bool) value[time.Duration] {
	return within(to, "a duration with its unit,", least, most, off, time.ParseDuration, time.Duration.String)
}

func size[N int | int64](to *N, least, most N) value[N] {
	return within(to, "a size, such as 200, 20KB or 64MiB,", least, most, false, func(text string) (N, error) {
		n, err := humanize.ParseBytes(text)
		return N(min(n, math.MaxInt)), err
	}, func(n N) string {
		if n > 0 && n%(1<<20) == 0 {
			return fmt.Sprint(n>>20, "MiB")
		}
		return fmt.Sprint(n)
	})
}

func admission(to *tiered.Admission) value[tiered.Admission] {
	names := []string{tiered.AdmitHot: "hot", tiered.AdmitAll: "all", tiered.AdmitNone: "none"}
	return value[tiered.Admission]{to, func(text string) (tiered.Admission, error) {
		if i := slices.Index(names, text); i >= 0 {
			return tiered.Admission(i), nil
		}
		return 0, errors.New("want hot, all or none")
	}, func(a tiered.Admission) string { return names[a] }}
}

// ways chooses among those that to starts with.
func ways(to *[]way.Way) value[[]way.Way] {
	all := *to
	show := func(ways []way.Way) string {
		names := make([]string, len(ways))
		for i, w := range ways {
			names[i] = w.Name
		}
		return strings.Join(names, ",")
	}
	return value[[]way.Way]{to, func(text string) ([]way.Way, error) {
		names := strings.Split(text, ",")
		chosen := slices.DeleteFunc(slices.Clone(all), func(w way.Way) bool { return !slices.Contains(names, w.Name) })
		if len(chosen) != len(names) {
			return nil, fmt.Errorf("want some of %s, each once", show(all))
		}
		return chosen, nil
	}, show}
}
