//go:build !unix

package linear_test

import (
	"errors"
	"os"
	"syscall"
)

// This system lacks SIGSTOP.
const canStall = false

func stall(*os.Process) error        { return errors.ErrUnsupported }
func resume(*os.Process) error       { return errors.ErrUnsupported }
func ownGroup() *syscall.SysProcAttr { return nil }
