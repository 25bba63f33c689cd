package pgcdc

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/redis/go-redis/v9"
)

const (
	receiptLife = 30 * 24 * time.Hour // a slot that nobody has followed for longer starts with a clear
	// hiddenShardReceipts is how many receipts are spread over the slots behind one address, whose shards do not show.
	hiddenShardReceipts = 64
	mostTags            = 1 << 18 // enough to hit every hash slot
)

//go:embed receipt.lua
var receiptLua string

// receipt says that its shard has had the writes of every change up to position, and the clears that led to these shapes.
// It vouches for no rule whose shape it leaves out.
// Replication keeps order, so a replica or a snapshot that has the receipt has them too.
type receipt struct {
	position pglogrepl.LSN
	shapes   shapes
}

// digits has a fixed width, since Lua has no 64-bit integers and compares it as text.
func digits(position pglogrepl.LSN) string { return fmt.Sprintf("%020d", uint64(position)) }

func (m receipt) String() string {
	return "nc1|" + digits(m.position) + "|" + strings.Join(m.shapes, ",")
}

// parseReceipt returns the zero receipt, which vouches for nothing, for anything else.
func parseReceipt(text string) receipt {
	fields := strings.Split(text, "|")
	if len(fields) < 3 || fields[0] != "nc1" {
		return receipt{}
	}
	position, err := strconv.ParseUint(fields[1], 10, 64)
	if err != nil {
		return receipt{}
	}
	return receipt{pglogrepl.LSN(position), strings.Split(fields[2], ",")}
}

// escaper spells a service as it is in every key of Redis: see docs/reference/formats.md.
var escaper = strings.NewReplacer("%", "%25", ":", "%3A", "{", "%7B", "}", "%7D", "#", "%23")

// receiptPrefix is among the keys of one of the rules' services, so that their ACL covers it.
func receiptPrefix(rules []*rule, history, slot string) string {
	first := slices.MinFunc(rules, func(a, b *rule) int { return cmp.Compare(a.cache.service, b.cache.service) })
	return escaper.Replace(first.cache.service) + ":#pgcdc:" + history + ":" + slot + ":"
}

// errDoubt means that writes since the receipts were read may be gone.
var errDoubt = errors.New("the receipts are in doubt")

// receipts keeps a receipt on each shard of Redis. One goroutine at a time uses it.
//
// A receipt must be written by the server that took the writes before it. Otherwise:
//
//  1. The primary takes a receipt, which reaches its replica, and then a write, which does not.
//  2. The replica is promoted. It has the last receipt, and takes the next, which vouches for the lost write.
//
// The least ACL has no command that names a server. But a script is not replicated. So read loads one that no other
// server has, and write runs it by its digest alone: a new primary answers NOSCRIPT.
type receipts struct {
	rdb      redis.UniversalClient
	prefix   string
	patience time.Duration

	script  *redis.Script
	keys    []string      // where the receipts were last written
	written pglogrepl.LSN // and with what position
	next    []string      // where they belong, as of the last read
}

func newReceipts(rdb redis.UniversalClient, prefix string, redisTimeout time.Duration) *receipts {
	return &receipts{rdb: rdb, prefix: prefix, patience: 10 * cmp.Or(redisTimeout, 100*time.Millisecond), script: unseenScript()}
}

func unseenScript() *redis.Script { return redis.NewScript(receiptLua + "-- " + rand.Text()) }

// read returns the receipts, and notes which servers hold them.
func (m *receipts) read(ctx context.Context) (found []receipt, err error) {
	if m.next, err = m.place(ctx); err != nil {
		return nil, err
	}
	// After resharding, the old keys are the ones that know.
	telling := m.keys
	if telling == nil {
		telling = m.next
	}
	keys := including(telling, m.next...)
	found, err = m.run(ctx, m.script.EvalSha, keys, "", "")
	if errors.Is(err, errDoubt) {
		m.script = unseenScript() // a former primary may come back
		found, err = m.run(ctx, m.script.Eval, keys, "", "")
	}
	if err != nil {
		return nil, err
	}
	return found[:len(telling)], nil
}

// begin writes the first receipts after a read. With overrule, it replaces ones that are further on.
func (m *receipts) begin(ctx context.Context, first receipt, overrule bool) error {
	least := digits(0)
	if overrule {
		least = ""
	}
	if _, err := m.run(ctx, m.script.EvalSha, m.next, first.String(), least); err != nil {
		return err
	}
	m.keys, m.written = m.next, first.position
	return nil
}

// advance moves the receipts on. A receipt that the same server no longer has was evicted or flushed, which undoes no write.
func (m *receipts) advance(ctx context.Context, to receipt) error {
	found, err := m.run(ctx, m.script.EvalSha, m.keys, to.String(), digits(m.written))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(found, func(f receipt) bool { return f.position != 0 && f.position < m.written }) {
		return fmt.Errorf("%w: one has gone back", errDoubt)
	}
	m.written = to.position
	if _, cluster := m.rdb.(*redis.ClusterClient); !cluster {
		return nil
	}
	keys, err := m.place(ctx)
	if err == nil && !slices.Equal(keys, m.keys) {
		return fmt.Errorf("%w: slots have moved", errDoubt)
	}
	return err
}

type evaluator func(ctx context.Context, c redis.Scripter, keys []string, args ...any) *redis.Cmd

// run runs the script on each key, and returns the receipts that it found.
func (m *receipts) run(ctx context.Context, eval evaluator, keys []string, next, least string) ([]receipt, error) {
	return within(ctx, m.patience, func(ctx context.Context) (found []receipt, err error) {
		pipe := m.rdb.Pipeline()
		var cmds []*redis.Cmd
		for _, key := range keys {
			cmds = append(cmds, eval(ctx, pipe, []string{key}, next, least, receiptLife.Milliseconds()))
		}
		_, err = pipe.Exec(ctx)
		if cluster, ok := m.rdb.(*redis.ClusterClient); ok && err != nil {
			cluster.ReloadState(ctx) // a replica may have taken over, and a dead primary redirects nobody
		}
		for _, cmd := range cmds {
			if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
				return nil, fmt.Errorf("%w: another server answers, or it has restarted", errDoubt)
			}
			text, _ := cmd.Val().(string)
			found = append(found, parseReceipt(text))
		}
		return found, err
	})
}

// place returns a key on each shard. Every follower chooses the same, and few moves of slots change them.
func (m *receipts) place(ctx context.Context) ([]string, error) {
	return within(ctx, m.patience, func(ctx context.Context) (keys []string, err error) {
		if cluster, ok := m.rdb.(*redis.ClusterClient); ok {
			return m.placeOnCluster(ctx, cluster)
		}
		err = m.rdb.Eval(ctx, "return 0", []string{m.key(0), m.key(1)}).Err()
		if !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return []string{m.key(0)}, err
		}
		for tag := range hiddenShardReceipts {
			keys = append(keys, m.key(tag))
		}
		return keys, nil
	})
}

func (m *receipts) placeOnCluster(ctx context.Context, cluster *redis.ClusterClient) (keys []string, err error) {
	var ranges []redis.ClusterSlot
	if own := cluster.Options().ClusterSlots; own != nil {
		ranges, err = own(ctx)
	} else {
		ranges, err = cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	}
	if err != nil {
		return nil, err
	}
	ranges = slices.DeleteFunc(slices.Clone(ranges), func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
	for tag := 0; len(ranges) > 0 && tag < mostTags; tag++ {
		slot := hashSlot(strconv.Itoa(tag))
		if i := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= slot && slot <= r.End }); i >= 0 {
			primary := ranges[i].Nodes[0].Addr
			ranges = slices.DeleteFunc(ranges, func(r redis.ClusterSlot) bool { return r.Nodes[0].Addr == primary })
			keys = append(keys, m.key(tag))
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("no node of the cluster has a slot")
	}
	return keys, nil
}

// hashSlot is Redis Cluster's CRC-16 of a hash tag.
func hashSlot(tag string) int {
	var crc uint16
	for i := range len(tag) {
		x := byte(crc>>8) ^ tag[i]
		x ^= x >> 4
		crc = crc<<8 ^ uint16(x)<<12 ^ uint16(x)<<5 ^ uint16(x)
	}
	return int(crc) % 16384
}

func (m *receipts) key(tag int) string { return m.prefix + "{" + strconv.Itoa(tag) + "}" }

var errTimeout = errors.New("no answer from Redis in time")

// within stops waiting for call when ctx or patience ends. go-redis does not let a context reach its socket.
func within[T any](ctx context.Context, patience time.Duration, call func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errTimeout)
	defer cancel()
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil { // which the caller could not, on this goroutine
				err = fmt.Errorf("go-redis or one of its hooks panicked: %v\n\n%s", cause, debug.Stack())
			}
			done <- err
		}()
		result, err = call(ctx)
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
