package testbed

import "syscall"

// daemon makes a server die with its parent, and gives it a session of its own, as a deployed one has. Linux may
// share the CPU out by session, and a server in its clients' session would be starved with them.
func daemon() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
}
