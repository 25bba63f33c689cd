// Command bench is nearcache's load harness. It runs the same work as plain cache-aside, as nearcache without its
// local tier, and as nearcache, and judges every read against the origin. See bench/README.md, or run it with -h.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/nearcache/nearcache/bench/internal/cli"
)

var faultScenarios = []cli.Command{
	{Name: "counters", About: "views counted in the database, with INCRBY, and with a counter; has its own flags", Run: runCounters},
	{Name: "replicas", About: "hits by server, without and with Options.Replicas, on servers of its own; has its own flags", Run: runReplicas},
	{Name: "copies", About: "one hot key's reads by shard, without key copies and with them; has its own flags", Run: runCopies},
	{Name: "chaos", About: "random faults on servers of its own, with every read checked; has its own flags", Run: runChaos},
	{Name: "outage", About: "a server of its own goes dark under steady load; has its own flags", Run: runOutage},
	{Name: "overload", About: "up to ten times the reads that an instance can serve; has its own flags", Run: runOverload},
}

func main() {
	logging.Disable() // faults are in the report, and go-redis's own lines would break up the progress bar
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdout, os.Stderr, faultScenarios...))
}
