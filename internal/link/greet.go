package link

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"
)

// greeting is a server's first round trip, with as long for the dial as the Redis client allows.
type greeting struct {
	once sync.Once
	done chan struct{}
	err  error // if the server could not be talked to; set before done is closed
}

// AwaitFirstDial waits until the shards of keys have been reached for the first time. The empty key stands for every shard.
// A dial can take longer than a write waits, and a process that lives for one write has no later chance to send it.
//
// It returns an error only to a caller that has spent its one wait here in vain.
func (l *Link) AwaitFirstDial(ctx context.Context, keys iter.Seq[string]) error {
	if l.single != nil && l.single.lastHeard() != 0 || ctx.Err() != nil {
		return nil
	}
	began := time.Now()
	err := l.awaitFirstDial(ctx, keys)
	if errors.Is(ctx.Err(), context.Canceled) || ctx.Err() == nil && time.Since(began) < l.timeouts[Write]/2 {
		return nil
	}
	return err
}

func (l *Link) awaitFirstDial(ctx context.Context, keys iter.Seq[string]) error {
	if err := l.awaitFirstMap(ctx); err != nil {
		return err
	}
	var awaited map[*greeting]bool
	greet := func(key string) {
		if s, err := l.route(key); err == nil && s.lastHeard() == 0 && s.greet() {
			if awaited == nil {
				awaited = map[*greeting]bool{}
			}
			awaited[&s.greeting] = true
		}
	}
	if l.cluster != nil && time.Since(l.started) > 2*l.DialPatience() {
		return nil // a later shard replaces one that has failed, in a process that lives on
	}
	for key := range keys {
		if key != "" {
			greet(key)
			continue
		}
		for _, ending := range l.Shards() {
			greet(ending)
		}
		break
	}
	for g := range awaited {
		select {
		case <-g.done:
			if g.err != nil {
				return g.err
			}
		case <-ctx.Done():
			return ErrTimeout
		}
	}
	return nil
}

// DialPatience is the time for one dial and one round trip.
func (l *Link) DialPatience() time.Duration {
	if l.cluster != nil {
		return l.cluster.Options().DialTimeout + l.timeouts[Write]
	}
	return l.single.node.Options().DialTimeout + l.timeouts[Write]
}

// awaitFirstMap waits for the first attempt at a Cluster's slot map.
func (l *Link) awaitFirstMap(ctx context.Context) error {
	if l.cluster == nil {
		return nil
	}
	select {
	case <-l.triedMap:
		return nil
	default:
	}
	select {
	case <-l.triedMap:
		_, err := l.node(l.opts.ProbeKey)
		return err
	case <-ctx.Done():
	case <-time.After(l.DialPatience() - time.Since(l.started)):
	}
	return errUnmapped
}

// greet reports whether the greeting is under way. Once connected, it waits for a silent server as a write does.
func (s *server) greet() bool {
	g := &s.greeting
	g.once.Do(func() {
		g.done = make(chan struct{})
		s.link.Go(func() {
			defer close(g.done)
			ctx, cancel := context.WithTimeout(s.link.tasks.Context(), s.link.DialPatience())
			defer cancel()
			e := s.newErrand(ctx, Write)
			e.eachReply = s.link.timeouts[Write] / 4 // go-redis tries a handshake in each of two pools, and pauses after each
			if err := s.roundTrip(e, nil, nil, true); unreachable(err) {
				g.err = err
			}
		})
	})
	select {
	case <-g.done:
		return false
	default:
		return true
	}
}
