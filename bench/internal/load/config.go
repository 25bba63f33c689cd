// Package load runs a scenario's work on a fleet of instances, and measures it.
package load

import (
	"context"
	"time"

	"github.com/nearcache/nearcache/bench/internal/origin"
	"github.com/nearcache/nearcache/bench/internal/way"
)

// Config is the size and pace of the work.
type Config struct {
	Instances int
	Workers   int // on each instance

	Keys          int
	ValueSize     int
	Skew          float64
	Groups        int // namespaces or tenants
	Batch         int
	OriginLatency time.Duration

	WriteShare float64 // of requests
	WriteRate  float64 // further writes a second
	Rate       float64 // requests a second; zero is as fast as the workers can go

	Cold     bool // skips Plan.Fill and the warm-up
	Warmup   time.Duration
	Duration time.Duration // zero is no limit
	Requests int64         // zero is no limit
	Seed     uint64

	way.Tuning
}

// Plan is a scenario's work for one run.
type Plan struct {
	way.Shape
	// Read and Write each make one request.
	Read, Write func(*Worker)
	// Solo gives every request to the first worker, which may drive the others.
	Solo bool
	// Fill puts rows in Redis before the warm-up. Optional.
	Fill func(*Run) error
	// Begin is the first thing that is measured. Optional.
	Begin func(*Run) error
	// Figures returns what shows the scenario's point. Optional.
	Figures func(*Run, *Result) ([]Figure, error)
}

// Planner adds a scenario's rows to an empty origin. The requests that it plans use ctx.
type Planner func(ctx context.Context, cfg Config, o *origin.Origin) Plan
