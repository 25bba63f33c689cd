package pgcdcprom_test

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/nearcache/nearcache/contrib/pgcdc"
	pgcdcprom "github.com/nearcache/nearcache/contrib/pgcdc/prometheus"
)

func ExampleNewCollector() {
	var follower *pgcdc.Follower // from pgcdc.New
	prometheus.MustRegister(pgcdcprom.NewCollector(follower))
}
