//go:build !unix

package testbed

import "errors"

// Pause needs SIGSTOP, which this system lacks.
func (s *Server) Pause() error { return errors.ErrUnsupported }

// Resume needs SIGCONT, which this system lacks.
func (s *Server) Resume() error { return errors.ErrUnsupported }
