//go:build unix

package testbed

import "syscall"

// Pause freezes the process with SIGSTOP. Its connections stay open.
func (s *Server) Pause() error { return s.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() error { return s.signal(syscall.SIGCONT) }
