//go:build !linux

package main

import "os/exec"

// dieWithParent does nothing here. If this process is killed outright, nginx and
// haproxy outlive it; the other servers notice that their standard input has ended.
func dieWithParent(*exec.Cmd) {}
