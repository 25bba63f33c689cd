package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
	"github.com/nearcache/nearcache/tiered"
)

const (
	sessionWorkers = 2 // on each instance
	// A worker that never rested would leave no session alone for long enough to be missed.
	sessionRest = 2 * time.Millisecond
)

var sessionDeck = deal([]action[func(*sessionWorker, *session)]{
	{200, (*sessionWorker).get},
	{100, (*sessionWorker).getEntries},
	{100, (*sessionWorker).set},
	{100, (*sessionWorker).shop},
	{20, (*sessionWorker).setMany},
	{40, (*sessionWorker).delete},
	{10, (*sessionWorker).deleteMany},
	{20, (*sessionWorker).transact},
	{3, (*sessionWorker).bump},
	{1, (*sessionWorker).clear},
})

// sessionWorker is one goroutine's stream of calls to the caches with no loader.
type sessionWorker struct {
	*round
	home   *instance
	rng    *rand.Rand
	ctx    context.Context
	counts Sessions
}

func (r *round) newSessionWorker(home *instance, rng *rand.Rand) *sessionWorker {
	return &sessionWorker{round: r, home: home, rng: rng, ctx: newCall(0).ctx}
}

func (w *sessionWorker) run(ctx context.Context) {
	defer w.checker.record(w.addCounts)
	for ctx.Err() == nil {
		all := w.sessions.all[w.rng.IntN(len(w.sessions.all))]
		sessionDeck[w.rng.IntN(len(sessionDeck))](w, pick(w.rng, all, 2))
		time.Sleep(max(sessionRest, w.Rest))
	}
}

// sweep reads every session once.
func (w *sessionWorker) sweep() {
	defer w.checker.record(w.addCounts)
	for _, all := range w.sessions.all {
		w.read(all)
	}
}

func (w *sessionWorker) addCounts(f *Findings) { f.Sessions.add(w.counts) }

func (w *sessionWorker) cache(s *session) *tiered.Cache[string, value] {
	return w.home.sessions[s.table.index]
}

// around returns s and a few other sessions of its cache.
func (w *sessionWorker) around(s *session, most int) []*session {
	return around(w.rng, s, w.sessions.all[s.table.index], most)
}

func namesOf(all []*session) []string {
	names := make([]string, len(all))
	for i, s := range all {
		names[i] = s.name
	}
	return names
}

func (w *sessionWorker) get(s *session) {
	began := mono.Now()
	entry, err := w.cache(s).GetEntry(w.ctx, s.name)
	if err != nil && !errors.Is(err, tiered.ErrMiss) {
		w.checker.wrong("GetEntry of %s failed: %v", s.key, err)
		return
	}
	w.note("GetEntry", s, began, entry)
}

func (w *sessionWorker) getEntries(s *session) { w.read(w.around(s, maxBatch)) }

func (w *sessionWorker) read(all []*session) {
	began := mono.Now()
	entries, err := w.cache(all[0]).GetEntries(w.ctx, namesOf(all))
	if err != nil {
		w.checker.wrong("GetEntries of %s failed: %v", all[0].key, err)
		return
	}
	for _, s := range all {
		w.note("GetEntries", s, began, entries[s.name])
	}
}

func (w *sessionWorker) note(method string, s *session, began mono.Time, entry tiered.Entry[value]) {
	v := entry.Value
	switch {
	case entry.Offline:
		w.counts.Offline++
		return
	case v.Version == 0:
		w.counts.Missing++
	case v.Row != s.serial:
		w.checker.wrong("%s of %s, which is row %d, got %+v", method, s.key, s.serial, v)
		return
	case !v.scribble():
		w.checker.wrong("%s of %s got a value that another reader had changed", method, s.key)
	default:
		w.counts.Found++
	}
	w.sessions.saw(sessionRead{s, w.home.id, method, began, mono.Now(), v.Version})
}

// issue makes a new value for each session.
func issue(all ...*session) (map[string]value, map[*session]effect) {
	values, effects := map[string]value{}, map[*session]effect{}
	for _, s := range all {
		version := s.issued.Add(1)
		values[s.name], effects[s] = s.value(version, 0), effect{version: version}
	}
	return values, effects
}

func erasing(all []*session, bumps bool) map[*session]effect {
	effects := map[*session]effect{}
	for _, s := range all {
		effects[s] = effect{erases: true, bumps: bumps}
	}
	return effects
}

func (w *sessionWorker) set(s *session) {
	values, effects := issue(s)
	w.write("Set", s, w.home.sender, effects, func(ctx context.Context) error { return w.cache(s).Set(ctx, s.name, values[s.name]) })
}

func (w *sessionWorker) setMany(s *session) {
	values, effects := issue(w.around(s, maxBatch)...)
	w.write("SetMany", s, w.home.sender, effects, func(ctx context.Context) error { return w.cache(s).SetMany(ctx, values) })
}

func (w *sessionWorker) delete(s *session) {
	by := w.anySender(w.rng, w.home)
	w.write("Delete", s, by, erasing([]*session{s}, false), func(ctx context.Context) error {
		return by.sessionHandles[s.table.index].Delete(ctx, s.name)
	})
}

func (w *sessionWorker) deleteMany(s *session) {
	all := w.around(s, 8)
	w.write("DeleteMany", s, w.home.sender, erasing(all, false), func(ctx context.Context) error {
		return w.cache(s).DeleteMany(ctx, namesOf(all))
	})
}

func (w *sessionWorker) bump(s *session) {
	w.write("Bump", s, w.home.sender, erasing(w.sessions.group(s), true), func(ctx context.Context) error {
		return w.cache(s).Bump(ctx, sessionGroupOf(s.id))
	})
}

func (w *sessionWorker) clear(s *session) {
	w.write("Clear", s, w.home.sender, erasing(w.sessions.all[s.table.index], true), w.cache(s).Clear)
}

// transact holds a logout, which is sometimes of a whole namespace, and then some logins. It commits two times in three.
// What it discards is in no history, so nobody may read it.
func (w *sessionWorker) transact(s *session) {
	ctx, tx := w.home.client.Begin(w.ctx)
	defer tx.Discard()
	cache, effects := w.cache(s), erasing([]*session{s}, false)
	err := cache.Delete(ctx, s.name)
	if w.rng.IntN(8) == 0 {
		err = errors.Join(err, cache.Bump(ctx, sessionGroupOf(s.id)))
		effects = erasing(w.sessions.group(s), true)
	}
	values, logins := issue(w.around(s, 4)[w.rng.IntN(2):]...)
	for one, login := range logins {
		login.erases, login.bumps = effects[one].erases, effects[one].bumps
		effects[one] = login
	}
	err = errors.Join(err, cache.SetMany(ctx, values))
	switch {
	case err != nil:
		w.checker.wrong("a write of %s in a transaction failed: %v", s.key, err)
	case w.rng.IntN(3) > 0:
		w.write("Commit", s, w.home.sender, effects, tx.Commit)
	}
}

// write makes a call, and often reads one of its sessions back at once.
func (w *sessionWorker) write(name string, s *session, by *sender, effects map[*session]effect, send func(context.Context) error) {
	ctx, cancel := dawdleOrHurry(w.ctx, w.rng)
	defer cancel()
	call := &sessionCall{write: write{name: name, instance: by.id}}
	w.sessions.send(call, effects)
	err := send(ctx)
	if err != nil && strings.Contains(err.Error(), "could not be stored") {
		call.refused, err = true, nil
	}
	w.sessions.end(call, by.returned(&call.write, s.key, err))
	w.counts.Writes++
	if w.rng.IntN(2) == 0 {
		w.get(s)
	}
}
