package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync"
	"time"

	"github.com/nearcache/nearcache/internal/test/testbed"
)

// crowdSize makes a message cost 20 ms of the bus's budget, which is about the longest that marks are held.
const crowdSize = 200

// heldMessage matches a message whose position is that of a batch, as pubsub/send.lua spells it.
var heldMessage = regexp.MustCompile(`^nc1\|\w+\|\d+\|\w+H\d+n\|`)

// crowds is the lane that takes the bus over its budget, so that Redis holds marks back. That excuses nothing.
func (s *servers) crowds() lane {
	return lane{"the bus", 2 * time.Second, []fault{{"crowded bus", s.crowd}}}
}

// crowd stands for a large fleet with one connection: PUBLISH counts each pattern that matches as a listener.
func (s *servers) crowd(ctx context.Context, rng *rand.Rand) error {
	patterns := []string{busKey} // which also takes a Cluster's client to the bus's shard
	for i := 1; i < crowdSize; i++ {
		patterns = append(patterns, fmt.Sprintf("%s:#bus:[0%d]", service, i))
	}
	rdb := s.Client(testbed.ClientOptions{})
	defer rdb.Close()
	crowd := rdb.PSubscribe(ctx, patterns...)
	var hearing sync.WaitGroup
	hearing.Go(func() {
		for message := range crowd.Channel() {
			if message.Pattern == busKey && heldMessage.MatchString(message.Payload) {
				s.round.checker.record(func(f *Findings) { f.HeldMessages++ })
			}
		}
	})
	linger(ctx, rng)
	linger(ctx, rng)
	_ = crowd.Close() // another lane may have killed its server
	hearing.Wait()
	return nil
}
