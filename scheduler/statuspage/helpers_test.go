package statuspage_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
	"github.com/sluice/sluice/scheduler/statuspage"
)

func newScheduler(t *testing.T, opts ...scheduler.Option) *scheduler.Scheduler {
	s := scheduler.New(opts...)
	t.Cleanup(func() { s.Close() })
	return s
}

func limits(text string) []quota.Limit {
	parsed, err := quota.ParseLimits(text)
	if err != nil {
		panic(err)
	}
	return parsed
}

func windows(text string) *policy.Windows { return policy.NewWindows(limits(text)...) }

// submit queues n jobs that do nothing.
func submit(to scheduler.Target, n int, opts ...scheduler.JobOption) {
	for range n {
		scheduler.Submit(context.Background(), to, func(context.Context) (int, error) { return 0, nil }, opts...)
	}
}

// occupy queues n jobs that run until the scheduler closes.
func occupy(to scheduler.Target, n int) {
	for range n {
		scheduler.Submit(context.Background(), to, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, nil
		})
	}
}

// keysOf returns a set whose keys each have a limit.
func keysOf(e *scheduler.Endpoint, name, limit string) *scheduler.Keyed {
	return e.PerKey(name, func(string) (policy.Policy, error) { return windows(limit), nil })
}

// memoryServer is a transport that calls a handler, and opens no connection.
type memoryServer http.HandlerFunc

func (m memoryServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	m(w, r)
	response := w.Result()
	response.Request = r
	return response, nil
}

func newClient(parent httpsched.Parent, server memoryServer, opts ...httpsched.Option) *http.Client {
	return httpsched.NewClient(append(opts, httpsched.WithBase(server), httpsched.WithScheduler(parent))...)
}

// send makes n requests in the background. line is a method and a URL.
func send(t *testing.T, client *http.Client, n int, line, authorization string) {
	method, url, _ := strings.Cut(line, " ")
	for range n {
		request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
		require.NoError(t, err)
		if authorization != "" {
			request.Header.Set("Authorization", authorization)
		}
		go fetch(client, request)
	}
}

func fetch(client *http.Client, request *http.Request) {
	response, err := client.Do(request)
	if err == nil {
		response.Body.Close()
	}
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// bars returns a line for each quota, such as "search | limit 30/min | 0 of 30 | 1m0s".
func bars(status statuspage.Status) (lines []string) {
	for _, q := range status.Quotas {
		line := fmt.Sprintf("%s | %s %s", q.Where, q.Kind, q.Name)
		if q.Left != nil {
			line += fmt.Sprint(" | ", *q.Left)
		}
		if q.Size != nil {
			line += fmt.Sprint(" of ", *q.Size)
		}
		if !q.Resets.IsZero() {
			line += fmt.Sprint(" | ", q.Resets.Sub(status.Time))
		}
		lines = append(lines, line)
	}
	return lines
}

func places(queues []statuspage.Queue) (names []string) {
	for _, q := range queues {
		names = append(names, q.Where)
	}
	return names
}

// hashOf returns the hash by which the HTTP client knows a secret.
func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:8])
}
