//go:build !unix

package main

import "time"

// processCPU is not measured here, and shows as zero.
func processCPU() time.Duration { return 0 }
