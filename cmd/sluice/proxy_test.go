//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/sluice/sluice/internal/fakeapi"
	"github.com/sluice/sluice/internal/redistest"
)

// These tests run the command as a process, on loopback, with real clients. The timelines are tested in package proxy.

// asCommand is the variable that makes the test binary run as the command.
const asCommand = "SLUICE_TEST_AS_COMMAND"

// patience ends any process that a test has started.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "NO_PROXY=*", "no_proxy=*")
	return cmd
}

// need skips a test if a program is not installed. In CI, which sets SLUICE_REQUIRE_CLIENTS, it fails.
func need(t *testing.T, program string) {
	_, err := exec.LookPath(program)
	if err != nil && os.Getenv("SLUICE_REQUIRE_CLIENTS") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

type proxyProcess struct {
	t   *testing.T
	cmd *exec.Cmd
	log *bufio.Scanner
	url string
}

func startProxy(t *testing.T, args ...string) *proxyProcess {
	cmd := command(t, os.Args[0], append([]string{"proxy", "--listen", "127.0.0.1:0"}, args...)...)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	p := &proxyProcess{t: t, cmd: cmd, log: bufio.NewScanner(stderr)}
	p.url = regexp.MustCompile(`http://[0-9.:]+`).FindString(p.awaitLog("listening on"))
	return p
}

// awaitLog returns the next line of the proxy's log that has some text.
func (p *proxyProcess) awaitLog(text string) string {
	var skipped []string
	for p.log.Scan() {
		if strings.Contains(p.log.Text(), text) {
			return p.log.Text()
		}
		skipped = append(skipped, p.log.Text())
	}
	require.Failf(p.t, "the log has ended", "without %q, after %q", text, skipped)
	return ""
}

func (p *proxyProcess) signal(signal syscall.Signal) {
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

func (p *proxyProcess) stop() {
	p.signal(syscall.SIGTERM)
	require.NoError(p.t, p.cmd.Wait())
}

// statuses sends n requests, one after another.
func (p *proxyProcess) statuses(path string, n int) (statuses []int) {
	for range n {
		resp, err := http.Get(p.url + path)
		require.NoError(p.t, err)
		require.NoError(p.t, resp.Body.Close())
		statuses = append(statuses, resp.StatusCode)
	}
	return statuses
}

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// demandingAPI wants a key, and refuses its first request. It sends its second event only when asked to, so a client gets
// that only if the first was not held back.
func demandingAPI() http.Handler {
	next := make(chan struct{}, 2)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	mux.HandleFunc("/next", func(http.ResponseWriter, *http.Request) { next <- struct{}{} })
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: 1\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-next:
			fmt.Fprint(w, "data: 2\n\n")
		case <-r.Context().Done():
		}
	})
	mux.Handle("/socket", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))

	var requests atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer key":
			w.WriteHeader(http.StatusUnauthorized)
		case requests.Add(1) == 1:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func startDemanding(t *testing.T) *proxyProcess {
	t.Parallel()
	return startProxy(t, "--header", "Authorization: Bearer key", serve(t, demandingAPI()))
}

func TestPythonAndNode(t *testing.T) {
	for program, c := range map[string]struct{ script, echo string }{
		"python3": {"testdata/client.py", "from python\n"},
		"node":    {"testdata/client.mjs", "from node\n"},
	} {
		t.Run(program, func(t *testing.T) {
			need(t, program)
			out, err := command(t, program, c.script, startDemanding(t).url).CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Equal(t, strings.Repeat(c.echo, 5)+"data: 1\ndata: 2\n", string(out))
		})
	}
}

func TestCurlWithALargeBody(t *testing.T) {
	need(t, "curl")
	body := strings.Repeat("0123456789", 300_000) // so large that curl first asks whether to send it
	curl := command(t, "curl", "--silent", "--fail", "--data-binary", "@-", startDemanding(t).url+"/echo")
	curl.Stdin = strings.NewReader(body)
	out, err := curl.Output()
	require.NoError(t, err)
	assert.True(t, string(out) == body, "it comes back whole")
}

func TestARealWebSocket(t *testing.T) {
	p := startDemanding(t)
	conn, err := websocket.Dial(strings.Replace(p.url, "http", "ws", 1)+"/socket", "", p.url)
	require.NoError(t, err)
	defer conn.Close()
	var echo string
	require.NoError(t, websocket.Message.Send(conn, "hello"))
	require.NoError(t, websocket.Message.Receive(conn, &echo))
	assert.Equal(t, "hello", echo)
}

func TestTwentyProcessesLoseNothing(t *testing.T) {
	t.Parallel()
	need(t, "curl")
	const processes, each = 20, 10
	api := fakeapi.ExpressDraft8.Start(fakeapi.Config{Limit: 50, Window: time.Second})
	p := startProxy(t, serve(t, api))
	var all sync.WaitGroup
	for i := range processes {
		all.Go(func() {
			urls := fmt.Sprintf("%s/items/[%d-%d]", p.url, i*each+1, (i+1)*each)
			out, err := command(t, "curl", "--silent", "--data", "text", "--write-out", " %{http_code} ", urls).Output()
			assert.NoError(t, err)
			assert.Equal(t, each, strings.Count(string(out), " 200 "))
		})
	}
	all.Wait()
	assert.Equal(t, processes*each, api.Accepted())
}

// writeConfig writes a file in which no request waits, so a spent limit shows as a 429.
func writeConfig(t *testing.T, path, store, url, rules string) {
	text := fmt.Sprintf("max_wait: 5s\n%s\nupstreams:\n  api: {url: %q, %s}\n", store, url, rules)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

var accepting = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestSignals(t *testing.T) {
	t.Parallel()
	file, url := filepath.Join(t.TempDir(), "sluice.yaml"), serve(t, accepting)
	writeConfig(t, file, "state_file: state.json", url, "limits: 2/h")
	p := startProxy(t, "--config", file)
	assert.Equal(t, []int{200, 200, 429}, p.statuses("/api", 3))

	writeConfig(t, file, "state_file: state.json", url, "limits: 3/h, burst: 1")
	p.signal(syscall.SIGHUP)
	assert.Contains(t, p.awaitLog("unknown key"), "line 4: upstreams.api.burst")
	assert.Equal(t, []int{429}, p.statuses("/api", 1))

	writeConfig(t, file, "state_file: state.json", url, "limits: 4/h")
	p.signal(syscall.SIGHUP)
	p.awaitLog("sluice: reloaded")
	assert.Equal(t, []int{200}, p.statuses("/api", 1))
	p.stop()

	assert.Equal(t, []int{200, 429}, startProxy(t, "--config", file).statuses("/api", 2))
}

func TestProxiesShareAQuotaThroughRedis(t *testing.T) {
	t.Parallel()
	redistest.SkipUnlessInstalled(t)
	redis, err := redistest.Start()
	require.NoError(t, err)
	t.Cleanup(redis.Close)

	store, url := "redis: redis://"+redis.Addr, serve(t, accepting)
	for name, rules := range map[string]string{
		"requests": "limits: 3/h",
		"tokens":   "limits: {tokens: 300/h}, cost: tokens=100",
		"a route":  "routes: {/: {limits: 3/h, parallel: 2}}",
	} {
		file := filepath.Join(t.TempDir(), "sluice.yaml")
		rules += ", headers: {X-Api-Key: " + name + "}"
		writeConfig(t, file, store, url, rules)
		first, second := startProxy(t, "--config", file), startProxy(t, "--config", file)
		assert.Equal(t, []int{200, 200}, first.statuses("/api", 2), name)
		first.stop()

		writeConfig(t, file, store, url, rules+", parallel: 5")
		assert.Equal(t, []int{200}, second.statuses("/api", 1), name)
		second.signal(syscall.SIGHUP)
		second.awaitLog("sluice: reloaded")
		assert.Equal(t, []int{429}, second.statuses("/api", 1), name)
	}
}
