package describe

import (
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/keys"
	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestCensusReadsTheLowestAndWritesTheHighest(t *testing.T) {
	service := keys.NewService("shop")
	home, census := service.Cache("home"), NewCensus(nil, service)
	census.Add(&home, 4)
	start := mono.Now()
	at := func(seconds int) mono.Time { return start.Add(time.Duration(seconds) * time.Second) }
	described := func(copies, until int) line { return line{Cache{Name: "home", Copies: copies}, at(until)} }
	for _, step := range []struct {
		what               string
		now                int
		lines              []line // nil if it learns nothing
		read, write, token int
		sure               bool
	}{
		{"nothing is known", 0, nil, 0, 4, 4, false},
		{"another cache", 1, []line{{Cache{Name: "other", Copies: 6}, at(2)}}, 0, 4, 6, false},
		{"a deploy from none", 3, []line{described(0, 20), described(4, 40)}, 0, 4, 4, true},
		{"it has ended", 21, []line{described(4, 60)}, 4, 4, 4, true},
		{"a deploy of more", 22, []line{described(4, 60), described(8, 65)}, 4, 8, 8, true},
		{"a late reply", 21, []line{described(4, 60)}, 4, 8, 8, true},
		{"Redis has lost the other", 30, []line{described(4, 75)}, 4, 8, 8, true},
		{"which would have expired", 66, []line{described(4, 100)}, 4, 4, 4, true},
		{"cut off", 100, nil, 0, 4, 4, false},
		{"nonsense", 101, []line{described(-1, 110), described(1<<30, 110)}, 0, keys.MaxCopies, keys.MaxCopies, true},
	} {
		now := at(step.now)
		if step.lines != nil {
			census.learn(step.lines, now)
		}
		read, _ := census.ToRead(&home, now)
		write, sure := census.ToWrite(home.Record("acme", "1"), false, now)
		token, _ := census.ToWrite(home.Token, true, now)
		if read != step.read || write != step.write || token != step.token || sure != step.sure {
			t.Errorf("%+v: it reads %d, writes %d, and %d under a token; sure: %v", step, read, write, token, sure)
		}
	}
}
