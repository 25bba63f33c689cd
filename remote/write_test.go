package remote

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// lone.lua takes only a write that comes alone, so the same write in company shows what it must do.
func TestALoneWriteLeavesWhatItWouldInABatch(t *testing.T) {
	testbed.OnEach(t, func(t *testing.T, r testbed.Redis) {
		s, rdb := open(t, r)
		ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		in := func(hours time.Duration) string {
			return strconv.FormatInt(time.Now().Add(hours*time.Hour).UnixMilli(), 10)
		}
		// leave returns the record, its life and the reply, with the write's own times named by their distance from it.
		leave := func(record string, writes ...Write) string {
			rdb.Set(ctx, "k", record, 0)
			if errs, _ := s.Write(ctx, patience, writes); errs[0] != nil {
				t.Fatal(errs[0])
			}
			left := fmt.Sprint(rdb.Get(ctx, "k").Val(), " ", rdb.PTTL(ctx, "k").Val().Round(time.Hour), " ", writes[0].appliedAt/1000)
			at, _ := strconv.ParseInt(strings.Split(left, "|")[3], 10, 64)
			for _, after := range []time.Duration{0, writes[0].Fence, writes[0].Hold} {
				left = strings.ReplaceAll(left, strconv.FormatInt(at+after.Milliseconds(), 10), "+"+after.String())
			}
			return left
		}
		for range 1500 {
			until := func() string { return pick("", in(-1), in(1), in(1), in(5), "9", "10000000000000") }
			record := pick("", "junk", "nc1|", "nc1|", "nc1|", "nc1|", "nc1|", "nc2|")
			if strings.HasPrefix(record, "nc") {
				record += strings.Join([]string{
					pick("", "4.0", "9.0", "9.5", "10.0", "100.0", "1.."), until(), pick("", in(-1), in(-1), in(1)), pick("", "", "", in(-1)), until(),
					pick("||;", "nonce|"+in(1)+"|;", "||;0,v,4.0,"+in(1)+",,0,1:x", "||"),
				}, "|")
			}
			w := Write{Key: "k", Unversioned: random.IntN(8) == 0, Fence: 2 * time.Hour, Hold: 2 * time.Hour}
			w.Floor = Floor{Set: random.IntN(8) > 0, Deleted: random.IntN(2) == 0, Version: 9 + random.Int64N(2)}
			if random.IntN(8) == 0 {
				w.Hold += time.Hour
			}
			if random.IntN(4) == 0 {
				w.unless = time.Now().Add(-2 * time.Hour).UnixMicro()
			}
			if alone, batched := leave(record, w), leave(record, w, Write{Key: "other", Unversioned: true, Hold: time.Minute}); alone != batched {
				t.Fatalf("%+v over %q left\n%s alone, and\n%s in a batch", w, record, alone, batched)
			}
		}
		if errs, _ := s.Write(ctx, patience, []Write{{Key: "brief", Floor: Floor{Set: true}}}); errs[0] != nil {
			t.Errorf("a write with no fence: %v", errs[0])
		}
	})
}

func TestAWriteInTheSameMillisecondAsTheLastHasNoTime(t *testing.T) {
	r := testbed.RunEmbedded(t)
	r.SetTime(time.Now())
	s, _ := open(t, r)
	for _, first := range []bool{true, false} {
		writes := []Write{{Key: "k", Floor: Floor{Set: true}, Fence: time.Minute, Hold: time.Minute}}
		if errs, _ := s.Write(t.Context(), patience, writes); errs[0] != nil || (writes[0].appliedAt != 0) != first {
			t.Errorf("the first: %t; applied at %d, %v", first, writes[0].appliedAt, errs[0])
		}
	}
}
