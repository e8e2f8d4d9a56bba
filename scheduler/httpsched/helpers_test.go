package httpsched_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// api is served only by the in-memory transports of these tests.
const api = "https://api.test"

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// reply makes a response whose headers are name, value, name, value.
func reply(status int, body string, header ...string) *http.Response {
	return &http.Response{StatusCode: status, Header: headers(header), Body: io.NopCloser(strings.NewReader(body))}
}

func headers(pairs []string) http.Header {
	h := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Set(pair[0], pair[1])
	}
	return h
}

// plenty is an answer that leaves the tracker no reason to wait.
func plenty() *http.Response {
	return reply(200, "ok", "X-RateLimit-Limit", "1000000", "X-RateLimit-Remaining", "999999", "X-RateLimit-Reset", "60")
}

// rig is a client on virtual time that records what reaches its base.
type rig struct {
	*http.Client
	t     *testing.T
	epoch time.Time
	group sync.WaitGroup

	mu    sync.Mutex
	paths []string
	times []time.Duration
}

func newRig(t *testing.T, base http.RoundTripper, opts ...httpsched.Option) *rig {
	r := &rig{t: t, epoch: time.Now()}
	r.Client = httpsched.NewClient(append(opts, httpsched.WithBase(baseFunc(func(req *http.Request) (*http.Response, error) {
		r.mu.Lock()
		r.paths, r.times = append(r.paths, req.URL.Path), append(r.times, r.now())
		r.mu.Unlock()
		resp, err := base.RoundTrip(req)
		if resp != nil {
			resp.Request = req
		}
		return resp, err
	})))...)
	return r
}

// script gives each of first in turn, and then plenty.
func script(first ...*http.Response) baseFunc {
	var mu sync.Mutex
	return func(*http.Request) (resp *http.Response, _ error) {
		mu.Lock()
		defer mu.Unlock()
		if len(first) == 0 {
			return plenty(), nil
		}
		resp, first = first[0], first[1:]
		return resp, nil
	}
}

// bubble runs a subtest on virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func (r *rig) now() time.Duration { return time.Since(r.epoch) }

func newRequest(ctx context.Context, method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	req.Header = headers(header)
	return req
}

// call returns a response's status and its whole body.
func call(c *http.Client, req *http.Request) (int, string, error) {
	resp, err := c.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func (r *rig) try(ctx context.Context, url string, header ...string) (int, error) {
	status, _, err := call(r.Client, newRequest(ctx, http.MethodGet, url, nil, header...))
	return status, err
}

// get makes a request that must succeed.
func (r *rig) get(ctx context.Context, url string, header ...string) {
	status, err := r.try(ctx, url, header...)
	if assert.NoError(r.t, err) {
		assert.Equal(r.t, http.StatusOK, status)
	}
}

// start is get in the background. It returns once the request is sent or queued.
func (r *rig) start(ctx context.Context, url string, header ...string) {
	r.group.Go(func() { r.get(ctx, url, header...) })
	synctest.Wait()
}

// batch starts n requests at once. format is given each one's number.
func (r *rig) batch(n int, format string, header ...string) {
	for i := range n {
		r.group.Go(func() { r.get(r.t.Context(), fmt.Sprintf(format, i), header...) })
	}
}

// finish waits for the background requests, and returns the time.
func (r *rig) finish() time.Duration {
	r.group.Wait()
	return r.now()
}

// sent returns when the requests whose paths begin with prefix left.
func (r *rig) sent(prefix string) (times []time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, path := range r.paths {
		if strings.HasPrefix(path, prefix) {
			times = append(times, r.times[i])
		}
	}
	return times
}

func (r *rig) requireSent(prefix string, seconds ...float64) {
	r.t.Helper()
	var want []time.Duration
	for _, s := range seconds {
		want = append(want, time.Duration(s*float64(time.Second)).Round(time.Microsecond))
	}
	require.Equal(r.t, want, r.sent(prefix))
}

// requireSentAfterWait is requireSent where the server named the wait, so that each time
// may be late by the client's jitter.
func (r *rig) requireSentAfterWait(prefix string, seconds ...float64) {
	r.t.Helper()
	sent := r.sent(prefix)
	require.Len(r.t, sent, len(seconds), "sent at %v", sent)
	for i, s := range seconds {
		assertWaited(r.t, time.Duration(s*float64(time.Second)), sent[i])
	}
}

// assertWaited checks that a named wait was kept, with at most 2% added as jitter.
func assertWaited(t *testing.T, named, waited time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, waited, named)
	assert.LessOrEqual(t, waited, named+named/50)
}

// word spells n with no digit, so that it does not look like an id.
func word(n int) string {
	return strings.Map(func(c rune) rune { return c - '0' + 'a' }, fmt.Sprint(n))
}
