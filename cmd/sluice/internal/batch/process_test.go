package batch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
)

// asCommand is set in the environment to make the test's binary act as sluice run.
const asCommand = "SLUICE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) == "" {
		os.Exit(m.Run())
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	os.Exit(execute(ctx, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}, os.Args[1:]...))
}

// start runs the command in a process of its own, which ends with the test at the latest.
func start(t *testing.T, args ...string) *exec.Cmd {
	process := exec.CommandContext(t.Context(), os.Args[0], args...)
	process.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	process.Stderr = t.Output()
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	return process
}

func kill(process *exec.Cmd) {
	_ = process.Process.Kill() // it may have finished
	_ = process.Wait()
}

func TestKillsLoseNothingAndRepeatNoPost(t *testing.T) {
	t.Parallel()
	const lines, kills = 600, 12
	api := serve(t, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) })
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	isPost := map[int]bool{}
	for i, path := range numbers(lines) {
		isPost[i+1] = random.IntN(2) == 0
		if isPost[i+1] {
			text.WriteString(api.posts(path))
		} else {
			text.WriteString(api.gets(path))
		}
	}
	output := tempPath(t)
	args := []string{writeFile(t, tempPath(t), text.String()), "-o", output, "--limit", "10000/h", "--parallel", "4"}

	for i := range kills {
		process := start(t, args...)
		if i%3 == 0 {
			time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond) // while it is opening its files
		} else {
			api.await(t, min(api.total()+1+random.IntN(30), lines/2))
		}
		kill(process)
	}
	assert.NotEqual(t, cli.CannotRun, runWith(t, "", args...).code)

	results, seen := decode(t, readFile(t, output)), api.seen()
	require.Len(t, results, lines)
	uncertain := 0
	for i, r := range results {
		require.Equal(t, i+1, r.Line)
		times := seen[fmt.Sprint("/", r.Line)]
		assert.True(t, r.Status == http.StatusOK && times > 0 || r.Uncertain && isPost[r.Line], "%+v", r)
		assert.True(t, times <= 1 || !isPost[r.Line], "line %d was sent %d times", r.Line, times)
		if r.Uncertain {
			uncertain++
		}
	}
	assert.LessOrEqual(t, uncertain, lines/4, "queued lines must not be uncertain")
}

func TestOnlyAPostInFlightAtAKillIsUncertain(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	hangUntilMended := func(w http.ResponseWriter, r *http.Request) {
		if !mended.Load() {
			hang(w, r)
		}
	}
	posts, gets := serve(t, hangUntilMended), serve(t, hangUntilMended)
	refusing := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	output := tempPath(t)
	text := posts.posts("a", "a") + gets.gets("b") + refusing.posts("c")
	args := []string{writeFile(t, tempPath(t), text), "-o", output, "--parallel", "1"}

	process := start(t, args...)
	posts.await(t, 1)
	gets.await(t, 1)
	refusing.await(t, 1)
	require.Eventually(t, func() bool {
		return strings.HasSuffix(readFile(t, output+".sluice/lines"), ".\n")
	}, patience, time.Millisecond, "the refusal has been read")

	second := runWith(t, "", args...)
	assert.Equal(t, cli.CannotRun, second.code)
	assert.Contains(t, second.messages, "in use by another sluice run")

	kill(process)
	mended.Store(true)
	assert.Equal(t, cli.SomeFailed, runWith(t, "", args...).code)
	assert.Contains(t, []string{"1:0? 2:200 3:200 4:200", "1:200 2:0? 3:200 4:200"}, statuses(t, output))
	assert.Equal(t, 2, posts.total())
}

func TestLimitOutlastsKills(t *testing.T) {
	t.Parallel()
	const limit, kills = 60, 4
	api := serve(t, echoPath)
	args := []string{writeFile(t, tempPath(t), api.gets(numbers(3*limit)...)), "-o", tempPath(t), "--parallel", "1",
		"--limit", fmt.Sprintf("1000/s, %d/h", limit), "-H", "Authorization: Bearer s3cret"}
	for range kills {
		process := start(t, args...)
		api.await(t, min(api.total()+5, limit/2))
		kill(process)
	}

	ctx, interrupt := context.WithTimeout(t.Context(), patience)
	defer interrupt()
	stderr := writerFunc(func(p []byte) (int, error) {
		if strings.Contains(string(p), "waiting for the limit") {
			interrupt()
		}
		return len(p), nil
	})
	assert.Equal(t, cli.Interrupted, execute(ctx, cli.Streams{Err: stderr}, args...))
	assert.LessOrEqual(t, api.total(), limit)
	assert.Greater(t, api.total(), limit-3*kills, "a kill costs only the few requests that were starting")
}

func TestInterruptLetsAPostFinish(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be sent an interrupt")
	}
	t.Parallel()
	getEnded := make(chan struct{})
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/get":
			hang(w, r)
			close(getEnded)
		case "/slow":
			<-getEnded // so it outlasts the interrupt, and the grace of an idempotent request
		default:
			hang(w, r)
		}
	})
	queued := serve(t, hang)
	output := tempPath(t)
	text := api.gets("get") + api.posts("slow", "stuck") + queued.posts("a", "a", "a", "a")
	process := start(t, writeFile(t, tempPath(t), text), "-o", output, "--parallel", "3", "--grace", "3s")
	api.await(t, 3)
	queued.await(t, 3)
	require.NoError(t, process.Process.Signal(os.Interrupt))
	_ = process.Wait()

	assert.Equal(t, cli.Interrupted, process.ProcessState.ExitCode())
	assert.Regexp(t, `^2:200 3:0\?( \d:0\?){3}$`, statuses(t, output))
	assert.Equal(t, 3, queued.total())
}

func TestHangupIsLikeAnInterrupt(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the run would inherit an ignored SIGHUP, as under nohup")
	}
	api := serve(t, hang)
	process := start(t, writeFile(t, tempPath(t), api.gets("a")))
	api.await(t, 1)
	require.NoError(t, process.Process.Signal(syscall.SIGHUP))
	_ = process.Wait()
	assert.Equal(t, cli.Interrupted, process.ProcessState.ExitCode())
}
