package integration_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/nearcache/nearcache/internal/test/testbed"
	"github.com/nearcache/nearcache/tiered"
)

// wellSet makes a server in which Check finds nothing, unless more says otherwise.
func wellSet(more ...string) []string {
	return append([]string{"--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"}, more...)
}

func asShop(c *config) { c.Client.Username, c.Client.Password = "shop", "secret" }

func (in *instance) findings() []tiered.Finding {
	in.t.Helper()
	found, err := in.client.Check(in.ctx)
	check(in.t, err)
	return found
}

// wantFinding returns the one finding of this severity, which must have these words.
func wantFinding(t *testing.T, found []tiered.Finding, severity tiered.Severity, words ...string) tiered.Finding {
	t.Helper()
	matches := slices.DeleteFunc(slices.Clone(found), func(f tiered.Finding) bool { return f.Severity != severity })
	if len(matches) != 1 || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(matches[0].String(), word) }) {
		t.Fatalf("got %v, want one %v with %q", found, severity, words)
	}
	return matches[0]
}

func wantNothingAbove(t *testing.T, found []tiered.Finding, severity tiered.Severity) {
	t.Helper()
	if len(found) > 0 && found[0].Severity > severity {
		t.Fatalf("got %v", found)
	}
}

// mend types the findings' commands on their servers.
func mend(t *testing.T, found ...tiered.Finding) {
	t.Helper()
	for _, f := range found {
		admin := redis.NewClient(&redis.Options{Addr: f.Server})
		defer admin.Close()
		for _, command := range f.Commands {
			var args []any
			for _, word := range regexp.MustCompile(`"(\\.|[^"])*"|\S+`).FindAllString(command, -1) {
				if unquoted, err := strconv.Unquote(word); err == nil {
					word = unquoted
				}
				args = append(args, word)
			}
			if err := admin.Do(t.Context(), args...).Err(); err != nil {
				t.Fatalf("%s: %v", command, err)
			}
		}
	}
}

func setShop(t *testing.T, admin *redis.Client, rules ...string) {
	t.Helper()
	check(t, admin.ACLSetUser(t.Context(), "shop", strings.Fields(strings.Join(rules, " "))...).Err())
}

func TestCheckOfAHealthyServerFindsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, wellSet()...)
	f := newFleet(t, server, 2)
	a, b := f.pair()
	id := f.origin.seed(1, 4900)[0]
	b.want(id, 4900)
	wantNothingAbove(t, a.findings(), 0)
	equal(t, "probe keys", len(server.Admin().Keys(t.Context(), "shop:#probe*").Val()), 0)
	f.settle()
	b.want(id, 4900, tiered.SourceLocal)
}

func TestCheckMendsSettings(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, wellSet()...)
	in := newFleet(t, server, 1).instances[0]
	for _, setting := range [][3]string{
		{"maxmemory-policy", "noeviction", "noeviction"}, {"maxmemory-policy", "volatile-ttl", "tombstones"},
		{"maxmemory-policy", "allkeys-lfu", "tombstones"}, {"maxmemory", "0", "maxmemory is not set"},
		{"save", "3600 1", "Persistence"}, {"appendonly", "yes", "Persistence"},
	} {
		check(t, server.Admin().ConfigSet(t.Context(), setting[0], setting[1]).Err())
		mend(t, wantFinding(t, in.findings(), tiered.SeverityWarning, setting[2], server.Addr()))
		wantNothingAbove(t, in.findings(), 0)
	}

	check(t, server.Admin().ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
	mend(t, wantFinding(t, in.findings(), tiered.SeverityError, "fewer replicas"))
	wantNothingAbove(t, in.findings(), 0)

	check(t, server.Admin().SetRange(t.Context(), "filler", 16<<20, "x").Err())
	check(t, server.Admin().Expire(t.Context(), "filler", time.Hour).Err())
	check(t, server.Admin().ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	check(t, server.Admin().ConfigSet(t.Context(), "maxmemory", "12mb").Err())
	mend(t, wantFinding(t, in.findings(), tiered.SeverityError, "out of memory"))
	testbed.Eventually(t, "eviction to make room", func() bool { return len(in.findings()) == 0 })
}

func TestCheckMendsEachMissingRight(t *testing.T) {
	t.Parallel()
	server := testbed.RunServer(t, wellSet()...)
	least := documentedRules(t, 0)
	setShop(t, server.Admin(), least)
	f := newFleet(t, server, 1, asShop)
	in := f.instances[0]
	wantNothingAbove(t, in.findings(), tiered.SeverityNote)

	for rule := range strings.FieldsSeq(least) {
		name, isCommand := strings.CutPrefix(rule, "+")
		if !isCommand || name == "select" {
			continue
		}
		severity := tiered.SeverityError
		if name == "getex" {
			severity = tiered.SeverityWarning
		}
		setShop(t, server.Admin(), "-"+name)
		mend(t, wantFinding(t, in.findings(), severity, "forbids "+strings.ToUpper(name)+",", "ACL SETUSER shop "+rule))
		wantNothingAbove(t, in.findings(), tiered.SeverityNote)
	}

	setShop(t, server.Admin(), "resetkeys ~other:*")
	mend(t, wantFinding(t, in.findings(), tiered.SeverityError, "~shop:*"))
	setShop(t, server.Admin(), "resetkeys ~shop:#*")
	mend(t, wantFinding(t, in.findings(), tiered.SeverityWarning, "only some", "~shop:*"))
	setShop(t, server.Admin(), "resetchannels")
	mend(t, wantFinding(t, in.findings(), tiered.SeverityError, "&shop:#bus:*"))
	setShop(t, server.Admin(), "resetchannels &shop:#bus:0")
	wantNothingAbove(t, in.findings(), tiered.SeverityNote)

	setShop(t, server.Admin(), least, "-select")
	elsewhere := f.start(func(c *config) { c.Client.DB = 3 })
	mend(t, wantFinding(t, elsewhere.findings(), tiered.SeverityError, "SELECT"))
	wantNothingAbove(t, elsewhere.findings(), tiered.SeverityNote)

	odd := f.start(func(c *config) { c.Options.Service = `my "shop" [*]: é` })
	found := odd.findings()
	mend(t, found[:len(found)-1]...)
	wantNothingAbove(t, odd.findings(), tiered.SeverityNote)
}

func TestCheckSaysWhatItCouldNotSee(t *testing.T) {
	t.Parallel()
	t.Run("ACL", func(t *testing.T) {
		server := testbed.RunServer(t, wellSet("--maxmemory-policy", "noeviction")...)
		setShop(t, server.Admin(), documentedRules(t, 0))
		in := newFleet(t, server, 1, asShop).instances[0]
		found := in.findings()
		wantNothingAbove(t, found, tiered.SeverityNote)
		mend(t, wantFinding(t, found, tiered.SeverityNote, "forbids CONFIG GET", "forbids INFO", "maxmemory-policy", "save", "min-replicas-to-write"))
		found = in.findings()
		wantFinding(t, found, tiered.SeverityWarning, "noeviction")
		equal(t, "findings", len(found), 1)
	})
	t.Run("no CONFIG", func(t *testing.T) {
		server := testbed.RunServer(t, wellSet("--maxmemory-policy", "noeviction", "--rename-command", "CONFIG", "")...)
		found := newFleet(t, server, 1).instances[0].findings()
		wantFinding(t, found, tiered.SeverityWarning, "noeviction") // from INFO
		if note := wantFinding(t, found, tiered.SeverityNote, "does not answer CONFIG GET", "save"); strings.Contains(note.Problem, "maxmemory") {
			t.Errorf("INFO shows what this calls unseen: %v", note)
		}
	})
	t.Run("miniredis", func(t *testing.T) {
		found := newFleet(t, testbed.RunEmbedded(t), 1).instances[0].findings()
		wantNothingAbove(t, found, tiered.SeverityNote)
		wantFinding(t, found, tiered.SeverityNote, "Could not see")
	})
}

func TestCheckNamesWhatAServerLacks(t *testing.T) {
	t.Parallel()
	noScriptTime := func(c testbed.Command) string {
		if c[0] == "eval" && strings.Contains(c[1], "'TIME'") {
			return "ERR this script is not allowed"
		}
		return ""
	}
	for _, c := range []struct {
		start    func(*testing.T) testbed.Redis
		severity tiered.Severity
		words    string
	}{
		{func(t *testing.T) testbed.Redis {
			return testbed.RunServer(t, wellSet("--rename-command", "GETEX", "")...)
		}, tiered.SeverityWarning, "not run GETEX"},
		{func(t *testing.T) testbed.Redis { return testbed.RunServer(t, "--rename-command", "EVAL", "") }, tiered.SeverityError, "not run EVAL"},
		{func(t *testing.T) testbed.Redis { return testbed.RunGateway(t, noScriptTime) }, tiered.SeverityError, "TIME in a script"},
		{func(t *testing.T) testbed.Redis { return testbed.RunGateway(t, nil) }, tiered.SeverityError, "routes a script by its first key"},
		{func(t *testing.T) testbed.Redis { return testbed.RunOneAddress(t) }, tiered.SeverityNote, "many hash slots"},
	} {
		t.Run(c.words, func(t *testing.T) { wantFinding(t, newFleet(t, c.start(t), 0).start().findings(), c.severity, c.words) })
	}
}

func TestCheckKnowsAReplicaAndMendsItsPrimary(t *testing.T) {
	t.Parallel()
	primary := testbed.RunServer(t, wellSet()...)
	replica := testbed.RunServer(t, wellSet(append([]string{"--replicaof"}, strings.Split(primary.Addr(), ":")...)...)...)
	check(t, replica.CatchUp(t.Context(), primary))
	wantFinding(t, newFleet(t, replica, 0).start().findings(), tiered.SeverityError, "is a replica")

	in := newFleet(t, primary, 1).instances[0]
	found := in.findings()
	equal(t, "findings", len(found), 2)
	wantFinding(t, found[:1], tiered.SeverityWarning, "CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-max-lag 2")
	wantFinding(t, found[1:], tiered.SeverityWarning, "rdb-del-sync-files")
	mend(t, found...)
	// On a busy machine the replica can be late with its report.
	testbed.Eventually(t, "no findings", func() bool { return len(in.findings()) == 0 })
	check(t, primary.Admin().ConfigSet(t.Context(), "min-replicas-max-lag", "600").Err())
	wantFinding(t, in.findings(), tiered.SeverityWarning, "min-replicas-max-lag is 600", "CONFIG SET min-replicas-max-lag 2")
}

func TestCheckVisitsEveryPrimaryOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testbed.RunCluster(t, false, wellSet("--cluster-require-full-coverage", "no")...)
	var servers []*testbed.Server
	for shard := range len(cluster.Addrs()) {
		server, _, err := cluster.Roles(t.Context(), shard)
		check(t, err)
		setShop(t, server.Admin(), documentedRules(t, 0))
		servers = append(servers, server)
	}
	f := newFleet(t, cluster, 0, asShop)
	unrouted := wantFinding(t, f.start().findings(), tiered.SeverityError, "CLUSTER SLOTS")
	for _, server := range servers {
		unrouted.Server = server.Addr()
		mend(t, unrouted)
	}
	in := f.add()
	found := in.findings()
	wantNothingAbove(t, found, tiered.SeverityNote)
	mend(t, found...)
	wantNothingAbove(t, in.findings(), 0)

	for _, server := range servers {
		setShop(t, server.Admin(), "-pttl -asking")
		check(t, server.Admin().ConfigSet(t.Context(), "cluster-require-full-coverage", "yes").Err())
		found = in.findings()
		mend(t, wantFinding(t, found, tiered.SeverityError, server.Addr(), "+pttl +asking"),
			wantFinding(t, found, tiered.SeverityWarning, server.Addr(), "One dead shard"))
	}
	wantNothingAbove(t, in.findings(), 0)
	wantFinding(t, newFleet(t, servers[0], 0).start().findings(), tiered.SeverityError, "NewClusterClient")

	setShop(t, servers[0].Admin(), "-pttl")
	servers[1].Kill()
	found, err := in.client.Check(t.Context())
	wantFinding(t, found, tiered.SeverityError, servers[0].Addr())
	if !strings.Contains(fmt.Sprint(err), servers[1].Addr()) {
		t.Errorf("the error does not name the dead primary: %v", err)
	}
}

func TestCheckComparesARoundTripWithRedisTimeout(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testbed.RunServer(t, wellSet()...), 0)
	in := f.start(redisTimeout(20 * time.Millisecond))
	in.proxy.Delay(25 * time.Millisecond)
	wantFinding(t, in.findings(), tiered.SeverityError, "RedisTimeout is 20ms", "set Options.RedisTimeout to")

	in = f.start(redisTimeout(time.Second))
	in.proxy.Delay(260 * time.Millisecond)
	wantFinding(t, in.findings(), tiered.SeverityWarning, "RedisTimeout is 1s")
}

func TestCheckEndsWithItsContext(t *testing.T) {
	t.Parallel()
	in := newFleet(t, testbed.RunEmbedded(t), 1).instances[0]
	in.proxy.Blackhole()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	if _, err := in.client.Check(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
