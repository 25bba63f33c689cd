package doctor

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	// Every key of the library expires, so this policy serves as well as allkeys-lru, and spares what others keep there.
	allowEviction = "CONFIG SET maxmemory-policy volatile-lru"
	// Replicas report once a second, so a limit of 1 would stop a healthy primary.
	wantedLag = 2
)

// wanted is each setting that is judged, and what to tell a user who has to look it up elsewhere.
var wanted = []struct{ name, want string }{
	{"maxmemory", "set"},
	{"maxmemory-policy", "volatile-lru or allkeys-lru"},
	{"save", `""`},
	{"appendonly", "no"},
	{"min-replicas-to-write", "1, with replicas"},
	{"min-replicas-max-lag", strconv.Itoa(wantedLag)},
	{"rdb-del-sync-files", "yes, with replicas"},
	{"cluster-require-full-coverage", "no, on Cluster"},
}

// settings holds what CONFIG GET and INFO showed. Their names do not clash.
type settings map[string]string

func (s settings) number(name string) int64 {
	n, _ := strconv.ParseInt(s[name], 10, 64) // what was not seen is zero
	return n
}

// addInfo takes from INFO the settings that it shows too, since many offerings forbid only CONFIG.
func (s settings) addInfo(info string) {
	for line := range strings.Lines(info) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			s[name] = value
		}
	}
	if policy, ok := s["maxmemory_policy"]; ok {
		s["maxmemory-policy"] = policy
	}
	if enabled, ok := s["aof_enabled"]; ok {
		s["appendonly"] = map[string]string{"0": "no", "1": "yes"}[enabled]
	}
	// This line is there only while the rule is on.
	if _, on := s["min_slaves_good_slaves"]; !on && s["connected_slaves"] != "" {
		s["min-replicas-to-write"] = "0"
	}
}

func (e *exam) readSettings(ctx context.Context) error {
	pipe := e.rdb.Pipeline()
	info := pipe.Info(ctx)
	var gets []*redis.MapStringStringCmd
	for _, w := range wanted {
		gets = append(gets, pipe.ConfigGet(ctx, w.name))
	}
	// A proxy may hang up on a command that it does not know, so any failure only means that nothing was seen.
	if _, _ = pipe.Exec(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	s := settings{}
	s.addInfo(info.Val())
	for _, get := range gets {
		maps.Copy(s, get.Val())
	}
	e.judgeKind(s)
	e.judgeMemory(s)
	e.judgePersistence(s)
	e.judgeReplicas(s)
	if e.cluster != nil && s["cluster-require-full-coverage"] == "yes" {
		e.report(Warning, "One dead shard stops them all.", "CONFIG SET cluster-require-full-coverage no")
	}
	e.noteUnseen(s, gets[0].Err(), info.Err())
	return nil
}

func (e *exam) judgeMemory(s settings) {
	if s["maxmemory"] == "0" {
		const problem = "maxmemory is not set, so a burst of new keys can take all of the machine's memory."
		if half := s.number("total_system_memory") / 2; half > s.number("used_memory") {
			e.report(Warning, problem+" The command allows half of it; give less in a container.", fmt.Sprintf("CONFIG SET maxmemory %dmb", half>>20))
		} else {
			e.report(Warning, problem+" Set it with CONFIG SET maxmemory, with room for the working set.")
		}
	}
	const either = " allkeys-lru will do too, if the server holds nothing that must stay."
	switch policy := s["maxmemory-policy"]; {
	case policy == "noeviction":
		e.report(Warning, "maxmemory-policy is noeviction, so a full server stores no new value."+either, allowEviction)
	case policy == "volatile-ttl" || strings.HasSuffix(policy, "-lfu") || strings.HasSuffix(policy, "-random"):
		e.report(Warning, "maxmemory-policy is "+policy+", which evicts fresh tombstones, and their floors with them."+either, allowEviction)
	case strings.HasSuffix(policy, "-lrm"):
		e.report(Warning, "maxmemory-policy is "+policy+", which goes by the last write. Tokens are read far more than written, so they go "+
			"first, and with each a whole cache or namespace misses."+either, allowEviction)
	}
}

func (e *exam) judgePersistence(s settings) {
	var commands []string
	if s["save"] != "" {
		commands = append(commands, `CONFIG SET save ""`)
	}
	if s["appendonly"] == "yes" {
		commands = append(commands, "CONFIG SET appendonly no")
	}
	if commands != nil {
		e.report(Warning, "Persistence is on, so a restart brings back records from before the latest writes; an empty server is safer. "+
			"If it holds nothing that must last, turn persistence off and remove the files.", commands...)
	}
}

func (e *exam) judgeReplicas(s settings) {
	if s.number("connected_slaves") == 0 {
		return
	}
	setLag := fmt.Sprintf("CONFIG SET min-replicas-max-lag %d", wantedLag)
	switch lag := s.number("min-replicas-max-lag"); {
	case s["min-replicas-to-write"] == "0" || s["min-replicas-max-lag"] == "0":
		e.report(Warning, "Without min-replicas-to-write and min-replicas-max-lag, a primary that is cut off and replaced goes on serving old values "+
			"to the instances beside it. With them, a primary that has no replica left serves nothing, so run two.",
			setLag, "CONFIG SET min-replicas-to-write 1")
	case lag > wantedLag:
		e.report(Warning, fmt.Sprintf("min-replicas-max-lag is %d, so a primary that is cut off serves old values for as many seconds.", lag), setLag)
	}
	if s["rdb-del-sync-files"] == "no" && s["save"] == "" && s["appendonly"] == "no" {
		e.report(Warning, "Replication can leave a snapshot that a restart would load. Set this on the replicas too.", "CONFIG SET rdb-del-sync-files yes")
	}
}

func (e *exam) noteUnseen(s settings, config, info error) {
	var unseen, causes, rights []string
	for _, w := range wanted {
		if _, ok := s[w.name]; !ok {
			unseen = append(unseen, fmt.Sprintf("%s (want %s)", w.name, w.want))
		}
	}
	if _, ok := s["connected_slaves"]; !ok {
		unseen = append(unseen, "whether there are replicas, which call for min-replicas-to-write")
	}
	if unseen == nil {
		return
	}
	for _, source := range []struct {
		name, right string
		err         error
	}{{"CONFIG GET", "+config|get", config}, {"INFO", "+info", info}} {
		if judge(source.err) == forbidden {
			causes, rights = append(causes, "the ACL forbids "+source.name), append(rights, source.right)
		} else if source.err != nil {
			causes = append(causes, "the server does not answer "+source.name)
		}
	}
	if causes == nil {
		causes = []string{"the server does not show them"}
	}
	problem := fmt.Sprintf("Could not see these, because %s: %s.", strings.Join(causes, " and "), strings.Join(unseen, "; "))
	if rights == nil {
		e.report(Note, problem+" Look them up in the provider's console.")
		return
	}
	e.report(Note, problem+" The library needs neither, and CONFIG GET can show passwords, so rather check as another user.", grant(e.user, rights...))
}
