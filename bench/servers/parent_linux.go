package main

import (
	"os/exec"
	"syscall"
)

// dieWithParent has the kernel kill cmd if this process ends with no chance to clean up.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
