//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestWhatIsSentAgain(t *testing.T) {
	const billing = `{"error": {"message": "top up", "type": "insufficient_quota", "code": null}}`
	const untilTimeIsUp = 0 // refusals are bounded by time, and not by a count
	keyed := []string{"Idempotency-Key", "k"}
	refused := &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	reset := &net.OpError{Op: "read", Err: errors.New("connection reset")}
	asJSON := []string{"Content-Type", "application/json"}
	for name, c := range map[string]struct {
		method   string
		oneShot  bool
		sending  []string // the request's headers
		status   int
		body     string
		header   []string
		err      error
		attempts int
	}{
		"GET, 429":                     {method: "GET", status: 429, attempts: untilTimeIsUp},
		"POST, 429":                    {method: "POST", status: 429, header: asJSON, body: `{"error": {"code": 429}}`, attempts: untilTimeIsUp},
		"POST, timed 429":              {method: "POST", status: 429, header: []string{"Retry-After", "1"}, attempts: untilTimeIsUp},
		"POST, global 429":             {method: "POST", status: 429, header: []string{"X-RateLimit-Global", "true"}, attempts: untilTimeIsUp},
		"POST, throttling 403":         {method: "POST", status: 403, header: []string{"Retry-After", "1"}, attempts: untilTimeIsUp},
		"one-shot PUT, 429":            {method: "PUT", oneShot: true, status: 429, attempts: 1},
		"GET, plain 403":               {method: "GET", status: 403, attempts: 1},
		"GET, 418":                     {method: "GET", status: 418, attempts: 1},
		"GET, 500":                     {method: "GET", status: 500, attempts: 1},
		"GET, 502":                     {method: "GET", status: 502, attempts: 4},
		"POST, 502":                    {method: "POST", status: 502, attempts: 1},
		"PUT, 503":                     {method: "PUT", status: 503, attempts: untilTimeIsUp},
		"POST, 503":                    {method: "POST", status: 503, header: []string{"Retry-After", "1"}, attempts: 1},
		"PATCH, 503":                   {method: "PATCH", status: 503, attempts: 1},
		"billing":                      {method: "POST", status: 429, header: asJSON, body: billing, attempts: 1},
		"told not to":                  {method: "GET", status: 429, header: []string{"X-Should-Retry", "false"}, attempts: 1},
		"DELETE, network error":        {method: "DELETE", err: io.ErrUnexpectedEOF, attempts: 4},
		"POST, network error":          {method: "POST", err: io.ErrUnexpectedEOF, attempts: 1},
		"POST, connection reset":       {method: "POST", err: reset, attempts: 1},
		"POST that never left":         {method: "POST", err: refused, attempts: 4},
		"POST, failed lookup":          {method: "POST", err: &net.DNSError{IsTemporary: true}, attempts: 4},
		"keyed POST, connection reset": {method: "POST", sending: keyed, err: reset, attempts: 4},
		"keyed POST, 502":              {method: "POST", sending: keyed, status: 502, attempts: 4},
		"keyed PATCH, 503":             {method: "PATCH", sending: keyed, status: 503, attempts: untilTimeIsUp},
		"keyed one-shot POST, 502":     {method: "POST", sending: keyed, oneShot: true, status: 502, attempts: 1},
		"no such host":                 {method: "GET", err: &net.DNSError{IsNotFound: true}, attempts: 1},
		"bad certificate":              {method: "GET", err: &tls.CertificateVerificationError{Err: io.EOF}, attempts: 1},
	} {
		bubble(t, name, func(t *testing.T) {
			attempts := 0
			r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
				attempts++
				sent, _ := io.ReadAll(req.Body)
				assert.Equal(t, "payload", string(sent))
				if c.err != nil {
					return nil, c.err
				}
				return reply(c.status, fmt.Sprint(c.body, attempts), c.header...), nil
			}))
			req := newRequest(t.Context(), c.method, api, strings.NewReader("payload"), c.sending...)
			if c.oneShot {
				req.GetBody = nil
			}
			status, body, err := call(r.Client, req)
			if c.attempts == untilTimeIsUp {
				assert.InDelta(t, 105, r.now().Seconds(), 15)
				assert.Greater(t, attempts, 5)
				assert.LessOrEqual(t, attempts, 106, "at most one a second")
			} else {
				assert.Equal(t, c.attempts, attempts)
				assert.Less(t, r.now(), 15*time.Second)
			}
			require.ErrorIs(t, err, c.err)
			if err == nil {
				assert.Equal(t, c.status, status)
				assert.Equal(t, fmt.Sprint(c.body, attempts), body, "the last response, whole")
			}
		})
	}
}

func TestAttemptsCanBeCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(reply(502, ""), reply(429, "", "Retry-After", "7")), httpsched.WithAttempts(2))
		status, err := r.try(t.Context(), api)
		require.NoError(t, err)
		assert.Equal(t, 429, status)
		refused := r.now()
		r.get(t.Context(), api)
		assertWaited(t, 7*time.Second, r.now()-refused) // the last refusal still pauses
	})
}

func TestBillingRefusalPausesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(reply(429, `{"error": {"code": "insufficient_quota"}}`, "Content-Type", "application/json")))
		status, _ := r.try(t.Context(), api+"/")
		assert.Equal(t, 429, status)
		r.get(t.Context(), api+"/")
		r.requireSent("/", 0, 0)
	})
}

func TestRefusedRequestGoesAheadOfNewerOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := script(reply(429, "", "Retry-After", "5", "X-RateLimit-Remaining", "0"))
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Millisecond)
			return answers(req)
		}), httpsched.WithPolicyPerKey(oneAtATime))
		for _, path := range []string{"/items/1", "/items/2", "/items/3"} {
			r.start(t.Context(), api+path)
		}
		r.finish()
		assert.Equal(t, []string{"/items/1", "/items/1", "/items/2", "/items/3"}, r.paths)
		r.requireSentAfterWait("/items/1", 0, 5.001)
	})
}

func oneAtATime(string) (policy.Policy, error) { return policy.NewGate(1, 0), nil }

func TestRetryAfterValues(t *testing.T) {
	for value, seconds := range map[string]float64{
		"0.5": 0.5, "3600": 3600, "Sat, 01 Jan 2000 00:00:30 GMT": 30,
	} {
		bubble(t, value, func(t *testing.T) {
			r := newRig(t, script(reply(429, "", "Retry-After", value)))
			r.get(t.Context(), api+"/")
			r.requireSentAfterWait("/", 0, seconds)
		})
	}
}

func TestSenselessRetryAfterGetsAShortBackoff(t *testing.T) {
	for _, value := range []string{"-1", "NaN", "1e30"} {
		bubble(t, value, func(t *testing.T) {
			r := newRig(t, script(reply(429, "", "Retry-After", value)))
			r.get(t.Context(), api)
			assert.Greater(t, r.now(), 100*time.Millisecond)
			assert.LessOrEqual(t, r.now(), time.Second)
		})
	}
}

func TestResetIsReadOnTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{-30 * time.Second, 30 * time.Second} {
		for reset, least := range map[time.Duration]time.Duration{time.Minute: time.Minute, 0: time.Second} {
			bubble(t, fmt.Sprint(skew, reset), func(t *testing.T) {
				date := time.Now().Add(skew).UTC()
				r := newRig(t, script(reply(200, "", "Date", date.Format(http.TimeFormat),
					"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(date.Add(reset).Unix()))))
				r.get(t.Context(), api)
				r.get(t.Context(), api)
				assert.GreaterOrEqual(t, r.now(), least)
				assert.LessOrEqual(t, r.now(), reset+2*time.Second)
			})
		}
	}
}

func TestAttemptTimeoutCountsFromAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := script(reply(429, "", "Retry-After", "60"))
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/hang" {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			return answers(req)
		}), httpsched.WithAttemptTimeout(2*time.Second), httpsched.WithAttempts(3))
		r.get(t.Context(), api)
		admitted := r.now()
		assertWaited(t, time.Minute, admitted)

		_, _, err := call(r.Client, newRequest(t.Context(), "POST", api+"/hang", nil))
		require.ErrorIs(t, err, scheduler.ErrRunTimeout)
		require.Equal(t, admitted+2*time.Second, r.now())

		_, err = r.try(httpsched.ContextWith(t.Context(), scheduler.RunTimeout(10*time.Second)), api+"/hang")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		hung := r.sent("/hang")
		require.Len(t, hung, 4, "the POST once, and the GET three times")
		assert.Equal(t, 10*time.Second, r.now()-hung[3], "the last attempt has its whole time")
	})
}

// An AdaptiveGate must not take a caller's leaving for the server's failure.
func TestCancellationWithACauseCountsAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended error
		s := scheduler.New(scheduler.WithObserver(func(e scheduler.Event) { ended = e.Err }))
		ctx, cancel := context.WithCancelCause(t.Context())
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			cancel(errors.New("the user has left"))
			return nil, context.Cause(req.Context())
		}), httpsched.WithScheduler(s))
		_, err := r.try(ctx, api)
		require.ErrorContains(t, err, "the user has left")
		require.NoError(t, s.Shutdown(t.Context()))
		assert.ErrorIs(t, ended, context.Canceled)
	})
}

func TestCancelEndsABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(reply(502, "")))
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			cancel()
		}()
		_, err := r.try(ctx, api)
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, r.now())
	})
}

func TestNoBackoffOutlastsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(reply(502, "")))
		r.Timeout = 50 * time.Millisecond
		status, err := r.try(t.Context(), api)
		require.NoError(t, err)
		assert.Equal(t, 502, status)
	})
}

func TestInspectorSeesThrottlingInTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := strings.Repeat("x", 3<<20)
		r := newRig(t, script(reply(200, "slow down"), reply(200, long)),
			httpsched.WithInspector(func(resp *http.Response, report *quota.Report) {
				defer resp.Body.Close()
				body, _ := io.ReadAll(resp.Body)
				assert.LessOrEqual(t, len(body), 1<<20)
				if string(body) == "slow down" {
					*report = quota.Report{Throttled: true, RetryAfter: 9 * time.Second, HasRetryAfter: true}
				}
			}))
		_, body, err := call(r.Client, newRequest(t.Context(), "POST", api+"/", strings.NewReader("query")))
		require.NoError(t, err)
		assert.True(t, body == long, "the caller gets what the inspector read, and the rest")
		r.requireSentAfterWait("/", 0, 9)
	})
}

func TestOwnDialect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parser := hdr.NewParser(hdr.Dialect{Name: "acme", Remaining: "Acme-Left", ResetAfter: "Acme-Refill"})
		r := newRig(t, script(reply(200, "", "Acme-Left", "0", "Acme-Refill", "20")), httpsched.WithParser(parser))
		r.get(t.Context(), api+"/")
		r.get(t.Context(), api+"/")
		r.requireSent("/", 0, 20)
	})
}

func TestBodyThatCannotBeHadAgainLeavesTheRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		req := newRequest(t.Context(), "POST", api, strings.NewReader("payload"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		status, body, err := call(newRig(t, script(reply(429, "later"))).Client, req)
		require.NoError(t, err)
		assert.Equal(t, 429, status)
		assert.Equal(t, "later", body)
	})
}

func TestInspectorsRefusalOfAPOSTIsSentAgainWhateverItsStatus(t *testing.T) {
	for _, status := range []int{200, 400, 500, 502, 504} {
		bubble(t, fmt.Sprint(status), func(t *testing.T) {
			r := newRig(t, script(reply(status, "", "Slow-Down", "yes")),
				httpsched.WithInspector(func(resp *http.Response, report *quota.Report) {
					report.Throttled = resp.Header.Get("Slow-Down") != ""
				}))
			got, _, err := r.attempt(order(1))
			require.NoError(t, err)
			assert.Equal(t, 200, got)
			assert.Len(t, r.sent("/"), 2)
		})
	}
}
