package repair

import (
	_ "embed"
	"strconv"
	"strings"
	"time"

	"github.com/nearcache/nearcache/internal/link"
)

var (
	//go:embed pulse.lua
	pulseLua    string
	pulseScript = link.Script("pulse", pulseLua)
	getEx       = link.Command("getex") // unlike GET, it fails on a replica
)

// The modes of pulse.lua.
const (
	beating = "beat"
	closing = "close"
	leaving = "leave"
)

// hindrances explains the words of pulse.lua.
var hindrances = map[string]string{
	"denied": "Redis forbids INFO or WAIT; to allow them, ACL SETUSER <user> +info +wait",
	"old":    "the server is older than Redis 7",
}

// redisTime is microseconds in a shard's clock.
type redisTime int64

func (t redisTime) sub(u redisTime) time.Duration { return time.Duration(t-u) * time.Microsecond }

// pulse is a key on each shard that every sender of the service advances at its heartbeats. A witness tells a sender
// of its own writes. The pulse tells it of a loss whose writer may be gone.
type pulse struct {
	born  redisTime
	beats int64
	at    redisTime

	quietFrom, quietTo redisTime // the last long time with no heartbeat

	left   int64 // senders that shut down soon after a write
	leftAt redisTime
	closed bool // the last heartbeat was its sender's last, so a snapshot of it passes for a clean stop

	restartedAt redisTime // when the shard was last found to have come from disk
	finder      string    // who found that, if the data was saved while a sender ran

	hindrance string // why the server tells nothing
	replicas  int    // as told to a sender that leaves
}

func pulseOp(key, sender, mode string, life time.Duration) link.Op {
	return link.Op{Verb: pulseScript, Key: key, Args: []string{sender, mode, strconv.FormatInt(shallow.Microseconds(), 10), millis(life)}}
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func parsePulse(text string) (pulse, bool) {
	text, ok := strings.CutPrefix(text, format)
	fields := strings.Split(text, "|")
	if !ok || len(fields) != 13 {
		return pulse{}, false
	}
	number := func(i int) int64 {
		n, err := strconv.ParseUint(fields[i], 10, 60)
		ok = ok && err == nil
		return int64(n)
	}
	moment := func(i int) redisTime { return redisTime(number(i)) }
	p := pulse{
		born: moment(0), beats: number(1), at: moment(2), quietFrom: moment(3), quietTo: moment(4), left: number(5), leftAt: moment(6),
		closed: fields[7] == "0", restartedAt: moment(9), finder: fields[10], hindrance: hindrances[fields[12]],
	}
	p.replicas, _ = strconv.Atoi(fields[12]) // none, if the server did not tell
	return p, ok
}

// follows reports whether nothing but heartbeats, if any, lies between was and p.
func (p pulse) follows(was pulse) bool {
	return !p.closed && p.born == was.born && p.beats >= was.beats && p.at >= was.at &&
		p.quietTo == was.quietTo && p.leftAt == was.leftAt && p.restartedAt == was.restartedAt
}

// signs is what else a sender has noticed on a shard since its last heartbeat there.
type signs struct {
	lost     bool // its witness lacked something
	deep     bool // that the journal has forgotten
	vanished bool // its witness was gone, and had stood for more than the journal holds
	farewell bool // the bus said that a writer has shut down
	unseen   bool // its witness lacked the trip on which it first saw the last such shutdown in the pulse
}

// judge says why a shard's loss is beyond repair, if it is, given the pulse before and now. A token that was made at
// since or later is newer than the loss. judge does no I/O.
func judge(was, is pulse, s signs, self string, horizon time.Duration) (why string, since redisTime) {
	const restarted = "Redis has restarted from a snapshot or log"
	if was.born == 0 || is.born > was.born { // the sender is new, or Redis was empty
		switch {
		case is.finder == self && is.restartedAt > was.restartedAt:
			return restarted, is.restartedAt
		case s.deep:
			return whyDeep, is.at
		}
		return "", 0
	}
	older := is.born < was.born
	behind := older || is.beats <= was.beats

	// A quiet time that began long before a heartbeat which this sender saw can only be that heartbeat's loss.
	quietFrom := is.quietFrom
	if quietFrom == was.quietFrom {
		quietFrom = was.quietTo // the shard has only forgotten that an earlier one ended
	}
	switch {
	case is.quietTo > was.quietTo && was.at.sub(quietFrom) > horizon:
		return "Redis has gone back further than a replica lags", was.at
	// Writers that leave after the loss can carry the count past what was lost.
	case was.left > 0 && (older || is.leftAt != was.leftAt && (is.left <= was.left || s.unseen)):
		return "Redis has lost the last moments of a writer that has shut down", was.at
	case is.restartedAt > was.restartedAt && (behind || s.lost || s.farewell):
		return restarted, is.restartedAt
	case behind && (s.deep || s.vanished):
		return whyDeep, was.at
	case s.deep:
		return whyDeep, is.at
	}
	return "", 0
}

const whyDeep = "Redis has lost more writes than the journal holds"
