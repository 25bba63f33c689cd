// Package doctor finds what is wrong with a Redis, by trying each thing that the library needs of it.
//
// Invariant: it changes no setting and no data, leaves nothing behind, and needs no more than the least ACL. What it
// cannot see, it reports as a note.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/link"
	"github.com/nearcache/nearcache/internal/run/guard"
)

// Severity is tiered.Severity.
type Severity int

const (
	Note Severity = iota + 1
	Warning
	Error
)

// Finding is tiered.Finding.
type Finding struct {
	Severity Severity
	Server   string
	Problem  string
	Commands []string
}

// Patient is a Redis as one service uses it.
type Patient struct {
	Strict  bool // the service has a strict cache
	Redis   redis.UniversalClient
	Link    *link.Link // over Redis
	Keys    keys.Service
	Timeout time.Duration // of a read
	// Replicas says, for each that Options.Replicas knows, whether it is in use. It is nil without that option.
	Replicas map[string]bool
}

// leastPatience lets a server that is too slow for reads be examined all the same.
const leastPatience = 5 * time.Second

// Examine returns the worst findings first. Its error names the primaries that it could not examine.
func Examine(ctx context.Context, p Patient) ([]Finding, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	type result struct {
		findings []Finding
		err      error
	}
	done := make(chan result, 1)
	// go-redis does not notice a cancellation while it waits for a reply.
	go func() {
		var r result
		defer func() { done <- r }()
		defer guard.Recover(guard.GoRedis, &r.err)
		r.findings, r.err = p.examine(ctx)
		r.findings = append(r.findings, p.judgeReplicaReads()...)
	}()
	select {
	case r := <-done:
		slices.SortStableFunc(r.findings, func(a, b Finding) int {
			return cmp.Or(cmp.Compare(b.Severity, a.Severity), strings.Compare(a.Server, b.Server))
		})
		return r.findings, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p Patient) examine(ctx context.Context) ([]Finding, error) {
	cluster, ok := p.Redis.(*redis.ClusterClient)
	if !ok {
		return p.examineOne(ctx, p.Redis.(*redis.Client), nil)
	}
	var mu sync.Mutex // guards findings and errs
	var findings []Finding
	var errs []error
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		found, err := p.examineOne(ctx, node, cluster)
		mu.Lock()
		defer mu.Unlock()
		findings, errs = append(findings, found...), append(errs, err)
		return nil
	})
	if judge(err) == forbidden {
		o := cluster.Options()
		user := userOf(ctx, &redis.Options{Username: o.Username, CredentialsProvider: o.CredentialsProvider,
			CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider})
		return []Finding{{
			Severity: Error, Server: strings.Join(o.Addrs, ","), Commands: []string{grant(user, clusterRights...)},
			Problem: "The ACL forbids CLUSTER SLOTS, so the client finds no shard. Grant it on every node, then check again.",
		}}, nil
	}
	return findings, errors.Join(append(errs, err)...)
}

// exam is the examination of one primary.
type exam struct {
	Patient
	rdb      *redis.Client
	cluster  *redis.ClusterClient // nil if the client is a plain one
	server   string
	user     string
	patience time.Duration
	findings []Finding
}

func (p Patient) examineOne(ctx context.Context, node *redis.Client, cluster *redis.ClusterClient) (_ []Finding, err error) {
	defer guard.Recover(guard.GoRedis, &err)
	e := &exam{Patient: p, cluster: cluster, patience: max(leastPatience, 10*p.Timeout)}
	e.rdb = node.WithTimeout(e.patience)
	e.rdb.AddHook(once{e.patience})
	opts := node.Options()
	if e.server, e.user = opts.Addr, userOf(ctx, opts); e.server == "FailoverClient" { // go-redis's name for Sentinel's choice
		e.server = "the primary"
	}

	err = e.connect(ctx)
	if judge(err) == forbidden && strings.Contains(err.Error(), "'select'") {
		e.report(Error, fmt.Sprintf("The ACL forbids SELECT, so no connection reaches database %d. Grant it, then check again.", opts.DB),
			grant(e.user, "+select"))
		return e.findings, nil
	}
	if judge(err) != silent {
		err = nil
	}
	for _, step := range []func(context.Context) error{e.tryCommands, e.askLink, e.tryWait, e.readSettings, e.timeRoundTrip} {
		if err == nil {
			err = step(ctx)
		}
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", e.server, err)
	}
	return e.findings, err
}

// connect leaves a live connection in each of go-redis's two pools, of which one is for pipelines.
func (e *exam) connect(ctx context.Context) error {
	if err := link.PassStale(ctx, e.rdb, func() error { return e.rdb.Time(ctx).Err() }); err != nil {
		return err
	}
	return link.PassStale(ctx, e.rdb, func() error {
		_, err := e.rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Time(ctx).Err() })
		return err
	})
}

func (e *exam) report(severity Severity, problem string, commands ...string) {
	e.findings = append(e.findings, Finding{severity, e.server, problem, commands})
}

// askLink reports what the link's survey finds behind a plain client's address.
func (e *exam) askLink(ctx context.Context) error {
	if e.cluster != nil {
		e.Link.AwaitRouting(ctx, link.Write, e.patience)
		if e.Link.HidesShards() {
			e.report(Note, "The Cluster shows one primary, which may hide several shards. That works: writers watch for a failover of any of them.")
		}
		return nil
	}
	// Any command waits for the survey. The trials have named its other refusals, and more exactly.
	e.Link.Do(ctx, link.Beat, e.patience, []link.Op{{Key: e.Keys.Own("probe")}}, make([]link.Reply, 1))
	switch traits := e.Link.Traits(); {
	case errors.Is(traits.Refusal, link.ErrProxy):
		e.report(Error, "Nothing is cached, because "+traits.Refusal.Error()+".")
	case traits.Surveyed && traits.ScriptPerKey:
		e.report(Note, "The address has many hash slots behind it. That works, at the cost of one script for each key written.")
	}
	return nil
}

// timeRoundTrip takes the quickest of several, so that a busy moment is no finding.
func (e *exam) timeRoundTrip(ctx context.Context) error {
	const tries, tripsPerTimeout = 5, 4
	quickest := e.patience
	for range tries {
		began := time.Now()
		if err := e.rdb.Time(ctx).Err(); judge(err) == silent {
			return err
		}
		if quickest = min(quickest, time.Since(began)); tripsPerTimeout*quickest <= e.Timeout {
			return nil
		}
	}
	severity, effect := Warning, "a small delay sends reads to the origin"
	if quickest >= e.Timeout {
		severity, effect = Error, "every read goes to the origin"
	}
	const step = 10 * time.Millisecond
	e.report(severity, fmt.Sprintf("A round trip takes %v and RedisTimeout is %v, so %s. Move closer to Redis, or set Options.RedisTimeout to %v.",
		quickest.Round(time.Microsecond), e.Timeout, effect, (tripsPerTimeout+1)*(quickest+step).Truncate(step)))
	return nil
}
