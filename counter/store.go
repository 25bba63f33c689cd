package counter

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
	"github.com/nearcache/nearcache/internal/run/lua"
)

var (
	errUnknown   = errors.New("this instance is unknown to Redis")
	errSilent    = errors.New("no answer from Redis")
	errRedisFull = fmt.Errorf("in Redis: %w", ErrFull)
)

//go:embed *.lua
var sources embed.FS

type script struct {
	lua.Script
	once bool // go-redis may not send it again
}

func newScript(name string, once bool, uses ...string) script {
	var source []byte
	for _, file := range slices.Concat([]string{"prelude"}, uses, []string{name}) {
		part, _ := sources.ReadFile(file + ".lua")
		source = append(source, part...)
	}
	return script{lua.New("counter-"+name, string(source)), once}
}

// All but join are safe to run twice, and late. A late copy of a join would bring back a member whose sends Redis has
// forgotten, and let late copies of those count again.
var (
	joinScript    = newScript("join", true)
	sendScript    = newScript("send", false)
	turnScript    = newScript("turn", false, "aside")
	renewScript   = newScript("renew", false)
	pendingScript = newScript("pending", false)
	leaveScript   = newScript("leave", false)
)

type command struct {
	*redis.StringSliceCmd
	once bool
}

func (c command) NoRetry() bool { return c.once }

func checkClient(rdb redis.UniversalClient) error {
	if v := reflect.ValueOf(rdb); rdb == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("the Redis client is nil")
	}
	if _, isRing := rdb.(*redis.Ring); isRing {
		return errors.New("the Redis client is a Ring, whose rehashing would count a retry twice: use one server, Sentinel or Cluster")
	}
	return nil
}

// store is a counter's hash in Redis.
type store struct {
	rdb     redis.UniversalClient
	key     string
	timeout time.Duration
}

func newStore(rdb redis.UniversalClient, service, name string, timeout time.Duration) *store {
	return &store{rdb, keys.NewService(service).Own("counter:" + keys.Escape(name)), timeout}
}

// process leaves cmd behind if it fails: by default go-redis lets no context end a wait on the socket.
func (s *store) process(ctx context.Context, cmd redis.Cmder) error {
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	select {
	case err := <-guard.Go(guard.GoRedis, func() error { return s.persist(limited, cmd) }):
		return err
	case <-limited.Done():
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("%w in %v", errSilent, s.timeout)
	}
}

// persist leaves a join to its caller, which has a new token for each attempt.
func (s *store) persist(ctx context.Context, cmd redis.Cmder) error {
	try := func() error { return s.rdb.Process(ctx, cmd) }
	if cmd.NoRetry() {
		return try()
	}
	return link.PassStale(ctx, s.rdb, try)
}

// run returns a reply whose outcome has been taken.
func (s *store) run(ctx context.Context, sc script, token string, args ...string) (outcome string, r *reply, err error) {
	try := func(verb, script string) (command, error) {
		words := append(make([]any, 0, 5+len(args)), verb, script, 1, s.key, token)
		for _, arg := range args {
			words = append(words, arg)
		}
		cmd := command{redis.NewStringSliceCmd(ctx, words...), sc.once}
		return cmd, s.process(ctx, cmd)
	}
	cmd, err := try("evalsha", sc.SHA)
	if lua.Missing(err) {
		cmd, err = try("eval", sc.Source)
	}
	if err != nil {
		return "", nil, err
	}
	r = &reply{words: cmd.Val()}
	switch outcome = r.text(); outcome {
	case "unknown":
		return "", nil, errUnknown
	case "full":
		return "", nil, errRedisFull
	}
	return outcome, r, r.err
}

func (s *store) time(ctx context.Context) (time.Time, error) {
	cmd := redis.NewTimeCmd(ctx, "time")
	if err := s.process(ctx, cmd); err != nil {
		return time.Time{}, err
	}
	return cmd.Val(), nil
}

// receipt names the last send of an instance that Redis has, and the places in it of the sums that overflowed.
type receipt struct {
	seq     uint64
	refused []int
}

// sent answers a send.
type sent struct {
	receipt
	seen    time.Time // when Redis last wrote down that it heard from this instance
	unsaved int64
}

// send adds pairs of a key and a delta, if previous is the last send that Redis has.
func (s *store) send(ctx context.Context, token string, now time.Time, previous, seq uint64, bound int, pairs []string) (sent, error) {
	args := []string{seconds(now), strconv.FormatUint(previous, 10), strconv.FormatUint(seq, 10), strconv.Itoa(bound)}
	_, r, err := s.run(ctx, sendScript, token, append(args, pairs...)...)
	if err != nil {
		return sent{}, err
	}
	answer := sent{r.receipt(), time.Unix(r.number(), 0), r.number()}
	return answer, r.err
}

// held is what Redis has of one key.
type held struct {
	receipt receipt
	sums    []int64
}

func (s *store) pending(ctx context.Context, token, spelled string) (held, error) {
	_, r, err := s.run(ctx, pendingScript, token, spelled)
	if err != nil {
		return held{}, err
	}
	answer := held{receipt: r.receipt()}
	for len(r.words) > 0 {
		answer.sums = append(answer.sums, r.number())
	}
	return answer, r.err
}

// request is the arguments of turn.lua, which describes them.
type request struct {
	offered                     int64
	saved, want, since, stalled string
	now                         time.Time

	// Only for fail.
	failed   string
	patience time.Duration
	bound    int
}

// What a request wants, and how a turn comes out.
const (
	take    = "take"
	retry   = "retry" // a batch that is aside, which needs no lease
	fail    = "fail"
	release = "release"

	idle   = "idle"   // there is nothing to do
	busy   = "busy"   // another instance is saving
	more   = "more"   // the caller is the saver
	last   = "last"   // it is, and every key of one class has now had its turn
	aside  = "aside"  // the batch that failed has been set aside
	undone = "undone" // Redis no longer knows that it gave the caller its last batch
)

// turn answers a request. It has a batch if it has an ID.
type turn struct {
	outcome, beat           string
	unsaved, aside, offered int64
	id                      string
	pairs                   []string
}

// keys spells those of the batch.
func (t turn) keys() (keys []string) {
	for pair := range slices.Chunk(t.pairs, 2) {
		keys = append(keys, pair[0])
	}
	return keys
}

func (s *store) turn(ctx context.Context, token string, q request) (turn, error) {
	args := []string{strconv.FormatInt(q.offered, 10), q.saved, q.want, q.since, q.stalled, seconds(q.now.Add(-memberLife))}
	if q.want == fail {
		args = append(args, q.failed, strconv.FormatInt(q.now.UnixMilli(), 10), strconv.FormatInt(q.patience.Milliseconds(), 10), strconv.Itoa(q.bound))
	}
	outcome, r, err := s.run(ctx, turnScript, token, args...)
	if err != nil {
		return turn{}, err
	}
	t := turn{outcome: outcome, beat: r.text(), unsaved: r.number(), aside: r.number(), offered: r.number()}
	if len(r.words) > 0 {
		t.id, t.pairs = r.words[0], r.words[1:]
	}
	return t, r.err
}

func seconds(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }
