package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	plainScript = "return 1"
	plainSHA    = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
	timeScript  = "return redis.call('TIME')"
	probeLife   = 10_000 // milliseconds; for when DEL is forbidden
	spreadKeys  = 32
)

// trial is one command that the library needs, and what the server said to it.
type trial struct {
	name string // as an ACL spells it
	err  error
}

// ownKey makes up a key that this primary holds.
func (e *exam) ownKey(ctx context.Context) (string, error) {
	const enough = 1 << 20 // to find a primary with one slot
	stem := e.Keys.Own("probe:" + rand.Text())
	if e.cluster == nil {
		return stem, nil
	}
	for i := range enough {
		key := stem + strconv.Itoa(i)
		if node, err := e.cluster.MasterForKey(ctx, key); err != nil || node.Options().Addr == e.server {
			return key, err
		}
	}
	return "", errors.New("it no longer holds any slot")
}

func (e *exam) tryCommands(ctx context.Context) error {
	key, err := e.ownKey(ctx)
	if err != nil {
		return err
	}
	pipe := e.rdb.Pipeline()
	cmds := []*redis.Cmd{
		pipe.Do(ctx, "set", key, "", "px", probeLife), pipe.Do(ctx, "get", key), pipe.Do(ctx, "mget", key),
		pipe.Do(ctx, "getex", key), pipe.Do(ctx, "getrange", key, 0, 0),
		pipe.Do(ctx, "pttl", key), pipe.Do(ctx, "pexpire", key, probeLife), pipe.Do(ctx, "del", key), pipe.Do(ctx, "time"),
		pipe.Do(ctx, "eval", plainScript, 1, key), pipe.Do(ctx, "evalsha", plainSHA, 1, key),
		// Not on the bus itself, where a message that is not understood drops every local copy.
		pipe.Do(ctx, "publish", e.Keys.Own("bus:check"), ""),
	}
	scriptTime := pipe.Do(ctx, "eval", timeScript, 1, key)
	// An ACL is asked before the slot is, so any node can answer for this key.
	record := pipe.Do(ctx, "getex", e.prefix()+"check:#"+rand.Text())
	if e.cluster != nil {
		cmds = append(cmds, pipe.Do(ctx, "asking"), pipe.Do(ctx, "cluster", "slots"), pipe.Do(ctx, "command"))
	}
	var spread []*redis.Cmd // over the slots, of which one node of a Cluster holds only some
	for i := 0; e.cluster == nil && i < spreadKeys; i++ {
		spread = append(spread, pipe.Do(ctx, "get", e.Keys.Own("probe:"+rand.Text())))
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error

	var trials []trial
	for _, cmd := range cmds {
		if judge(cmd.Err()) == silent {
			return cmd.Err()
		}
		trials = append(trials, trial{strings.ReplaceAll(cmd.FullName(), " ", "|"), cmd.Err()})
	}
	if err = e.subscribe(ctx); judge(err) == silent {
		return err
	}
	trials = append(trials, trial{"subscribe", err})

	if slices.ContainsFunc(spread, func(cmd *redis.Cmd) bool { return redis.HasErrorPrefix(cmd.Err(), "MOVED") }) {
		e.report(Error, "The server is one node of a Cluster. Connect with redis.NewClusterClient.")
	}
	e.judgeState(trials)
	e.judgeCommands(trials)
	e.judgePatterns(trials, record.Err())
	if v := judge(scriptTime.Err()); v != allowed && v != failed && works(trials, "eval") && works(trials, "time") {
		e.report(Error, fmt.Sprintf("The server refuses TIME in a script (%v), so nothing can be cached. Use a server that allows it.", scriptTime.Err()))
	}
	return nil
}

func (e *exam) subscribe(ctx context.Context) error {
	sub := e.rdb.Subscribe(ctx)
	defer sub.Close()
	if err := sub.Subscribe(ctx, e.Keys.Own("bus:"+strconv.Itoa(e.rdb.Options().DB))); err != nil {
		return err
	}
	_, err := sub.ReceiveTimeout(ctx, e.patience)
	return err
}

func named(trials []trial, v verdict) (names []string) {
	for _, t := range trials {
		if judge(t.err) == v {
			names = append(names, t.name)
		}
	}
	return names
}

func works(trials []trial, name string) bool { return slices.Contains(named(trials, allowed), name) }

// loss says what it costs to go without some commands.
func loss(names ...string) (Severity, string) {
	if slices.Equal(names, []string{"getex"}) {
		return Warning, "the library spends other commands in its place"
	}
	return Error, "the library cannot work in full"
}

func (e *exam) judgeCommands(trials []trial) {
	if names := named(trials, forbidden); names != nil {
		rights := make([]string, len(names))
		for i, name := range names {
			rights[i] = "+" + name
		}
		severity, effect := loss(names...)
		e.report(severity, fmt.Sprintf("The ACL forbids %s, so %s.", strings.ToUpper(strings.Join(names, ", ")), effect), grant(e.user, rights...))
	}
	for _, t := range trials {
		if judge(t.err) == missing {
			severity, effect := loss(t.name)
			said, _, _ := strings.Cut(t.err.Error(), ", with args")
			e.report(severity, fmt.Sprintf("The server does not run %s (%s), so %s. Use Redis 6.2 or later, or Valkey, with no "+
				"rename-command for it and no proxy in between.", strings.ToUpper(t.name), said, effect))
		}
	}
}

func (e *exam) judgePatterns(trials []trial, record error) {
	pattern := literal(e.prefix()) + "*"
	switch {
	case named(trials, keyForbidden) != nil:
		e.report(Error, "The ACL forbids the service's keys, so nothing can be cached.", grant(e.user, "~"+pattern))
	case judge(record) == keyForbidden:
		e.report(Warning, "The ACL allows only some of the service's keys, so a cache that it leaves out cannot work.", grant(e.user, "~"+pattern))
	}
	// SUBSCRIBE tried the bus itself. PUBLISH tried a neighbour, which an ACL may rightly leave out.
	if named(trials, channelForbidden) != nil && !works(trials, "subscribe") {
		e.report(Error, "The ACL forbids the bus's channel, so other instances see a write only after MaxStaleness.",
			grant(e.user, "&"+literal(e.Keys.Own("bus:"))+"*"))
	}
}

// judgeState reports each reason for which the server turned down commands that it knows and allows.
func (e *exam) judgeState(trials []trial) {
	seen := map[string]bool{}
	for _, t := range trials {
		if judge(t.err) != failed {
			continue
		}
		code, _, _ := strings.Cut(t.err.Error(), " ")
		if seen[code] {
			continue
		}
		switch seen[code] = true; code {
		case "READONLY", "MASTERDOWN":
			e.report(Error, "The server is a replica, which takes no writes and is never read. Point the client at the primary.")
		case "MOVED", "ASK": // a Cluster client follows these
		case "NOREPLICAS":
			e.report(Error, "The primary has fewer replicas than min-replicas-to-write, so it takes no writes and is not read. "+
				"Bring a replica back, or lift the rule once you are sure that no other server has become the primary.",
				"CONFIG SET min-replicas-to-write 0")
		case "OOM":
			e.report(Error, "The server is out of memory and evicts nothing, so no new value is stored. Raise maxmemory, or allow eviction.", allowEviction)
		case "MISCONF":
			e.report(Error, "The server cannot save to disk, and takes no writes until it can.", "CONFIG SET stop-writes-on-bgsave-error no")
		default:
			e.report(Error, fmt.Sprintf("The server answers %s with: %v", strings.ToUpper(t.name), t.err))
		}
	}
}

// prefix is what all of the service's keys begin with.
func (e *exam) prefix() string { return strings.TrimSuffix(e.Keys.Own(""), "#") }
