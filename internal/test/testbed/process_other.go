//go:build !linux

package testbed

import "syscall"

func daemon() *syscall.SysProcAttr { return nil }
