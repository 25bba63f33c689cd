package admission

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nearcache/nearcache/internal/run/mono"
)

func TestAFloodOfCountsThatOnlyRankLeavesAnotherCachesKeysHot(t *testing.T) {
	const rate, seconds, hotKeys, hotReads = 16_000, 20, 2000, 4
	const window, floodsWindow = 5 * time.Second, time.Hour
	sketches, _ := Split(2 << 20)
	random := rand.New(rand.NewPCG(1, 2))
	hashes := make([]uint64, hotKeys)
	for i := range hashes {
		hashes[i] = random.Uint64()
	}
	var hot, reads int
	for n := range rate * seconds {
		now := mono.Time(time.Hour + time.Duration(n)*time.Second/rate)
		sketches.Ranking.Add(random.Uint64(), 2, now, floodsWindow)
		if n%5 != 0 { // each hot key is read eight times in its window
			continue
		}
		count := sketches.Deciding.Add(hashes[n/5%hotKeys], 1, now, window)
		if n > rate*seconds/2 {
			reads++
			if Hot(count, hotReads) {
				hot++
			}
		}
	}
	if hot < reads*95/100 {
		t.Errorf("%d of %d reads of hot keys were taken for such", hot, reads)
	}
}

func TestEveryHitOfASeldomReadKeyIsCountedUnlessNothingHangsOnIt(t *testing.T) {
	const count = 2
	deciding, reported, neither := SampleEvery(count, false, false), SampleEvery(count, true, true), SampleEvery(count, false, true)
	if deciding > 1 || reported > 1 || neither <= 1 {
		t.Errorf("one hit in %v is counted where that decides, in %v where it is reported, and otherwise in %v", deciding, reported, neither)
	}
}
