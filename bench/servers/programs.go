package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

const anyLoopbackPort = "127.0.0.1:0"

// notInstalled is the error for something that a server needs and the machine lacks.
func notInstalled(what, debianPackage string) error {
	return fmt.Errorf("these rows need %s; install it (on Debian: apt install %s), or choose other rows, as with -run 'ulule|sethvargo|httprate|throttled|fiber'", what, debianPackage)
}

func needProgram(name, debianPackage string) error {
	_, err := exec.LookPath(name)
	if err != nil {
		return notInstalled(name+" on PATH", debianPackage)
	}
	return nil
}

// workDir returns a temporary directory that lives until the lab closes.
func (l *lab) workDir() (string, error) {
	dir, err := os.MkdirTemp("", "sluice-servers")
	if err == nil {
		l.onClose(func() { os.RemoveAll(dir) })
	}
	return dir, err
}

// launch starts a server that lives until the lab closes. The channel closes if it ends.
func (l *lab) launch(cmd *exec.Cmd) (<-chan struct{}, error) {
	cmd.Stderr = os.Stderr
	dieWithParent(cmd)
	err := cmd.Start()
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // it is ended by a kill
	}()
	l.onClose(func() {
		_ = cmd.Process.Kill() // it may have ended already
		<-ended
	})
	return ended, nil
}

// launchScript starts one of the Node or Python servers. Each takes the limit as
// arguments, prints its URL once it listens, and exits when its standard input ends.
func (l *lab) launchScript(interpreter, script string, limit quota.Limit) (url string, err error) {
	count, windowMs := strconv.FormatInt(limit.Count, 10), strconv.FormatInt(limit.Per.Milliseconds(), 10)
	cmd := exec.CommandContext(l.ctx, interpreter, script, count, windowMs, keyHeader)
	_, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	err = errors.Join(errIn, errOut)
	if err != nil {
		return "", err
	}
	_, err = l.launch(cmd)
	if err != nil {
		return "", err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("%s ended before it listened: %w", filepath.Base(script), err)
	}
	return strings.TrimSpace(line), nil
}

// configFile is where launchConfigured puts the configuration, in the program's
// working directory.
const configFile = "server.conf"

// launchConfigured starts a program that is told its address in a configuration file,
// and waits until it listens there.
func (l *lab) launchConfigured(config func(addr string) string, program string, args ...string) (url string, err error) {
	dir, err := l.workDir()
	if err != nil {
		return "", err
	}
	free, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	addr := free.Addr().String()
	free.Close()

	err = os.WriteFile(filepath.Join(dir, configFile), []byte(config(addr)), 0o600)
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(l.ctx, program, args...)
	cmd.Dir = dir
	ended, err := l.launch(cmd)
	if err != nil {
		return "", err
	}
	return "http://" + addr, awaitListener(addr, ended)
}

func awaitListener(addr string, ended <-chan struct{}) error {
	deadline := time.Now().Add(10 * time.Second)
	for {
		select {
		case <-ended:
			return errors.New("it ended before it listened")
		case <-time.After(20 * time.Millisecond):
		}
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			return conn.Close()
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}
