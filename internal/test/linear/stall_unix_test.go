//go:build unix

package linear_test

import (
	"os"
	"syscall"
)

const canStall = true

func stall(p *os.Process) error  { return p.Signal(syscall.SIGSTOP) }
func resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }

// ownGroup has the kernel hang up on a process that is stalled when its parent dies.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
