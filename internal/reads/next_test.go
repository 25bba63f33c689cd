package reads

import (
	"reflect"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/remote"
)

// Every call begins at 100 s, and every event happens at 101 s.
const (
	second       = mono.Time(time.Second)
	began, now   = 100 * second, 101 * second
	past, future = 50 * second, 200 * second
)

type change = func(*remote.View)

func answer(changes ...change) Event {
	e := Event{Kind: Answered, Record: remote.View{Stamped: true}}
	for _, c := range changes {
		c(&e.Record)
	}
	return e
}

func fresh(r *remote.View) {
	r.Value = remote.Value{ID: "a", Version: 5, Expires: future, Ends: future}
}
func expired(r *remote.View) {
	r.Value = remote.Value{ID: "a", Version: 5, Expires: now - second, Ends: future}
}
func ended(r *remote.View)      { r.Value = remote.Value{ID: "a", Version: 5, Expires: past, Ends: past} }
func bumped(r *remote.View)     { r.Stamp++ }
func noTokens(r *remote.View)   { r.Stamped = false }
func leased(r *remote.View)     { r.Nonce, r.LeaseUntil = "n", future }
func granted(r *remote.View)    { leased(r); r.Granted = true }
func backingOff(r *remote.View) { r.Nonce, r.RetryAt = "n", future }

func takenUp(r *remote.View) { r.RetryAt = now + second }

func floor(version int64) change {
	return func(r *remote.View) { r.Floor, r.FloorUntil = remote.Floor{Set: true, Version: version}, future }
}

func is(kind Kind) Event { return Event{Kind: kind} }

func gave(version int64) Event {
	return Event{Kind: Loaded, Result: Result{Version: version, Primary: true, Began: now}}
}

func gaveAs(r Result) Event { return Event{Kind: Loaded, Result: r} }

func gaveUnder(version, floor int64) Event {
	return Event{Kind: Loaded, Result: Result{Version: version, Floor: remote.Floor{Set: true, Version: floor}}}
}

func copied(changes ...change) Event { return Event{Kind: Copied, Record: answer(changes...).Record} }

func covered(changes ...change) Event {
	return Event{Kind: Covered, Heard: true, Record: answer(changes...).Record}
}

// loading is the history of a read that has just joined a load under its own lease.
func loading(changes ...change) []Event {
	return []Event{answer(changes...), is(Passed), answer(append(changes, granted)...), is(Joined)}
}

// again is the history from a pause to the next load.
func again(changes ...change) []Event {
	return []Event{is(Woke), answer(changes...), answer(append(changes, granted)...), is(Joined)}
}

func then(history []Event, more ...Event) []Event {
	return append(history[:len(history):len(history)], more...)
}

func TestNext(t *testing.T) {
	type tweak = func(*Call)
	var (
		noLoader    = func(c *Call) { c.CanLoad = false }
		revalidate  = func(c *Call) { c.StaleWhileRevalidate = time.Minute }
		ifError     = func(c *Call) { c.StaleIfError = time.Minute }
		atLeast6    = func(c *Call) { c.AtLeast, c.HasAtLeast = 6, true }
		waitedOut   = func(c *Call) { c.WaitUntil = now }
		strict      = func(c *Call) { c.Exact = true }
		hurried     = func(c *Call) { c.Exact, c.Deadline = true, now+second }
		refresh     = func(c *Call) { c.Refresh = true }
		inTx        = func(c *Call) { c.InTx, c.StaleWhileRevalidate = true, time.Minute }
		closure     = func(c *Call) { c.Closure, c.StaleWhileRevalidate = true, time.Minute }
		slowClosure = func(c *Call) { ifError(c); waitedOut(c); c.Closure = true }
		shortTTL    = func(c *Call) { c.LongestLife = time.Second }
		onlyCopy    = func(c *Call) { shortTTL(c); noLoader(c) }
		tooLate     = func(c *Call) { atLeast6(c); waitedOut(c) }
	)
	// The fields of a State that tell its loop what to do.
	type outcome struct {
		Step                                      Step
		Trust                                     Trust
		Start                                     Start
		Behind, Revalidate, SawTooOld, OriginLags bool
	}
	orphaned := []Event{answer(leased), is(Passed), is(Joined), is(Orphaned), is(Woke), answer(leased)}
	lagging := then(loading(floor(6)), gave(5))
	for range LagRetries - 1 {
		lagging = then(then(lagging, again(floor(6))...), gave(5))
	}
	for name, c := range map[string]struct {
		call    tweak
		history []Event
		want    outcome
	}{
		"a read begins with Fetch":            {nil, nil, outcome{Step: Fetch}},
		"a hit":                               {nil, []Event{answer(fresh)}, outcome{Step: ServeFresh}},
		"a miss":                              {nil, []Event{answer()}, outcome{Step: Screen}},
		"a bumped value is a miss":            {nil, []Event{answer(fresh, bumped)}, outcome{Step: Screen}},
		"an expired value is a miss":          {nil, []Event{answer(expired)}, outcome{Step: Screen}},
		"a miss with no loader":               {noLoader, []Event{answer()}, outcome{Step: Miss}},
		"an outage with no loader":            {noLoader, []Event{is(Unanswered)}, outcome{Step: Miss, Trust: Offline}},
		"the filter ends a miss":              {nil, []Event{answer(), is(Excluded)}, outcome{Step: Absent}},
		"the caller gives up":                 {nil, []Event{answer(), is(Failed)}, outcome{Step: Fail}},
		"a miss wants the lease":              {nil, []Event{answer(), is(Passed)}, outcome{Step: Lease}},
		"the lease finds a value":             {nil, []Event{answer(), is(Passed), answer(fresh)}, outcome{Step: ServeFresh}},
		"its holder starts a load":            {nil, loading()[:3], outcome{Step: Load, Start: StartAlways}},
		"and serves it":                       {nil, then(loading(), gave(5)), outcome{Step: ServeLoaded, Start: StartAlways}},
		"or its error":                        {nil, then(loading(), is(LoadFailed)), outcome{Step: Fail, Start: StartAlways}},
		"a taken lease is not asked":          {nil, []Event{answer(leased), is(Passed)}, outcome{Step: Load, Start: StartNever}},
		"unless tokens are missing":           {nil, []Event{answer(leased, noTokens), is(Passed)}, outcome{Step: Lease}},
		"another's load is waited on":         {nil, []Event{answer(leased), is(Passed), is(NoLoad)}, outcome{Step: Pause}},
		"then it is screened no more":         {nil, []Event{answer(leased), is(Passed), is(NoLoad), is(Woke), answer()}, outcome{Step: Lease}},
		"after MaxWait it asks to take it up": {waitedOut, []Event{answer(leased), is(Passed)}, outcome{Step: Lease}},
		"and then loads too":                  {waitedOut, []Event{answer(leased), is(Passed), answer(granted, takenUp)}, outcome{Step: Load, Start: StartAlways}},
		"unless another was first":            {waitedOut, []Event{answer(leased), is(Passed), answer(leased, takenUp)}, outcome{Step: Load, Start: StartNever}},
		"or has done so lately":               {waitedOut, []Event{answer(leased, takenUp), is(Passed)}, outcome{Step: Load, Start: StartNever}},
		"offline, if it got no lease":         {waitedOut, []Event{answer(), is(Passed), answer()}, outcome{Step: Load, Trust: Offline, Start: StartAlways}},

		"without Redis it skips Lease":   {nil, []Event{is(Unanswered), is(Passed)}, outcome{Step: Load, Trust: Offline, Start: StartAlways}},
		"so does a deferred write":       {nil, []Event{is(Covered), is(Passed)}, outcome{Step: Load, Trust: Deferred, Start: StartAlways}},
		"a lease that fails":             {nil, []Event{answer(), is(Passed), is(Unanswered)}, outcome{Step: Load, Trust: Offline, Start: StartAlways}},
		"AdmitNone shares the next load": {strict, []Event{is(Unanswered), is(Passed)}, outcome{Step: Load, Trust: Offline, Start: StartIfFirst}},
		"unless time is short":           {hurried, []Event{is(Unanswered), is(Passed)}, outcome{Step: Load, Trust: Offline, Start: StartAlways}},

		"a bad value is a miss":                  {nil, []Event{answer(fresh), is(Undecodable)}, outcome{Step: Screen}},
		"and is not tried again":                 {nil, []Event{answer(fresh), is(Undecodable), is(Passed), answer(fresh, granted)}, outcome{Step: Load, Start: StartAlways}},
		"a key copy's hit":                       {nil, []Event{copied(fresh)}, outcome{Step: ServeFresh}},
		"a bad one leaves the record to be read": {noLoader, []Event{copied(fresh), is(Undecodable)}, outcome{Step: Fetch}},
		"which may hold the same fill":           {nil, []Event{copied(fresh), is(Undecodable), answer(fresh)}, outcome{Step: ServeFresh}},
		"a bad value from Lease":                 {nil, []Event{answer(), is(Passed), answer(fresh), is(Undecodable)}, outcome{Step: Load, Start: StartNever}},
		"stale while revalidate":                 {revalidate, []Event{answer(expired)}, outcome{Step: ServeExpired, Revalidate: true}},
		"somebody else does that":                {revalidate, []Event{answer(expired, leased)}, outcome{Step: ServeExpired}},
		"or has just failed to":                  {revalidate, []Event{answer(expired, backingOff)}, outcome{Step: ServeExpired}},
		"never after a bump":                     {revalidate, []Event{answer(expired, bumped)}, outcome{Step: Screen}},
		"nor past the window":                    {revalidate, []Event{answer(ended)}, outcome{Step: Screen}},
		"a refresh does not wait":                {refresh, []Event{answer(expired), is(Revalidate), answer(expired, leased), is(NoLoad)}, outcome{Step: Yield}},

		"stale if error":          {ifError, then(loading(expired), is(LoadFailed)), outcome{Step: ServeExpired, Start: StartAlways}},
		"if it can be decoded":    {ifError, then(loading(expired), is(LoadFailed), is(Undecodable)), outcome{Step: Fail, Start: StartAlways}},
		"stale if slow":           {ifError, then(loading(expired), is(Slow)), outcome{Step: ServeExpired, Start: StartAlways}},
		"or else it waits on":     {ifError, then(loading(expired), is(Slow), is(Undecodable)), outcome{Step: Await, Start: StartAlways}},
		"stale during a backoff":  {ifError, []Event{answer(expired, backingOff), is(Passed)}, outcome{Step: ServeExpired}},
		"others load during one":  {nil, []Event{answer(backingOff), is(Passed)}, outcome{Step: Lease}},
		"not stale after a write": {ifError, []Event{answer(expired), is(Passed), answer(granted), is(Joined), is(LoadFailed)}, outcome{Step: Fail, Start: StartAlways}},

		"below the floor it retries": {nil, then(loading(floor(6)), gave(5)), outcome{Step: Pause, Start: StartAlways, SawTooOld: true, OriginLags: true}},
		"at the floor it does not":   {nil, then(loading(floor(6)), gave(6)), outcome{Step: ServeLoaded, Start: StartAlways}},
		"a few times":                {nil, lagging, outcome{Step: Pause, Start: StartAlways, SawTooOld: true, OriginLags: true}},
		"then it is Behind":          {nil, then(then(lagging, again(floor(6))...), gave(5)), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true, SawTooOld: true}},
		"as it is after MaxWait":     {waitedOut, then(loading(floor(6)), gave(5)), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true}},

		"a later floor is not owed": {nil, []Event{answer(floor(5)), is(Passed), answer(floor(6), granted), is(Joined), gave(5)}, outcome{Step: ServeLoaded, Start: StartAlways}},
		"an expired version is":     {waitedOut, then(loading(expired), gave(4)), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true}},
		"a paced read gets one try": {atLeast6, []Event{answer(), is(Paced), answer(granted), is(Joined), gave(5)}, outcome{Step: TooOld, Start: StartAlways, SawTooOld: true}},
		"a refused one gets none":   {atLeast6, []Event{answer(), is(Refused)}, outcome{Step: TooOld}},

		"a lease is used, whatever came with it": {refresh, []Event{answer(expired), is(Revalidate), answer(fresh, granted)}, outcome{Step: Load, Start: StartAlways}},

		"without Redis, its load's floor is owed": {
			waitedOut, []Event{is(Unanswered), is(Passed), is(Joined), gaveUnder(5, 6)},
			outcome{Step: ServeLoaded, Trust: Offline, Start: StartAlways, Behind: true},
		},
		"but not once Redis has been heard": {
			waitedOut, []Event{answer(), is(Passed), is(Covered), is(Joined), gaveUnder(5, 6)},
			outcome{Step: ServeLoaded, Trust: Deferred, Start: StartAlways},
		},
		"a covered read owes the record's floor, and takes no value": {
			waitedOut, []Event{covered(fresh, floor(6)), is(Passed), is(Joined), gave(5)},
			outcome{Step: ServeLoaded, Trust: Deferred, Start: StartAlways, Behind: true},
		},
		"and not its load's": {
			waitedOut, []Event{covered(floor(5)), is(Passed), is(Joined), gaveUnder(5, 6)},
			outcome{Step: ServeLoaded, Trust: Deferred, Start: StartAlways},
		},

		"a Tx takes a hit":          {inTx, []Event{answer(fresh)}, outcome{Step: ServeFresh}},
		"but starts no refresh":     {inTx, []Event{answer(expired)}, outcome{Step: ServeExpired}},
		"and takes no lease":        {inTx, []Event{answer(), is(Passed)}, outcome{Step: LoadAlone}},
		"its own write is a miss":   {inTx, []Event{is(Held), is(Passed), gave(5)}, outcome{Step: ServeLoaded}},
		"a voided load is repeated": {nil, then(loading(), is(Voided)), outcome{Step: Pause, Start: StartAlways}},

		"a closure replaces an expired value itself": {closure, loading(expired), outcome{Step: Await, Start: StartAlways}},
		"unless another read is at it":               {closure, []Event{answer(expired), is(Passed), answer(expired, leased)}, outcome{Step: ServeExpired}},
		"and falls back on that value":               {closure, then(loading(expired), is(LoadFailed)), outcome{Step: ServeExpired, Start: StartAlways}},
		"it is not run beside a slow load":           {slowClosure, []Event{answer(expired, leased), is(Passed)}, outcome{Step: ServeExpired, Start: StartNever}},
		"an orphaned read waits for the next load":   {nil, orphaned, outcome{Step: Load, Start: StartNever}},
		"but not for ever":                           {nil, then(orphaned, is(Joined), is(Orphaned), is(Woke), answer(leased)), outcome{Step: Load, Start: StartAlways}},

		"a value that outlives the TTL is a miss": {shortTTL, []Event{answer(fresh)}, outcome{Step: Screen}},
		"but not if it is the only copy":          {onlyCopy, []Event{answer(fresh)}, outcome{Step: ServeFresh}},

		"the primary is not waited for":             {nil, then(loading(floor(6)), gaveAs(Result{Heeded: true})), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true}},
		"nor an origin that is known to fall short": {nil, then(loading(floor(6)), gaveAs(Result{Short: true})), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true}},
		"nor a transaction's snapshot":              {nil, then(loading(floor(6)), gaveAs(Result{Private: true})), outcome{Step: ServeLoaded, Start: StartAlways, Behind: true}},

		"GetAtLeast passes over a hit": {atLeast6, []Event{answer(fresh)}, outcome{Step: Screen, SawTooOld: true}},
		"and gives up in the end":      {tooLate, then(loading(), gave(5)), outcome{Step: TooOld, Start: StartAlways}},
		"but not on a replica's word":  {tooLate, then(loading(), Event{Kind: Loaded, Result: Result{Began: now}}), outcome{Step: Pause, Start: StartAlways, SawTooOld: true}},
		"nor on an earlier load's":     {tooLate, then(loading(), Event{Kind: Loaded, Result: Result{Primary: true, Began: past}}), outcome{Step: Pause, Start: StartAlways, SawTooOld: true, OriginLags: true}},
	} {
		t.Run(name, func(t *testing.T) {
			call := Call{Rules: &Rules{Versioned: true}, Began: began, CanLoad: true}
			if c.call != nil {
				c.call(&call)
			}
			var s State
			for _, e := range c.history {
				e.Now = now
				callBefore, eventBefore := call, e
				if s = Next(&call, s, &e); !reflect.DeepEqual(call, callBefore) || e != eventBefore {
					t.Fatal("Next changed an argument")
				}
			}
			if got := (outcome{s.Step, s.Trust, s.Start, s.Behind, s.Revalidate, s.SawTooOld, s.OriginLags}); got != c.want {
				t.Errorf("got %+v\nwant %+v", got, c.want)
			}
		})
	}
}
