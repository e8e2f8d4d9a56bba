//nolint:bodyclose // these responses are made up
package httpsched_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// order is a POST, which is sent again only if an answer shows that to be safe.
func order(i int) apiCall {
	return apiCall{method: "POST", url: api + "/orders", body: fmt.Sprintf(`{"id":%d}`, i)}
}

// refusing answers with refusal if it is told to, and otherwise serves.
func refusing(refusal func() *http.Response, when func(req *http.Request, now time.Duration) bool) baseFunc {
	return handler(func(req *http.Request, now time.Duration) (*http.Response, error) {
		if when(req, now) {
			return refusal(), nil
		}
		return reply(200, done), nil
	})
}

func before(end time.Duration) func(*http.Request, time.Duration) bool {
	return func(_ *http.Request, now time.Duration) bool { return now < end }
}

func bodyHas(text string) func(*http.Request, time.Duration) bool {
	return func(req *http.Request, _ time.Duration) bool { return strings.Contains(bodyOf(req), text) }
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text) // a Buffer cannot fail
	_ = w.Close()
	return packed.String()
}

const googleRateLimit = `{"error":{"code":403,"message":"Rate Limit Exceeded","errors":[{"domain":"usageLimits","reason":"rateLimitExceeded"}]}}`

func TestBatchLosesNothingToRefusalsThatAreNo429(t *testing.T) {
	for name, refusal := range map[string]func() *http.Response{
		"DynamoDB":         answering(400, `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`),
		"AWS in a header":  answering(400, "", "X-Amzn-ErrorType", "ThrottlingException:http://internal.amazon.test/coral/"),
		"AWS in XML":       answering(400, `<ErrorResponse><Error><Type>Sender</Type><Code>Throttling</Code></Error></ErrorResponse>`),
		"EC2":              answering(503, `<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>`),
		"S3":               answering(503, `<?xml version="1.0"?><Error><Code>SlowDown</Code></Error>`),
		"Google":           answering(403, googleRateLimit),
		"Google, in gzip":  answering(403, gzipped(googleRateLimit), "Content-Encoding", "gzip"),
		"Slack, in a 200":  answering(200, `{"ok":false,"error":"ratelimited"}`, "X-Slack-Req-Id", "f00"),
		"Slack, with wait": answering(200, `{"ok":false,"error":"ratelimited"}`, "Retry-After", "1"),
	} {
		bubble(t, name, func(t *testing.T) {
			const n = 200
			limit, acted := window{limit: 20, per: time.Second}, map[string]int{}
			r := newRig(t, refusing(refusal, func(req *http.Request, now time.Duration) bool {
				if !limit.take(now, 1) {
					return true
				}
				acted[bodyOf(req)]++
				return false
			}))
			assert.Less(t, r.completeAll(n, order), 25*time.Second, "the ideal is 9 s")
			assert.Len(t, acted, n, "each body arrived whole")
			assert.Less(t, limit.refused, n/2)
		})
	}
}

func TestWaitInABodyIsKept(t *testing.T) {
	retryInfo := func(code int, delay string) string {
		return fmt.Sprintf(`{"error":{"code":%d,"details":[{"@type":"type.googleapis.com/google.rpc.Help"},`+
			`{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":%q}]}}`, code, delay)
	}
	for name, c := range map[string]struct {
		refusal func() *http.Response
		wait    time.Duration
	}{
		"RetryInfo":               {answering(429, retryInfo(429, "37s")), 37 * time.Second},
		"RetryInfo in a 403":      {answering(403, retryInfo(403, "12.500s")), 12500 * time.Millisecond},
		"RetryInfo in a 503":      {answering(503, retryInfo(503, "8s")), 8 * time.Second},
		"RetryInfo in a list":     {answering(429, "["+retryInfo(429, "20s")+"]"), 20 * time.Second},
		"Retry-After wins":        {answering(429, retryInfo(429, "50s"), "Retry-After", "5"), 5 * time.Second},
		"Telegram":                {answering(429, `{"ok":false,"error_code":429,"parameters":{"retry_after":14}}`), 14 * time.Second},
		"Slack's header in a 200": {answering(200, `{"ok":false,"error":"ratelimited"}`, "Retry-After", "30"), 30 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, refusing(c.refusal, before(c.wait)))
			r.assertAbout(c.wait, 2*time.Second, r.complete(order(1)))
			assert.Len(t, r.sent("/"), 2)
		})
	}
}

// Crossref does this.
func TestLimitAndIntervalWithNoCountAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, refused := rolling{limit: 10, per: 2 * time.Second}, 0
		r := newRig(t, handler(func(_ *http.Request, now time.Duration) (*http.Response, error) {
			if !limit.take(now, 1) {
				refused++
				return reply(429, ""), nil
			}
			return reply(200, done, "X-Rate-Limit-Limit", "10", "X-Rate-Limit-Interval", "2s"), nil
		}))
		r.assertAbout(18*time.Second, 3*time.Second, r.completeAll(100, order))
		assert.Zero(t, refused)
	})
}

var overloaded = answering(529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, "Anthropic-Organization-Id", "o")

func prompt(model, text string) apiCall {
	body := fmt.Sprintf(`{"model":%q,"max_tokens":10,"messages":[{"role":"user","content":%q}]}`, model, text)
	return apiCall{"POST", api + "/v1/messages", body, []string{"X-Api-Key", "k", "Content-Type", "application/json"}}
}

func TestOverloadOfTenSecondsLosesNoPOST(t *testing.T) {
	for name, from := range map[string]time.Duration{"from the start": 0, "in mid batch": 3 * latency} {
		bubble(t, name, func(t *testing.T) {
			until := from + 10*time.Second
			r := newRig(t, refusing(overloaded, func(_ *http.Request, now time.Duration) bool { return from <= now && now < until }))
			assert.Less(t, r.completeAll(300, prompt("large", "hi").again), 40*time.Second)
			assert.Less(t, r.sentBetween("/", time.Second, until), 30)
		})
	}
}

func TestOverloadedModelHoldsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, refusing(overloaded, func(req *http.Request, now time.Duration) bool {
			return now < 40*time.Second && strings.Contains(bodyOf(req), "large")
		}))
		r.startAll(50, prompt("large", "hi").again)
		for range 30 {
			time.Sleep(time.Second)
			assert.Equal(t, latency, r.complete(prompt("small", "hi")))
		}
		r.finish()
	})
}

func TestHopelessRequestIsReturnedAtOnceAndHoldsNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		body   string
		header []string
	}{
		"OpenAI's balance": {429, `{"error":{"message":"You exceeded your current quota, please check your plan and billing details.",` +
			`"type":"insufficient_quota","param":null,"code":"insufficient_quota"}}`, nil},
		"Anthropic's balance": {400, `{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low."}}`, nil},
		"payment required":    {402, `{"error":{"message":"Insufficient Balance"}}`, nil},
		"balance in words":    {429, `{"detail":"You are out of credits."}`, nil},
		"OpenAI's large prompt": {429, `{"error":{"message":"Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.",` +
			`"type":"tokens","code":"rate_limit_exceeded"}}`, nil},
		"Groq's large prompt": {413, `{"error":{"message":"Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000",` +
			`"type":"tokens","code":"rate_limit_exceeded"}}`, []string{"Retry-After", "30"}},
		"Google's daily quota":  {403, `{"error":{"errors":[{"domain":"usageLimits","reason":"dailyLimitExceeded"}],"code":403}}`, nil},
		"Google's permission":   {403, `{"error":{"code":403,"message":"The caller does not have permission","status":"PERMISSION_DENIED"}}`, nil},
		"AWS's count of tables": {400, `{"__type":"LimitExceededException","message":"Subscriber limit exceeded: There is a limit of 2500 tables"}`, nil},
		"AWS's validation":      {400, `{"__type":"ValidationException","message":"Throttling is not an attribute"}`, nil},
		"Slack's other errors":  {200, `{"ok":false,"error":"channel_not_found"}`, []string{"X-Slack-Req-Id", "f00"}},
		"X-Should-Retry, 429":   {429, `{}`, []string{"X-Should-Retry", "false"}},
		"X-Should-Retry, 529":   {529, `{}`, []string{"X-Should-Retry", "false"}},
		"Stripe-Should-Retry":   {502, `{}`, []string{"Stripe-Should-Retry", "false"}},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, refusing(answering(c.status, c.body, c.header...), bodyHas("doomed")))
			const rounds = 5
			for range rounds {
				status, body, err := r.attempt(prompt("large", "doomed").with("Idempotency-Key", "k"))
				require.NoError(t, err)
				assert.Equal(t, c.status, status)
				assert.Equal(t, c.body, body)
				r.complete(prompt("large", "hi"))
			}
			assert.Equal(t, 2*rounds*latency, r.now())
		})
	}
}

func TestEmptyBalanceFailsABatchQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, refusing(answering(429, `{"error":{"code":"insufficient_quota"}}`), before(time.Hour)))
		for range 200 {
			r.group.Go(func() {
				status, _, err := r.attempt(prompt("large", "hi"))
				assert.NoError(t, err)
				assert.Equal(t, http.StatusTooManyRequests, status)
			})
		}
		assert.Less(t, r.finish(), 5*time.Second)
		assert.Len(t, r.sent("/"), 200)
	})
}

func TestServerMayAskForAPOSTAgain(t *testing.T) {
	for _, header := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
		for _, status := range []int{409, 500, 503} {
			bubble(t, fmt.Sprint(header, "/", status), func(t *testing.T) {
				r := newRig(t, refusing(answering(status, "{}", header, "true"), before(latency)))
				assert.Less(t, r.complete(order(1)), 2*time.Second)
				assert.Len(t, r.sent("/"), 2)
			})
		}
		bubble(t, header+"/not after a success", func(t *testing.T) {
			r := newRig(t, script(reply(200, done, header, "true")))
			r.complete(order(1))
			r.requireSent("/", 0)
		})
		bubble(t, header+"/not for ever", func(t *testing.T) {
			r := newRig(t, always(500, header, "true"))
			status, _, err := r.attempt(order(1))
			require.NoError(t, err)
			assert.Equal(t, http.StatusInternalServerError, status)
			assert.Less(t, r.now(), 2*time.Minute)
			assert.LessOrEqual(t, len(r.sent("/")), 10)
		})
	}
}

func TestRefusalThatIsNotToBeRetriedStillHoldsOthersForItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, refusing(answering(429, "{}", "X-Should-Retry", "false", "Retry-After", "30"), before(30*time.Second)))
		status, _, err := r.attempt(order(1))
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, status)
		r.complete(order(2))
		r.requireSentAfterWait("/", 0, 30.04)
	})
}

var lockTimeout = answering(429, `{"error":{"code":"lock_timeout","type":"invalid_request_error"}}`, "Stripe-Should-Retry", "true")

func TestLockedObjectHoldsOnlyItsOwnRequests(t *testing.T) {
	locked := apiCall{method: "POST", url: api + "/orders", body: "customer=locked"}
	bubble(t, "until it is free", func(t *testing.T) {
		r := newRig(t, refusing(lockTimeout, func(req *http.Request, now time.Duration) bool {
			return now < 20*time.Second && bodyOf(req) == locked.body
		}))
		r.complete(order(0))
		r.startAll(10, locked.again)
		for i := range 40 {
			time.Sleep(500 * time.Millisecond)
			assert.Equal(t, latency, r.complete(order(i)))
		}
		assert.Less(t, r.finish(), 90*time.Second)
	})
	bubble(t, "and not for ever", func(t *testing.T) {
		r := newRig(t, refusing(lockTimeout, bodyHas("locked")))
		_, body, err := r.attempt(locked)
		require.NoError(t, err)
		assert.Contains(t, body, "lock_timeout")
		assert.Less(t, r.now(), 2*time.Minute)
		assert.LessOrEqual(t, len(r.sent("/")), 15)
		assert.Equal(t, latency, r.complete(order(1)))
	})
}

func TestLockedObjectWithAnEmptyQuotaStillBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lockedAndEmpty := func() *http.Response {
			resp := lockTimeout()
			resp.Header.Set("X-RateLimit-Remaining", "0")
			return resp
		}
		r := newRig(t, refusing(lockedAndEmpty, before(20*time.Second)))
		r.complete(order(1))
		assert.LessOrEqual(t, len(r.sent("/")), 15)
	})
}

func TestOwnSigns(t *testing.T) {
	code := func(matches string) []hdr.Clue { return []hdr.Clue{{Field: "fault.code", Matches: matches}} }
	own := httpsched.WithParser(hdr.NewParser().WithSigns(
		hdr.Sign{Name: "busy", Statuses: []int{409}, Clues: code("^busy$"), Meaning: hdr.Refused, Scope: hdr.EveryRoute, WaitField: "fault.wait"},
		hdr.Sign{Name: "closed", Statuses: []int{429}, Clues: code("^closed$"), Meaning: hdr.Hopeless},
	))
	busy := answering(409, `{"fault":{"code":"busy","wait":"20.0"}}`)
	for name, c := range map[string]struct {
		opts   []httpsched.Option
		answer func() *http.Response
		want   int
	}{
		"without the row":        {nil, busy, 409},
		"a refusal":              {[]httpsched.Option{own}, busy, 200},
		"another code":           {[]httpsched.Option{own}, answering(409, `{"fault":{"code":"conflict"}}`), 409},
		"before a built-in row":  {[]httpsched.Option{own}, answering(429, `{"fault":{"code":"closed"},"retry_after":1}`), 429},
		"built-in rows are kept": {[]httpsched.Option{own}, answering(403, googleRateLimit), 200},
	} {
		bubble(t, name, func(t *testing.T) {
			status, _, err := newRig(t, script(c.answer()), c.opts...).attempt(order(1))
			require.NoError(t, err)
			assert.Equal(t, c.want, status)
		})
	}
	bubble(t, "its wait and scope", func(t *testing.T) {
		r := newRig(t, script(busy()), own)
		r.start(t.Context(), api+"/orders")
		r.get(t.Context(), api+"/stock")
		r.finish()
		r.requireSentAfterWait("/orders", 0, 20)
		r.requireSentAfterWait("/stock", 20)
	})
}

func TestCallerGetsTheWholeBodyThatWasSearchedForSigns(t *testing.T) {
	long := `{"message":"` + strings.Repeat("no such thing ", 20_000) + `"}`
	for name, c := range map[string]struct {
		status int
		body   string
		header []string
	}{
		"long error":       {400, long, nil},
		"long success":     {200, long, nil},
		"long refusal":     {429, long, nil},
		"compressed":       {403, gzipped(long), []string{"Content-Encoding", "gzip"}},
		"wrongly labelled": {403, long, []string{"Content-Encoding", "br"}},
		"two JSON values":  {400, `{"a":1}` + strings.Repeat(" ", 5000) + `{"b":2}`, nil},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, script(reply(c.status, c.body, c.header...)), httpsched.WithAttempts(1))
			_, body, err := r.attempt(apiCall{method: "POST", url: api + "/graphql", body: "{}"})
			require.NoError(t, err)
			assert.True(t, body == c.body, "got %d bytes of %d", len(body), len(c.body))
		})
	}
}

func TestStreamIsNotWaitedOnForSigns(t *testing.T) {
	for mediaType, most := range map[string]time.Duration{"text/event-stream": 0, "multipart/mixed": 0, "application/json": time.Second} {
		bubble(t, mediaType, func(t *testing.T) {
			stream, w := io.Pipe()
			go func() {
				_, _ = io.WriteString(w, `{"data":`) // the test compares what arrives
				time.Sleep(time.Minute)
				_, _ = io.WriteString(w, `1}`)
				_ = w.Close()
			}()
			r := newRig(t, script(&http.Response{StatusCode: 200, Header: headers([]string{"Content-Type", mediaType}), Body: stream, ContentLength: -1}))
			resp, err := r.Do(newRequest(t.Context(), "POST", api+"/graphql", nil))
			require.NoError(t, err)
			assert.LessOrEqual(t, r.now(), most)
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, `{"data":1}`, string(body))
		})
	}
}

func TestSpentQuotaHoldsNoOtherOperationOrKey(t *testing.T) {
	const gemini = api + "/v1beta/models/m:generateContent?key="
	operation := func(name string) apiCall { return apiCall{"POST", api + "/", "{}", []string{"X-Amz-Target", name}} }
	for name, c := range map[string]struct{ spent, free apiCall }{
		"AWS":    {operation("DynamoDB_20120810.PutItem"), operation("DynamoDB_20120810.GetItem")},
		"Gemini": {apiCall{"POST", gemini + "one", "{}", nil}, apiCall{"POST", gemini + "two", "{}", nil}},
	} {
		bubble(t, name, func(t *testing.T) {
			w := &window{limit: 20, per: 10 * time.Second}
			r := newRig(t, handler(func(req *http.Request, now time.Duration) (*http.Response, error) {
				if req.Header.Get("Test-Spent") != "" && !w.take(now, 1) {
					return reply(429, ""), nil
				}
				return reply(200, done), nil
			}))
			r.startAll(200, c.spent.with("Test-Spent", "true").again)
			for range 60 {
				time.Sleep(time.Second)
				assert.Less(t, r.complete(c.free), 100*time.Millisecond)
			}
			r.finish()
		})
	}
}
