package batch

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
)

// statuses describes an output as each result's line and status, and a question mark if it is uncertain.
func statuses(t *testing.T, output string) string {
	var words []string
	for _, r := range decode(t, readFile(t, output)) {
		word := fmt.Sprint(r.Line, ":", r.Status)
		if r.Uncertain {
			word += "?"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestResumeRunsOnlyWhatFailedOrIsNew(t *testing.T) {
	var mended atomic.Bool
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/broken") && !mended.Load() {
			w.WriteHeader(http.StatusNotImplemented)
		}
	})
	output := tempPath(t)
	first := api.gets("a", "broken1") + api.posts("broken2", "b")
	assert.Equal(t, cli.SomeFailed, runWith(t, first+"typo\n", "-o", output).code)
	assert.Equal(t, "1:200 2:501 3:501 4:200", statuses(t, output))

	mended.Store(true)
	got := runWith(t, strings.ReplaceAll(first+api.gets("fixed", "appended"), "\n", "\r\n"), "-o", output)
	assert.Equal(t, cli.Succeeded, got.code)
	assert.Contains(t, got.messages, "4 succeeded, 0 failed, 0 bad lines, 2 skipped")
	assert.Equal(t, "1:200 2:200 3:200 4:200 5:200 6:200", statuses(t, output))
	assert.Equal(t, map[string]int{"/a": 1, "/b": 1, "/broken1": 2, "/broken2": 2, "/fixed": 1, "/appended": 1}, api.seen())

	require.NoError(t, os.Remove(output))
	assert.Equal(t, cli.Succeeded, runWith(t, api.posts("c", "d", "e", "f"), "-o", output).code, "without its output, a batch starts afresh")
}

func TestChangedInputSendsNothingAndChangesNothing(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	output := tempPath(t)
	runWith(t, api.gets("gone", "a", "b"), "-o", output)
	before := readFile(t, output)
	for name, test := range map[string]struct{ input, want string }{
		"edited":    {api.gets("gone", "a", "B"), "line 3, which has been run, is different"},
		"inserted":  {api.gets("new", "gone", "a", "b"), "line 2, which has been run, is different"},
		"reordered": {api.gets("gone", "b", "a"), "line 2, which has been run, is different"},
		"blanked":   {api.gets("gone") + "#\n" + api.gets("b"), "line 2, which has been run, is now blank"},
		"cut short": {api.gets("gone", "a"), "line 3, which has been run, is missing"},
		"empty":     {"", "line 3, which has been run, is missing"},
	} {
		for _, got := range []outcome{runWith(t, test.input, "-o", output), runWith(t, "", "-o", output, writeFile(t, tempPath(t), test.input))} {
			assert.Equal(t, cli.CannotRun, got.code, name)
			assert.Contains(t, got.messages, test.want, name)
		}
		assert.Equal(t, before, readFile(t, output), name)
		assert.Equal(t, 3, api.total(), name)
	}
}

func TestOutputTornAtAnyByte(t *testing.T) {
	t.Parallel()
	api := serve(t, echoPath)
	output := tempPath(t)
	runWith(t, api.gets("a", "b"), "-o", output)
	whole := readFile(t, output)
	firstEnds := strings.Index(whole, "\n") + 1
	for _, size := range []int{0, 1, 20, firstEnds - 1, firstEnds, firstEnds + 1, len(whole) - 2, len(whole) - 1} {
		writeFile(t, output, whole[:size])
		before := api.total()
		assert.Equal(t, cli.Succeeded, runWith(t, api.gets("a", "b"), "-o", output).code, size)
		assert.Equal(t, "1:200 2:200", statuses(t, output), size)
		assert.Equal(t, 2-strings.Count(whole[:size], "}"), api.total()-before, size)
	}
}

func TestAnotherProgramsFileIsLeftAlone(t *testing.T) {
	api := serve(t, echoPath)
	for _, text := range []string{"notes", "notes\n", `{"name":"ann"}`, `{"line":1}` + "\n", api.gets("a")} {
		for _, hasJournal := range []bool{false, true} {
			output := tempPath(t)
			if hasJournal {
				runWith(t, "", "-o", output)
			}
			got := runWith(t, api.gets("a"), "-o", writeFile(t, output, text))
			assert.Equal(t, cli.CannotRun, got.code)
			assert.Contains(t, got.messages, "give another --output")
			assert.Equal(t, text, readFile(t, output))
			if !hasJournal {
				assert.NoDirExists(t, output+".sluice")
			}
		}
	}
	assert.Zero(t, api.total())
}

func TestWhichFailuresOfAPostAreUncertain(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	misbehave := func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		switch {
		case mended.Load():
		case status != 0:
			w.Header().Set("Location", "/404")
			w.WriteHeader(status)
		case r.URL.Path == "/hang":
			hang(w, r)
		case r.URL.Path == "/large":
			fmt.Fprint(w, "123456")
		default:
			panic(http.ErrAbortHandler)
		}
	}
	var lines string
	var servers []*server // one for each line, so that their failures are not taken for an outage
	for _, path := range []string{"400", "501", "307", "303", "504", "drop", "hang", "large", "500"} {
		servers = append(servers, serve(t, misbehave))
		lines += servers[len(servers)-1].posts(path)
	}
	output := tempPath(t)
	args := []string{"-o", output, "--max-body", "5", "--timeout", "2s"}
	assert.Equal(t, cli.SomeFailed, runWith(t, lines, args...).code)
	assert.Equal(t, "1:400 2:501 3:404 4:404? 5:504? 6:0? 7:0? 8:200? 9:500?", statuses(t, output))

	mended.Store(true)
	got := runWith(t, lines, args...)
	assert.Equal(t, cli.SomeFailed, got.code)
	assert.Contains(t, got.messages, "line 7 is uncertain")
	assert.Contains(t, got.messages, "--repeat-uncertain")
	assert.Equal(t, "1:200 2:200 3:200 4:404? 5:504? 6:0? 7:0? 8:200? 9:500?", statuses(t, output))
	for _, api := range servers[4:] {
		assert.Equal(t, 1, api.total())
	}

	assert.Equal(t, cli.Succeeded, runWith(t, lines, append(args, "--repeat-uncertain")...).code)
	assert.Equal(t, "1:200 2:200 3:200 4:200 5:200 6:200 7:200 8:200 9:200", statuses(t, output))
}

func TestLostCompletionIsNotPaidForTwice(t *testing.T) {
	for want, args := range map[int][]string{2: nil, 3: {"--repeat-uncertain"}} {
		var requests atomic.Int64
		api := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Openai-Version", "2020-10-01")
			w.Header().Set("X-Ratelimit-Limit-Tokens", "100000")
			w.Header().Set("X-Ratelimit-Remaining-Tokens", "99000")
			if requests.Add(1) == 2 {
				panic(http.ErrAbortHandler)
			}
		})
		line := `{"url":"/v1/chat/completions","body":{"model":"m","messages":[]}}` + "\n"
		runWith(t, line+line, append(args, "--base-url", api.url, "--parallel", "1")...)
		assert.Equal(t, want, api.total(), args)
	}
}

func TestPostWithAnIdempotencyKeyIsSentAgain(t *testing.T) {
	var requests atomic.Int64
	api := serve(t, func(http.ResponseWriter, *http.Request) {
		if requests.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	assert.Equal(t, cli.Succeeded, runWith(t, `{"url":"`+api.url+`","json":1,"headers":{"idempotency-key":"a"}}`).code)
}

func TestRunSaysWhenItSkipsOrRepeatsUnexpectedly(t *testing.T) {
	staging, production := serve(t, echoPath), serve(t, echoPath)
	output := tempPath(t)
	assert.NotContains(t, runWith(t, "/a\n", "-o", output, "--base-url", staging.url).messages, "afresh")
	assert.NotContains(t, runWith(t, "/a\n", "-o", output, "--base-url", staging.url).messages, "began at")
	assert.Contains(t, runWith(t, "/a\n", "-o", output, "--base-url", production.url).messages, "began at "+staging.url)

	require.NoError(t, os.Remove(output))
	assert.Contains(t, runWith(t, "/a\n", "-o", output, "--base-url", production.url).messages, "starts afresh")
	assert.Equal(t, 1, production.total())
}
