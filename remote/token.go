package remote

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/mono"
)

var (
	//go:embed token.lua
	tokenLua    string
	tokenScript = link.Script("token", intentsLua+tokenLua)

	errNoToken = errors.New("no room in Redis for a namespace token (OOM)")
)

// The modes of token.lua.
const (
	extend = "extend"
	ensure = "ensure"
	bump   = "bump"
)

// token is what a reply says of a namespace's token.
type token struct {
	exists   bool
	hash     uint64
	bumpedAt mono.Time

	announcedUntil mono.Time // when its last intent ends
}

// state is to a token what Generation is to a record.
func (t token) state() uint64 {
	if !t.exists {
		return 0
	}
	return t.hash
}

// tokenOf parses once for all the reads of a batch, most of which have the same tokens.
func tokenOf(reply *link.Reply) token {
	parse := func() token {
		id, bumpedAt, ok := parseToken(reply.Text, reply.Clock)
		t := token{exists: ok, hash: xxhash.Sum64String(id), bumpedAt: bumpedAt}
		if strings.Contains(id, intentsMark) {
			_, intents, _ := splitID(id)
			_, ends := openIntents(intents, reply.Clock, nil)
			t.announcedUntil = ends.last
		}
		return t
	}
	if reply.Memo == nil {
		return parse()
	}
	return link.Once(reply.Memo, parse)
}

// parseToken returns a token's id, and when its namespace was last bumped.
func parseToken(text string, clock link.Clock) (id string, bumpedAt mono.Time, ok bool) {
	const prefix, longest = "nc1|", 128
	if !strings.HasPrefix(text, prefix) || len(text) > longest {
		return "", 0, false
	}
	s := scanner{text: text, at: len(prefix), limit: len(text)}
	id = s.field('|', isWord)
	n, digits := number(text[s.at:])
	if s.bad || id == "" || s.at+digits < len(text) {
		return "", 0, false
	}
	return id, clock.Local(1000 * n), true
}

// tokenOps gathers what one round trip asks of tokens, so that each gets one op however many records it has.
type tokenOps struct {
	wants map[string]tokenWant
	sent  mono.Time
}

type tokenWant struct {
	mode string // empty to read it
	life time.Duration
	at   int // among the trip's ops
}

func (t *tokenOps) want(tokens []string, mode string, life time.Duration) {
	if t.wants == nil {
		t.wants = map[string]tokenWant{}
	}
	for _, token := range tokens {
		w := t.wants[token]
		t.wants[token] = tokenWant{mode: cmp.Or(mode, w.mode), life: max(life, w.life)}
	}
}

func (t *tokenOps) appendTo(ops []link.Op) []link.Op {
	t.sent = mono.Now()
	for token, w := range t.wants {
		op := link.Op{Key: token}
		if w.mode != "" {
			op.Verb, op.Args = tokenScript, []string{w.mode, random(), millis(w.life + spareLife), ""}
		}
		w.at = len(ops)
		t.wants[token], ops = w, append(ops, op)
	}
	return ops
}

// stamp gives q its tokens from the trip's replies.
func (t *tokenOps) stamp(q *Query, replies []link.Reply) {
	q.Stamped, q.Stamp, q.BumpedAt, q.tokensAnnouncedUntil = true, 0, 0, 0
	for i, token := range q.Tokens {
		q.addToken(i, &replies[t.wants[token].at])
	}
}

// ensureTokens makes the tokens that queries found missing, and sees that they last for life. Where Redis has no room
// for one, its queries fail.
func (s *Store) ensureTokens(ctx context.Context, class link.Class, until mono.Time, life time.Duration, queries []*Query) {
	var tokens tokenOps
	var lacking []*Query
	for _, q := range queries {
		if q.Err == nil && !q.Stamped {
			tokens.want(q.Tokens, ensure, life)
			lacking = append(lacking, q)
		}
	}
	if len(lacking) == 0 {
		return
	}
	ops := tokens.appendTo(nil)
	replies := make([]link.Reply, len(ops))
	s.link.Do(ctx, class, mono.Until(until), ops, replies)
	s.lives.learn(&tokens, replies)
	for _, q := range lacking {
		tokens.stamp(q, replies)
		if q.Err == nil && !q.Stamped {
			q.Err = errNoToken
		}
	}
}

// spareLife is asked for beyond what a token needs, so that for this long other values need not ask again.
const spareLife = time.Second

// tokenLives remembers how long tokens are known to last. A token must outlive every value that is stamped with it,
// and without this each fill and Set would run token.lua to see to that.
type tokenLives struct {
	mu    sync.Mutex     // guards known
	known [256]tokenLife // by the hash of the token's key; a newcomer takes the place
}

type tokenLife struct {
	key, id uint64 // their hashes
	until   mono.Time
}

func (l *tokenLives) learn(t *tokenOps, replies []link.Reply) {
	for key, w := range t.wants {
		if w.mode == "" {
			continue
		}
		if token := tokenOf(&replies[w.at]); token.exists {
			hash := xxhash.Sum64String(key)
			l.mu.Lock()
			l.known[hash%uint64(len(l.known))] = tokenLife{hash, token.hash, t.sent.Add(w.life + spareLife)}
			l.mu.Unlock()
		}
	}
}

// lasting reports whether tokens are known to last until a given time, provided that they still have this stamp.
func (l *tokenLives) lasting(tokens []string, until mono.Time) (stamp uint64, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range tokens {
		hash := xxhash.Sum64String(key)
		life := &l.known[hash%uint64(len(l.known))]
		if life.key != hash || life.until < until {
			return 0, false
		}
		stamp += life.id
	}
	return stamp, true
}
