package doctor

import (
	"strings"
	"testing"
)

func TestInfoGivesAwayWhatBreaksARule(t *testing.T) {
	for info, want := range map[string]string{
		"redis_version:7.4.0\r\nrole:master\r\nmaxmemory_policy:allkeys-lru\r\n": "",
		"redis_version:7.4.0\r\ndragonfly_version:df-v1.30.0\r\n":                "Dragonfly",
		"role:active-replica\r\n":           "active-active",
		"# CRDT\r\ncrdt_gid:1\r\n":          "active-active",
		"maxmemory_policy:volatile-lrm\r\n": allowEviction,
		"maxmemory_policy:allkeys-lrm\r\n":  allowEviction,
	} {
		s, e := settings{}, new(exam)
		s.addInfo(info)
		e.judgeKind(s)
		e.judgeMemory(s)
		var got string
		for _, f := range e.findings {
			got += f.Problem + strings.Join(f.Commands, "\n")
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", info, got, want)
		}
	}
}
