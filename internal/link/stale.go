package link

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/redis/go-redis/v9"
)

// Repeat lets an op that is marked Once be sent again after its pooled connection turned out to be dead. The first copy
// has most likely not run, but it may have, and may yet.
type Repeat struct {
	// Renew, if not nil, makes the arguments of a plain command's second copy, which then is a command of its own.
	Renew func(args []string) []string
	// Doubts, if not nil, reports whether the first copy may have caused a reply. The op then gets the connection's error.
	Doubts func(text string) bool
}

// Repeats declares how v's ops that are marked Once are sent again.
func (v *Verb) Repeats(r Repeat) *Verb {
	v.repeat = &r
	return v
}

// metStale reports whether err came from a connection that had been closed while it lay in the pool. go-redis finds
// that out before it uses a TCP connection, but not a TLS one, and after a lull its pool may hold nothing else.
func (e *errand) metStale(err error) bool {
	return !e.dialed.Load() && e.received == 0 && severed(err)
}

// PassStale is for a command that does not go through a Link, and may run twice. It repeats try until that is past the
// connections which the server has closed in rdb's pools: go-redis gives up after a few.
func PassStale(ctx context.Context, rdb redis.UniversalClient, try func() error) error {
	err := try()
	if !severed(err) {
		return err
	}
	pools := rdb.PoolStats()
	left := pools.IdleConns + 1
	if pools.PipelineStats != nil {
		left += pools.PipelineStats.IdleConns
	}
	for ; left > 0 && severed(err) && ctx.Err() == nil; left-- {
		err = try()
	}
	return err
}

// severed reports whether err is that of a connection which was open, and which its other end has closed.
func severed(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// renew reports whether calls may all be sent again after a stale connection, and readies them for that.
func renew(calls []*call, cause error) bool {
	for _, c := range calls {
		if c.once && c.verb.repeat == nil {
			return false
		}
	}
	for _, c := range calls {
		if !c.once {
			continue
		}
		c.lost = cause
		if c.verb.repeat.Renew != nil {
			c.args = c.verb.repeat.Renew(c.args)
		}
	}
	return true
}

// doubts reports whether one of the call's answers may be the work of a copy that was lost.
func (c *call) doubts(text string) bool {
	return c.lost != nil && c.verb.repeat.Doubts != nil && c.verb.repeat.Doubts(text)
}
