package batch

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
)

// patience bounds a wait for something that should happen at once, on a machine that may be very busy.
const patience = 30 * time.Second

// execute runs the command with its arguments as a user types them.
func execute(ctx context.Context, streams cli.Streams, args ...string) int {
	var command Command
	if _, err := kong.Must(&command).Parse(args); err != nil {
		fmt.Fprintln(streams.Err, err)
		return cli.CannotRun
	}
	return command.Execute(ctx, streams)
}

// outcome is what a run wrote to its streams, and its exit code.
type outcome struct {
	code     int
	results  []journal.Result
	messages string
}

func runWith(t *testing.T, stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	code := execute(t.Context(), cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr}, args...)
	return outcome{code, decode(t, stdout.String()), stderr.String()}
}

// decode returns an output's results in the order of their lines.
func decode(t *testing.T, output string) (results []journal.Result) {
	for line := range strings.Lines(output) {
		var r journal.Result
		require.NoError(t, json.Unmarshal([]byte(line), &r), line)
		results = append(results, r)
	}
	slices.SortFunc(results, func(a, b journal.Result) int { return a.Line - b.Line })
	return results
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func writeFile(t *testing.T, path, text string) string {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "file") }

// server counts the requests for each path.
type server struct {
	url    string
	mu     sync.Mutex
	counts map[string]int
}

func serve(t *testing.T, handle http.HandlerFunc) *server {
	s := &server{counts: map[string]int{}}
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.counts[r.URL.Path]++
		s.mu.Unlock()
		handle(w, r)
	}))
	t.Cleanup(listening.Close)
	s.url = listening.URL
	return s
}

func (s *server) seen() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.counts)
}

func (s *server) total() (n int) {
	for _, count := range s.seen() {
		n += count
	}
	return n
}

func (s *server) await(t *testing.T, requests int) {
	require.Eventually(t, func() bool { return s.total() >= requests }, patience, time.Millisecond)
}

// gets returns an input with a GET for each path, and posts one with a POST.
func (s *server) gets(paths ...string) string { return s.lines("%s/%s\n", paths) }
func (s *server) posts(paths ...string) string {
	return s.lines(`{"url":"%s/%s","json":{}}`+"\n", paths)
}

func (s *server) lines(format string, paths []string) string {
	var text strings.Builder
	for _, path := range paths {
		fmt.Fprintf(&text, format, s.url, path)
	}
	return text.String()
}

func numbers(n int) (paths []string) {
	for i := range n {
		paths = append(paths, fmt.Sprint(i+1))
	}
	return paths
}

func echoPath(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }

// hang returns when the client has gone, which a server notices only once it has read the body.
func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
