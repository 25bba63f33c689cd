package testbed

import (
	"context"
	"testing"
)

// StartOneAddress starts a Cluster of one node that owns every slot. Its plain client meets what a managed Redis with
// many shards behind one address shows: no command may span slots. It keeps its slots across a Restart.
func StartOneAddress(args ...string) (*Server, error) {
	s, err := StartServer(append([]string{"--cluster-enabled", "yes"}, args...)...)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	if err = s.admin.ClusterAddSlotsRange(ctx, 0, Slots-1).Err(); err == nil {
		err = s.AwaitServing(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// AwaitServing waits until the server takes reads, which a Cluster node does two seconds after its start.
func (s *Server) AwaitServing(ctx context.Context) error {
	return await(ctx, "the server to serve", func(ctx context.Context) error { return s.admin.Exists(ctx, "any").Err() })
}

// RunOneAddress is StartOneAddress for the length of a test.
func RunOneAddress(tb testing.TB, args ...string) *Server {
	tb.Helper()
	RequireServer(tb)
	s, err := StartOneAddress(args...)
	return closeLater(tb, s, err)
}

// RunNamed is StartNamed for the length of a test.
func RunNamed(tb testing.TB, args ...string) *Named {
	tb.Helper()
	RequireServer(tb)
	n, err := StartNamed(args...)
	return closeLater(tb, n, err)
}
