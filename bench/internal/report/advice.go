package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nearcache/nearcache/bench/internal/advice"
	"github.com/nearcache/nearcache/bench/internal/load"
	"github.com/nearcache/nearcache/tiered"
)

// counsel is the advice in words. The table, the JSON and the page all show it.
type counsel struct {
	About    string      `json:"-"`
	Rate     float64     `json:"reads_per_second_per_instance"`
	Pace     advice.Pace `json:"rate_from"`
	Seconds  float64     `json:"seconds"`
	Settings []setting   `json:"settings"`
	Verdict  string      `json:"verdict"`
	Options  []string    `json:"options"`
	Flags    string      `json:"flags"`
	Costs    []string    `json:"costs"`
	Notes    []string    `json:"notes"`
}

type setting struct {
	Admit      string   `json:"admit"`
	HotReads   int      `json:"hot_reads"`
	LocalTTL   float64  `json:"local_ttl_seconds"`
	LocalBytes int64    `json:"local_bytes"`
	LocalShare float64  `json:"local_share"`
	RedisReads float64  `json:"redis_reads_per_second"`
	Default    bool     `json:"default"`
	Current    bool     `json:"current"`
	Advised    bool     `json:"advised"`
	Cells      []string `json:"-"`
}

var admissions = []string{tiered.AdmitHot: "Hot", tiered.AdmitAll: "All", tiered.AdmitNone: "None"}

// Columns heads the Cells of Settings.
func (*counsel) Columns() []string {
	return []string{"Admit", "LocalTTL", "LocalBytes", "local hits", "Redis reads a second", ""}
}

func (r *Report) counsel() *counsel {
	a := r.Advice
	if a == nil {
		return nil
	}
	c := &counsel{Rate: a.Rate / float64(r.Config.Instances), Pace: a.Pace, Seconds: a.Span.Seconds(), Costs: r.costs(), Notes: r.adviceNotes()}
	c.About = fmt.Sprintf("predicted from a cold start: instances %d, reads a second on each %s, traffic %s, value %s, TTL %s",
		r.Config.Instances, format(load.Ratio, c.Rate), format(load.Seconds, c.Seconds), format(load.Bytes, float64(r.Config.ValueSize)), brief(r.Config.TTL))
	for _, o := range a.Outcomes {
		c.Settings = append(c.Settings, settingOf(a, o))
	}
	to := a.Chosen
	c.Verdict = fmt.Sprintf("With these options, local hits go from %s to %s, and Redis reads from %s to %s a second:",
		format(load.Share, a.Current.LocalShare), format(load.Share, to.LocalShare), format(load.Ratio, a.Current.RedisReads), format(load.Ratio, to.RedisReads))
	if to == a.Current {
		c.Verdict = "Keep these options. No other setting saves enough Redis reads to be worth its cost:"
	}
	if to == a.Current && to == a.Default {
		c.Verdict = "Keep the defaults. No other setting saves enough Redis reads to be worth its cost:"
	}
	c.Options, c.Flags = spellSetting(to.Setting)
	return c
}

// spellSetting gives a setting as lines of Go, and as the harness's flags.
func spellSetting(s advice.Setting) (options []string, flags string) {
	var fields []string
	flags = "-admit " + strings.ToLower(admissions[s.Admit])
	if s.Admit != tiered.AdmitHot {
		fields = append(fields, "Admit: tiered.Admit"+admissions[s.Admit])
	}
	if s.Admit == tiered.AdmitHot && s.HotReads != 0 {
		fields, flags = append(fields, fmt.Sprint("HotReads: ", s.HotReads)), fmt.Sprint(flags, " -hot-reads ", s.HotReads)
	}
	if s.LocalTTL != 0 {
		fields, flags = append(fields, "LocalTTL: "+goDuration(s.LocalTTL)), flags+" -local-ttl "+brief(s.LocalTTL)
	}
	cache := strings.Join(fields, ", ") + ", // in tiered.CacheOptions"
	if len(fields) == 0 {
		cache = "// In tiered.CacheOptions, leave Admit, HotReads and LocalTTL unset."
	}
	options = []string{fmt.Sprintf("LocalBytes: %s, // in tiered.Options", spellBytes(s.LocalBytes, "%d << 20", "%d")), cache}
	return options, flags + " -local-bytes " + spellBytes(s.LocalBytes, "%dMiB", "%d")
}

func settingOf(a *advice.Advice, o advice.Outcome) setting {
	s := setting{
		strings.ToLower(admissions[o.Admit]), o.HotReads, o.Rule().Life.Seconds(), o.LocalBytes, o.LocalShare, o.RedisReads,
		o == a.Default, o == a.Current, o == a.Chosen, nil,
	}
	admit, life, bytes := "Admit"+admissions[o.Admit], brief(o.Rule().Life), spellBytes(o.LocalBytes, "%d MiB", "%d B")
	if o.Admit == tiered.AdmitNone {
		life, bytes = "-", "-"
	} else if o.Admit == tiered.AdmitHot && o.HotReads != 0 {
		admit += fmt.Sprint(", HotReads ", o.HotReads)
	}
	var marks []string
	if s.Default {
		marks = append(marks, "the defaults")
	} else if s.Current {
		marks = append(marks, "your flags")
	}
	if s.Advised {
		marks = append(marks, "advised")
	}
	s.Cells = []string{admit, life, bytes, format(load.Share, o.LocalShare), format(load.Ratio, o.RedisReads), strings.Join(marks, ", ")}
	return s
}

// costs says what changes from the current setting to the advised one.
func (r *Report) costs() []string {
	from, to, costs := r.Advice.Current, r.Advice.Chosen, []string{}
	if to == from {
		return costs
	}
	if from.Admit == tiered.AdmitNone {
		costs = append(costs, "Leaving AdmitNone loosens the promise: another instance may serve an old value for up to MaxStaleness after a write. "+
			"Stay with it if none ever may.")
	} else {
		costs = append(costs, "The promise is the same: a write drops every copy within MaxStaleness, and no copy outlives its TTL in Redis.")
	}
	was, will := from.Rule(), to.Rule()
	if will.Life > was.Life {
		costs = append(costs, fmt.Sprintf("A key that is deleted or flushed in Redis by hand, not through nearcache, may be served for %s, not %s.",
			brief(will.Life), brief(was.Life)))
	}
	if will.Window > was.Window {
		costs = append(costs, fmt.Sprintf("HotKeys averages over %s, not %s.", brief(will.Window), brief(was.Window)))
	}
	return append(costs,
		fmt.Sprintf("More copies are kept, so each instance's heap grows, by %s at most for all its caches.", spellBytes(to.LocalBytes, "%d MiB", "%d B")),
		fmt.Sprintf("While the bus is down, copies live only MaxStaleness. Leave Redis room for up to %s reads a second.", format(load.Ratio, r.Advice.Rate)))
}

func (r *Report) adviceNotes() []string {
	a, notes := r.Advice, []string{}
	if a.Pace == advice.Assumed {
		notes = append(notes, "The rate is a guess, and the figures depend on it. Give -instances, and -rate for all of them together.")
	}
	if a.Cut {
		notes = append(notes, "Only the start of the traffic was followed, to keep this quick.")
	}
	if a.Span < 2*r.Config.TTL {
		notes = append(notes, "The traffic is shorter than two TTLs, so the cold start weighs on it. A longer log may favour a longer LocalTTL.")
	}
	if a.LoadShare > (1-a.Chosen.LocalShare)/2 {
		notes = append(notes, fmt.Sprintf("%s of reads find their key new, written or past its TTL, and load it under any setting. "+
			"Try -ttl if the data may be cached longer.", format(load.Share, a.LoadShare)))
	}
	return notes
}

func (c *counsel) write(out *strings.Builder) {
	fmt.Fprintf(out, "Advice, %s\n\n", c.About)
	var grid strings.Builder
	table := tabwriter.NewWriter(&grid, 0, 0, 3, ' ', tabwriter.AlignRight)
	for _, s := range slices.Concat([]setting{{Cells: c.Columns()}}, c.Settings) {
		last := len(s.Cells) - 1
		_, _ = io.WriteString(table, strings.Join(s.Cells[:last], "\t")+strings.TrimRight("\t   "+s.Cells[last], " ")+"\n") // a Builder cannot fail
	}
	_ = table.Flush()
	fmt.Fprintf(out, "%s\n", &grid)
	for _, note := range c.Notes {
		fmt.Fprintln(out, note)
	}
	fmt.Fprintf(out, "%s\n\n    %s\n\n", c.Verdict, strings.Join(c.Options, "\n    "))
	for _, cost := range c.Costs {
		fmt.Fprintln(out, "-", cost)
	}
	fmt.Fprintln(out, "To replay them:", c.Flags)
}

func spellBytes(n int64, mebibytes, bytes string) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf(mebibytes, n>>20)
	}
	return fmt.Sprintf(bytes, n)
}

// brief is Duration.String without its trailing zeros.
func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func goDuration(d time.Duration) string {
	units := []time.Duration{time.Hour, time.Minute, time.Second, time.Millisecond, time.Nanosecond}
	i := slices.IndexFunc(units, func(unit time.Duration) bool { return d%unit == 0 })
	return strings.TrimPrefix(fmt.Sprintf("%d * time.%s", d/units[i], []string{"Hour", "Minute", "Second", "Millisecond", "Nanosecond"}[i]), "1 * ")
}
