//go:build unix

package main

import (
	"syscall"
	"time"
)

// processCPU is the time that this process has spent on all cores.
func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
