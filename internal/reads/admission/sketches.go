package admission

import "github.com/nearcache/nearcache/hotkey"

// Sketches count the reads of an instance's caches. Each grows with its use.
type Sketches struct {
	// Deciding is for counts that decide where a key is kept, which takes a cell for each key of a whole Window.
	Deciding *hotkey.Sketch
	// Ranking is for counts that only inform HotKeys. The hottest keys come back before a smaller sketch has lost them.
	// It is apart because such caches tend to have a long LocalTTL, whose counts would outlast and displace those that decide.
	Ranking *hotkey.Sketch
}

// Split divides LocalBytes between the sketches and the tier that holds copies.
func Split(localBytes int64) (_ Sketches, tier int64) {
	const decidingShare, rankingShare, enoughToRank = 32, 128, 64 << 10
	deciding := localBytes / decidingShare
	ranking := max(localBytes/rankingShare, min(deciding, enoughToRank))
	return Sketches{hotkey.NewSketch(deciding), hotkey.NewSketch(ranking)}, localBytes - deciding
}

// Bytes is the memory that they take now.
func (s Sketches) Bytes() int64 { return s.Deciding.Bytes() + s.Ranking.Bytes() }
