package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/scheduler/statuspage"
)

func TestInputsAsPeopleSaveThem(t *testing.T) {
	url := serve(t, echoPath).url
	clean := url + "/a\n\n# note\n" + url + "/é\n" + `{"url": "` + url + `/b"}` + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":      clean,
		"CRLF":       strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":         strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":        "\uFEFF" + clean,
		"UTF-16":     utf16,
		"no newline": strings.TrimSpace(clean),
		"padded":     strings.ReplaceAll(clean, "\n", " \t\u00a0\n "),
		"quoted":     `"` + strings.ReplaceAll(clean, "\n", "\"\n\""),
		"capitals":   strings.NewReplacer("http", "HTTP", "url", "URL").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			got := runWith(t, "", writeFile(t, tempPath(t), text))
			assert.Equal(t, cli.Succeeded, got.code)
			assert.Equal(t, []journal.Result{
				{Line: 1, URL: url + "/a", Status: 200, Body: "/a"},
				{Line: 4, URL: url + "/%C3%A9", Status: 200, Body: "/é"},
				{Line: 5, URL: url + "/b", Status: 200, Body: "/b"},
			}, got.results)
		})
	}
}

func TestBadLinesAreReportedByNumber(t *testing.T) {
	url := serve(t, echoPath).url
	got := runWith(t, strings.Join([]string{
		"url", url + "/a b", url + "/%zz", url + "/\xe9", url + "/" + strings.Repeat("x", 1<<20), "file:///a", url + "/ok",
	}, "\n"))
	assert.Equal(t, cli.SomeFailed, got.code)
	assert.Equal(t, []journal.Result{{Line: 7, URL: url + "/ok", Status: 200, Body: "/ok"}}, got.results)
	assert.Regexp(t, `(?s)line 1: it does not begin with http.*line 2: it has a space.*line 3: it is not a valid URL.*line 4: it is not UTF-8`+
		`.*line 5: it is longer.*line 6: it does not begin with http.*1 succeeded, 0 failed, 6 bad lines`, got.messages)
}

func TestObjectsAndOpenAIBatches(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %s %s", r.Method, r.Header.Get("Content-Type"), r.Header.Get("X-Tag"), body)
	})
	got := runWith(t, `{"custom_id":"a","method":"POST","url":"/v1/embeddings","body":{"n":12345678901234567890}}
{"id":7,"method":"put","url":"/items/7","body":"x=1","headers":{"content-type":"text/plain","x-tag":"own"}}`,
		"--base-url", api.url+"/v1", "-H", "X-Tag: flag")
	a := json.RawMessage(`"a"`)
	assert.Equal(t, []journal.Result{
		{Line: 1, ID: a, CustomID: a, URL: api.url + "/v1/embeddings", Status: 200, Body: `POST application/json flag {"n":12345678901234567890}`},
		{Line: 2, ID: json.RawMessage("7"), URL: api.url + "/v1/items/7", Status: 200, Body: "PUT text/plain own x=1"},
	}, got.results)
}

func TestEveryKindOfAnswer(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/binary":
			fmt.Fprint(w, "\xff\x00")
		case "/large":
			fmt.Fprint(w, "123456")
		default:
			http.Error(w, "gone", http.StatusNotFound)
		}
	}).url
	private := strings.Replace(url, "//", "//ann:s3cret@", 1)
	got := runWith(t, url+"/binary\n"+url+"/large\n"+private+"/gone", "--max-body", "5")
	assert.Equal(t, cli.SomeFailed, got.code)
	assert.Equal(t, []journal.Result{
		{Line: 1, URL: url + "/binary", Status: 200, Binary: []byte("\xff\x00")},
		{Line: 2, URL: url + "/large", Status: 200, Error: "the body is larger than --max-body, 5 bytes"},
		{Line: 3, URL: strings.Replace(private, "s3cret", "xxxxx", 1) + "/gone", Status: 404, Body: "gone\n"},
	}, got.results)

	assert.Equal(t, []journal.Result{{Line: 1, URL: url + "/large", Status: 200}}, runWith(t, url+"/large", "--max-body", "0").results)
}

func TestDefaultsKeepALargeAnswerThatWasPaidFor(t *testing.T) {
	answer := strings.Repeat("x", 1<<20+1)
	api := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })
	got := runWith(t, api.gets("a")+api.posts("b"))
	require.Len(t, got.results, 2)
	assert.Contains(t, got.results[0].Error, "--max-body")
	assert.Len(t, got.results[1].Body, len(answer))
}

func TestHostsThatDoNotAnswer(t *testing.T) {
	t.Parallel()
	silent := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			_ = http.NewResponseController(w).Flush()
		}
		hang(w, r)
	})
	got := runWith(t, silent.gets("headers", "body"), "--timeout", "50ms")
	assert.Equal(t, cli.SomeFailed, got.code)
	require.Len(t, got.results, 2)
	for _, r := range got.results {
		assert.Equal(t, "it took longer than --timeout, 50ms", r.Error, r.URL)
		assert.False(t, r.Uncertain)
	}
}

func TestStatedLimitIsKept(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var arrivals []time.Time
	api := serve(t, func(http.ResponseWriter, *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, time.Now())
	})
	began := time.Now()
	got := runWith(t, api.gets(numbers(9)...), "--limit", "3/200ms, 100/min")
	assert.Equal(t, cli.Succeeded, got.code)
	require.Len(t, got.results, 9)
	// Each arrival is timed from the start, and not from an earlier arrival. A busy machine can delay that one by
	// any amount, but can make none early.
	for i, arrival := range arrivals {
		windowsBefore := time.Duration(i / 3)
		assert.GreaterOrEqual(t, arrival.Sub(began), windowsBefore*200*time.Millisecond, "request %d", i)
	}
}

func TestRefusedRequestIsSentAgain(t *testing.T) {
	var requests atomic.Int64
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = io.Copy(w, r.Body)
	})
	got := runWith(t, api.posts("a"))
	assert.Equal(t, cli.Succeeded, got.code)
	assert.Equal(t, []journal.Result{{Line: 1, URL: api.url + "/a", Status: 200, Body: "{}"}}, got.results)
}

func TestParallelCanPassTheShareOfAHost(t *testing.T) {
	const atOnce = leastHostShare + 10
	var arrived sync.WaitGroup
	arrived.Add(atOnce)
	api := serve(t, func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	})
	assert.Equal(t, cli.Succeeded, runWith(t, api.posts(numbers(atOnce)...), "--parallel", fmt.Sprint(atOnce)).code)
}

func TestInterruptKeepsWhatHasFinished(t *testing.T) {
	// The server's headers allow three requests this hour, and the input never ends.
	var requests atomic.Int64
	api := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit", fmt.Sprintf(`"hourly";r=%d;t=3600`, 3-requests.Add(1)))
	})
	silence, unread := io.Pipe()
	defer unread.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var out bytes.Buffer
	stdout := writerFunc(func(p []byte) (int, error) {
		if bytes.Count(out.Bytes(), []byte("\n")) == 2 {
			interrupt()
		}
		return out.Write(p)
	})
	stdin := io.MultiReader(strings.NewReader(strings.Repeat(api.url+"\n", 50)), silence)
	assert.Equal(t, cli.Interrupted, execute(ctx, cli.Streams{In: stdin, Out: stdout, Err: io.Discard}))
	assert.Len(t, decode(t, out.String()), 3)
	assert.Equal(t, 3, api.total())
}

func TestFullDiskStopsALongInputEarly(t *testing.T) {
	api := serve(t, echoPath)
	var stderr strings.Builder
	full := writerFunc(func([]byte) (int, error) { return 0, errors.New("no space left") })
	code := execute(t.Context(), cli.Streams{In: strings.NewReader(strings.Repeat(api.url+"\n", 100_000)), Out: full, Err: &stderr})
	assert.Equal(t, cli.CannotRun, code)
	assert.Contains(t, stderr.String(), "writing the results: no space left")
	assert.LessOrEqual(t, api.total(), slowHosts*leastHostShare)
}

func TestBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"fortnight":             {"--limit", "10/fortnight"},
		"--parallel":            {"--parallel", "0"},
		"--timeout":             {"--timeout", "0s"},
		"--max-body":            {"--max-body=-1"},
		"--header number 1":     {"-H", "Bearer s3cret"},
		"in quotes":             {"-H", "X-Api-Key:", "s3cret"},
		"--header-host number":  {"--header-host", "*.example.com"},
		"--base-url":            {"--base-url", "ann:s3cret@example.com"},
		"not an argument":       {"https://ann:s3cret@example.com"},
		"unexpected argument":   {"a.txt", "b.txt"},
		"missing.txt":           {filepath.Join(t.TempDir(), "missing.txt")},
		"reading the input":     {t.TempDir()},
		"is not a regular file": {"--output", t.TempDir()},
	} {
		got := runWith(t, "", args...)
		assert.Equal(t, cli.CannotRun, got.code, want)
		assert.Contains(t, got.messages, want)
		assert.NotContains(t, got.messages, "s3cret")
	}
}

func TestSlowHostHoldsUpNoOther(t *testing.T) {
	const slowLines, fastLines = 3 * slowHosts * leastHostShare, 20
	slow, fast := serve(t, hang), serve(t, echoPath)
	ctx, interrupt := context.WithTimeout(t.Context(), patience)
	defer interrupt()
	results := 0
	stdout := writerFunc(func(p []byte) (int, error) {
		results++
		if results == fastLines {
			interrupt()
		}
		return len(p), nil
	})
	stdin := strings.NewReader(slow.gets(numbers(slowLines)...) + fast.gets(numbers(fastLines)...))
	execute(ctx, cli.Streams{In: stdin, Out: stdout, Err: io.Discard}, "--grace", "0s")
	assert.Equal(t, fastLines, results)
}

func TestURLsKeepTheirText(t *testing.T) {
	var stdout strings.Builder
	stdin := strings.NewReader(serve(t, echoPath).gets("a\u200cb?x=1&y=2"))
	assert.Equal(t, cli.Succeeded, execute(t.Context(), cli.Streams{In: stdin, Out: &stdout, Err: io.Discard}))
	assert.Contains(t, stdout.String(), "/a%E2%80%8Cb?x=1&y=2")
}

func TestLogNamesTheLimitAndTheHost(t *testing.T) {
	t.Parallel()
	api := serve(t, echoPath)
	ctx, interrupt := context.WithTimeout(t.Context(), patience)
	defer interrupt()
	var log strings.Builder
	stderr := writerFunc(func(p []byte) (int, error) {
		if bytes.Contains(p, []byte("waiting for the limit")) {
			interrupt()
		}
		return log.Write(p)
	})
	execute(ctx, cli.Streams{Out: io.Discard, Err: stderr}, writeFile(t, tempPath(t), api.gets("a", "b")), "--limit", "1/h", "-H", "Authorization: Bearer s3cret")
	assert.Regexp(t, `1/2, about 59m\d+s left, waiting for the limit of 1/h at .*`+strings.TrimPrefix(api.url, "http://"), log.String())
	assert.NotContains(t, log.String(), "s3cret")
}

func TestProgressText(t *testing.T) {
	now := time.Now()
	queue := statuspage.Status{Time: now, Queue: statuspage.Queue{Queued: 1000, QueueEnds: now.Add(100 * time.Second), Waiting: "waiting for it"}}
	assert.Equal(t, "600/6600, about 10m0s left, waiting for it", progress{done: 600, total: 6600, elapsed: time.Minute, queue: queue}.String())
	assert.Equal(t, "600/1200+, at least 1m0s left", progress{done: 600, total: 1200, totalUnknown: true, elapsed: time.Minute}.String())
	assert.Equal(t, "0/5, estimating", progress{total: 5}.String())
}

func TestRedirectGoesAheadOfNewLines(t *testing.T) {
	var mu sync.Mutex
	var order []bool // whether each request followed a redirect
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		followed := strings.HasSuffix(r.URL.Path, "/")
		mu.Lock()
		order = append(order, followed)
		mu.Unlock()
		if !followed {
			http.Redirect(w, r, r.URL.Path+"/", http.StatusMovedPermanently)
		}
	})
	got := runWith(t, api.gets(numbers(20)...), "--limit", "1/25ms")
	assert.Equal(t, cli.Succeeded, got.code)
	require.Len(t, order, 40, "every redirect is followed")
	assert.Less(t, slices.Index(order, true), 10, "in order of arrival, it would follow all 20 lines")
}

func TestArrayWithAnObjectOnEachLine(t *testing.T) {
	api := serve(t, echoPath)
	got := runWith(t, "[\n"+strings.Replace(api.posts("a", "b"), "}\n", "},\n", 1)+"]\n")
	assert.Equal(t, cli.Succeeded, got.code)
	assert.Equal(t, []string{"/a", "/b"}, bodies(got.results))
}

func TestFirstFailuresAreNamed(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	assert.Equal(t, 3, strings.Count(runWith(t, api.gets(numbers(10)...)).messages, "failed: the status is 401"))
}
