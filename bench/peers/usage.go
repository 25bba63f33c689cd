package main

import (
	"runtime"
	"strconv"
	"strings"
)

var (
	redisCPUPerRead  = metric{"Redis CPU per read", "µs"}
	redisCPUPerWrite = metric{"Redis CPU per write", "µs"}
)

// usage is Redis's own account of its work.
type usage struct {
	commands, publishes, keysFound float64 // commands include those that scripts run
	cpuMicros, bytesOut, memory    float64
}

// usage fails the trial if Redis does not give it.
func (r *rig) usage() usage {
	info := r.server.Admin().InfoMap(ctx, "all")
	number := func(section, field string) float64 {
		text, _, _ := strings.Cut(strings.TrimPrefix(info.Item(section, field), "calls="), ",")
		n, _ := strconv.ParseFloat(text, 64) // a command that has never run has no line
		return n
	}
	if info.Err() != nil {
		r.fault = info.Err()
	}
	return usage{
		commands:  number("Stats", "total_commands_processed") - number("Commandstats", "cmdstat_info"),
		publishes: number("Commandstats", "cmdstat_publish"),
		keysFound: number("Stats", "keyspace_hits"),
		cpuMicros: 1e6 * (number("CPU", "used_cpu_sys") + number("CPU", "used_cpu_user")),
		bytesOut:  number("Stats", "total_net_output_bytes"),
		memory:    number("Memory", "used_memory") - number("Memory", "mem_clients_normal"),
	}
}

func (u usage) since(then usage) usage {
	return usage{
		u.commands - then.commands, u.publishes - then.publishes, u.keysFound - then.keysFound,
		u.cpuMicros - then.cpuMicros, u.bytesOut - then.bytesOut, u.memory - then.memory,
	}
}

// liveHeap collects twice, since a sync.Pool outlives one collection.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
