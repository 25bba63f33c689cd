package pgtest

import "syscall"

// SIGQUIT, unlike SIGKILL, lets the server end its children and free its shared memory.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT} }
