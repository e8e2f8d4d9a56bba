//go:build linux

// Run measures the time and the peak memory of sluice run, beside a plain pool of workers and curl --parallel.
// Each gets the same URLs from a server on loopback, 16 at a time, and writes the answers to a file.
//
//	go run ./bench/run -lines 1000000
package main

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const parallel = 16

func main() {
	lines := flag.Int("lines", 100_000, "how many URLs")
	only := flag.String("only", "", "run only the rows whose name has this in it")
	asPool := flag.Bool("pool", false, "act as the plain pool, on standard input")
	flag.Parse()
	var err error
	if *asPool {
		err = runPool(os.Stdin, os.Stdout)
	} else {
		err = compare(*lines, *only)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// rig is the server, and a directory for the files.
type rig struct {
	dir      string
	lines    int
	requests atomic.Int64

	// While this is set, the URL of every tenth line gets a 404.
	broken atomic.Bool
}

func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.requests.Add(1)
	if r.broken.Load() && strings.HasSuffix(req.URL.Path, "0") {
		w.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprintf(w, `{"path":%q}`, req.URL.Path)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func compare(lines int, only string) error {
	dir, err := os.MkdirTemp("", "sluice-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r := &rig{dir: dir, lines: lines}
	server := httptest.NewServer(r)
	defer server.Close()

	sluice, urls, posts := r.path("sluice"), r.path("urls"), r.path("posts")
	build := exec.Command("go", "build", "-o", sluice, "github.com/sluice/sluice/cmd/sluice")
	build.Stderr = os.Stderr
	self, err := os.Executable()
	err = errors.Join(err, build.Run(),
		r.writeLines(urls, server.URL+"/items/%d\n"),
		r.writeLines(posts, `{"url":"`+server.URL+`/items","json":{"n":%d}}`+"\n"),
		r.writeLines(r.path("curl"), "url = "+server.URL+"/items/%d\n"))
	if err != nil {
		return err
	}

	fmt.Printf("| %d lines | Requests | Time | CPU time | Peak memory |\n|---|---|---|---|---|\n", lines)
	resumable := []string{sluice, "run", urls, "--output", r.path("results")}
	for _, row := range []struct {
		name     string
		command  []string
		broken   bool
		requests int
	}{
		{"A plain pool in Go", []string{self, "-pool"}, false, lines},
		{"`curl --parallel`", []string{"curl", "--silent", "--parallel", "--parallel-max", strconv.Itoa(parallel), "--config", r.path("curl")}, false, lines},
		{"`sluice run`", []string{sluice, "run", urls}, false, lines},
		{"A batch with `--output`, of which a tenth fails", resumable, true, lines},
		{"That batch resumed", resumable, false, lines / 10},
		{"That batch resumed, with nothing left", resumable, false, 0},
		{"POSTs, with `--output` and `--limit 10M/day`", []string{sluice, "run", posts, "--output", r.path("posted"), "--limit", "10M/day"}, false, lines},
	} {
		if !strings.Contains(row.name, only) {
			continue
		}
		r.broken.Store(row.broken)
		figures, err := r.measure(row.command, row.requests)
		if err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		fmt.Printf("| %s | %d | %s |\n", row.name, row.requests, figures)
	}
	return nil
}

func (r *rig) writeLines(path, format string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	for i := range r.lines {
		fmt.Fprintf(buffer, format, i+1)
	}
	return errors.Join(buffer.Flush(), file.Close())
}

// measure runs a command with the URLs as its standard input, and checks how many requests it makes.
func (r *rig) measure(command []string, wantRequests int) (figures string, err error) {
	stdin, err := os.Open(r.path("urls"))
	if err != nil {
		return "", err
	}
	defer stdin.Close()
	stdout, err := os.Create(r.path("stdout"))
	if err != nil {
		return "", err
	}
	defer stdout.Close()

	var messages bytes.Buffer
	process := exec.Command(command[0], command[1:]...)
	process.Stdin, process.Stdout, process.Stderr = stdin, stdout, &messages
	r.requests.Store(0)
	began := time.Now()
	err = process.Run()
	took := time.Since(began)
	state := process.ProcessState
	if state == nil || r.requests.Load() != int64(wantRequests) {
		return "", errors.Join(err, fmt.Errorf("it made %d requests, not %d\n%s", r.requests.Load(), wantRequests, &messages))
	}
	// Linux counts in KiB, and starts a child's peak from the size of its parent, so this program stays small.
	peak := float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
	return fmt.Sprintf("%.1f s | %.1f s | %.0f MB", took.Seconds(), (state.UserTime() + state.SystemTime()).Seconds(), peak), nil
}
