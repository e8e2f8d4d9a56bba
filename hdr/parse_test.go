package hdr_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/quota"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// show gives each reading as "name unit remaining/limit window reset", less what is absent.
func show(report quota.Report) []string {
	var all []string
	for _, r := range report.Readings {
		s := r.Name + " " + r.Unit + " "
		if r.HasRemaining {
			s += fmt.Sprint(r.Remaining)
		}
		s += "/"
		if r.HasLimit {
			s += fmt.Sprint(r.Limit)
		}
		if r.Window != 0 {
			s += " per " + r.Window.String()
		}
		if r.HasReset {
			s += " in " + r.ResetAt.Sub(now).String()
		}
		all = append(all, s)
	}
	return all
}

func TestReadings(t *testing.T) {
	for name, c := range map[string]struct{ lines, want []string }{
		"stacked limiters pair by position": {
			[]string{"X-RateLimit-Limit: 100", "X-RateLimit-Remaining: 90", "X-RateLimit-Reset: 50", "X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 1"},
			[]string{"x-ratelimit requests 90/100 in 50s", "x-ratelimit#2 requests 0/5 in 1s"},
		},
		"a count's window in any case and spacing": {
			[]string{"ratelimit-limit: 100 ;W=21600", "ratelimit-remaining: 76 ; w = 21600"},
			[]string{"ratelimit requests 76/100 per 6h0m0s"},
		},
		"Zendesk in any case and spacing": {
			[]string{"zendesk-ratelimit-tickets: Total=100 ;  remaining = 99; RESETS=41;"},
			[]string{"zendesk/tickets requests 99/100 in 41s"},
		},
		"a duration in upper case": {
			[]string{"x-ratelimit-remaining-tokens: 1", "x-ratelimit-reset-tokens: 1M30S"},
			[]string{"x-ratelimit/tokens tokens 1/ in 1m30s"},
		},
		"Salesforce's names in any case": {
			[]string{"Sforce-Limit-Info: API-Usage = 18/5000"},
			[]string{"salesforce/api-usage requests 4982/5000"},
		},
		"Salesforce's note in any case and spacing": {
			[]string{"Sforce-Limit-Info: per-app-api-usage=17/250 ( APPNAME = sync )"},
			[]string{"salesforce/per-app-api-usage requests 233/250"},
		},
		"an IETF field has only its own case and spacing": {[]string{`RateLimit: "a" ; R=5`}, nil},
		"lists with policies": {
			[]string{"X-RateLimit-Limit: 1, 900", "X-RateLimit-Policy: 1;w=1, 900;w=3600", "X-RateLimit-Remaining: 0, 7", "X-RateLimit-Reset: 1, 80"},
			[]string{"x-ratelimit/1s requests 0/1 per 1s in 1s", "x-ratelimit/3600s requests 7/900 per 1h0m0s in 1m20s"},
		},
		"a summary takes the name of the window that it repeats": {
			[]string{"X-RateLimit-Limit-Second: 9", "X-RateLimit-Remaining-Second: 8", "X-RateLimit-Limit-Minute: 99", "X-RateLimit-Remaining-Minute: 98", "RateLimit-Limit: 9", "RateLimit-Remaining: 8", "RateLimit-Reset: 1"},
			[]string{"x-ratelimit/minute requests 98/99 per 1m0s", "x-ratelimit/second requests 8/9 per 1s in 1s"},
		},
		"the reset chooses between policies with one limit": {
			[]string{"RateLimit-Policy: 10;w=1, 10;w=60", "RateLimit: limit=10, remaining=2, reset=40"},
			[]string{"ratelimit/1s requests /10 per 1s", "ratelimit/60s requests 2/10 per 1m0s in 40s"},
		},
		"quotas that agree by chance stay apart": {
			[]string{"X-App-Rate-Limit: 20:1", "X-App-Rate-Limit-Count: 1:1", "X-Method-Rate-Limit: 20:1", "X-Method-Rate-Limit-Count: 1:1"},
			[]string{"riot/app/1s requests 19/20 per 1s", "riot/method/1s requests 19/20 per 1s"},
		},
		"families that disagree stay apart": {
			[]string{"RateLimit-Limit: 60", "RateLimit-Remaining: 5", "X-RateLimit-Limit: 60", "X-RateLimit-Remaining: 50"},
			[]string{"ratelimit requests 5/60", "x-ratelimit requests 50/60"},
		},
		"Riot's lists join by window": {
			[]string{"X-App-Rate-Limit: 100:120,20:1", "X-App-Rate-Limit-Count: 4:1,63:120"},
			[]string{"riot/app/120s requests 37/100 per 2m0s", "riot/app/1s requests 16/20 per 1s"},
		},
		"one policy in two partitions": {
			[]string{`RateLimit-Policy: "p";q=9;w=60`, `RateLimit: "p";r=1;pk=:YQ==:, "p";r=2;pk=:Yg==:`},
			[]string{"p requests 1/9 per 1m0s", "p#2 requests 2/9 per 1m0s"},
		},
		"a comma in a policy's name": {
			[]string{`X-RateLimit-Limit: 30, 30;w=60;name="a,b"`, "X-RateLimit-Remaining: 3"},
			[]string{"a,b requests 3/30 per 1m0s"},
		},
		"units and windows in names": {
			[]string{"x-ratelimit-remaining-tokens-5-minutes: 1", "x-ratelimit-remaining-requests-day: 2", "x-ratelimit-remaining-user: 3", "X-RateLimit-Endpoint-Requests-Remaining: 4", "anthropic-priority-input-tokens-remaining: 5"},
			[]string{
				"x-ratelimit/requests-day requests 2/ per 24h0m0s", "x-ratelimit/tokens-5-minutes tokens 1/ per 5m0s", "x-ratelimit/user requests 3/",
				"x-ratelimit/endpoint-requests requests 4/", "anthropic/priority-input-tokens priority-input-tokens 5/",
			},
		},
		"fractions round towards less quota": {
			[]string{"X-RateLimit-Limit: 10.9", "X-RateLimit-Used: 2.1", "X-Rate-Limit-Remaining: 0.9"},
			[]string{"x-ratelimit requests 7/10", "x-rate-limit requests 0/"},
		},
		"a cache voids every count": {
			[]string{"Age: 9", "RateLimit-Remaining: 1", "X-RateLimit-Remaining: 2"},
			nil,
		},
		"an age of 0 is fresh": {
			[]string{"Age: 0", "X-RateLimit-Remaining: 2"},
			[]string{"x-ratelimit requests 2/"},
		},
		"an invalid Age is ignored": {[]string{"Age: -9", "RateLimit-Remaining: 1"}, []string{"ratelimit requests 1/"}},
		"one name in two cases":     {[]string{"x-ratelimit-remaining: 1", "X-RATELIMIT-REMAINING: 1"}, []string{"x-ratelimit requests 1/"}},
		"a pattern needs a count":   {[]string{"X-RateLimit-Reset-Ms: 500"}, nil},
	} {
		assert.Equal(t, c.want, show(hdr.Parse(200, header(c.lines...), now)), name)
	}
}

func TestUnreadableValuesAreAbsent(t *testing.T) {
	for _, v := range []string{
		"", "-", "1.", ".5", "1e3", "0x10", "+5", "1_0", "1 0", "Inf", "١٢", "5;", "1.2.3", "-5s", "5 s", "5sx",
		"Fri, 01 Jan 2027 00:01:00 EST", "Fri, 31 Feb 2027 00:01:00 GMT", "Fri, 01 anF 2027 00:01:00 GMT", "Fri, 01 Jan 2027 24:01:00 GMT",
	} {
		h := header("Retry-After:"+v, "X-RateLimit-Limit:"+v, "X-RateLimit-Remaining:"+v, "X-RateLimit-Reset:"+v, "X-Complexity:"+v)
		assert.Zero(t, hdr.Parse(200, h, now), v)
	}
}

func TestResetRounding(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for value, want := range map[string]struct {
		in, rounding time.Duration
		up           bool
	}{
		"20":                              {20 * s, s, true},
		"999999999":                       {999999999 * s, s, true},
		"1000000000":                      {0, s, false},
		"6m0s":                            {360 * s, s, true},
		"1m":                              {60 * s, s, true},
		"1.75":                            {1750 * ms, 10 * ms, false},
		"4m19.2s":                         {259200 * ms, 100 * ms, false},
		"120ms":                           {120 * ms, ms, false},
		"1798761620":                      {20 * s, s, false},
		"1798761620.250":                  {20250 * ms, ms, false},
		"1798761620250":                   {20250 * ms, ms, false},
		"Fri, 01 Jan 2027 00:00:20 GMT":   {20 * s, s, false},
		"fri, 1 jan 2027 00:00:20 utc":    {20 * s, s, false},
		"Friday, 01-Jan-27 00:00:20 GMT":  {20 * s, s, false},
		"Fri, 01 Jan 2027 01:00:20 +0100": {20 * s, s, false},
		"2027-01-01T01:00:20+01:00":       {20 * s, s, false},
		"2027-01-01T00:00:20.250000Z":     {20250 * ms, time.Microsecond, false},
		"2027-01-01T00:02Z":               {120 * s, time.Minute, false},
	} {
		got := hdr.Parse(200, header("X-RateLimit-Reset:"+value), now).Readings
		require.Len(t, got, 1, value)
		assert.Equal(t, want.in, got[0].ResetAt.Sub(now), value)
		assert.Equal(t, want.rounding, got[0].Rounding, value)
		assert.Equal(t, want.up, got[0].RoundedUp, value)
	}
}

func TestLocalClockIsUsedWhileItAgreesWithDate(t *testing.T) {
	h := header("Date: Fri, 01 Jan 2027 00:00:00 GMT", "X-RateLimit-Reset: 1798761610", "Retry-After: Fri, 01 Jan 2027 00:00:10 GMT")
	for ahead, want := range map[time.Duration]time.Duration{
		-1: 10 * time.Second, 0: 10 * time.Second, time.Second - 1: 9*time.Second + 1, time.Second: 10 * time.Second, time.Hour: 10 * time.Second,
	} {
		local := now.Add(ahead)
		got := hdr.Parse(429, h, local)
		assert.Equal(t, want, got.RetryAfter, ahead)
		assert.Equal(t, want, got.Readings[0].ResetAt.Sub(local), ahead)
	}
}

func TestDatesAgreeWithTheStandardLibrary(t *testing.T) {
	for wait := time.Duration(0); wait < 5*365*24*time.Hour; wait += 23*time.Hour + 61*time.Second {
		require.Equal(t, wait, hdr.Parse(429, header("Retry-After: "+now.Add(wait).Format(http.TimeFormat)), now).RetryAfter)
	}
}

func TestResetKeepsTheMonotonicReading(t *testing.T) {
	local := time.Now()
	for _, value := range []string{"20", "1000000000", fmt.Sprint(local.Unix() + 20), local.UTC().Format(http.TimeFormat)} {
		resetAt := hdr.Parse(200, header("X-RateLimit-Reset:"+value), local).Readings[0].ResetAt
		assert.Contains(t, resetAt.String(), " m=", value)
	}
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"9223372037":                       math.MaxInt64,
		strings.Repeat("9", 40):            math.MaxInt64,
		"Fri, 31 Dec 9999 23:59:59 GMT":    math.MaxInt64,
		"2147483648":                       2147483648 * time.Second,
		"1798761630":                       30 * time.Second,
		"5, 30, x":                         30 * time.Second,
		"Fri, 01 Jan 2027 00:00:09 GMT, 3": 9 * time.Second,
	} {
		assert.Equal(t, quota.Report{RetryAfter: want, HasRetryAfter: true}, hdr.Parse(503, header("Retry-After:"+value), now), value)
	}
	assert.Equal(t, 3*time.Second, hdr.Parse(429, header("Retry-After-Ms: soon", "Retry-After: 3"), now).RetryAfter)
}

func TestScope(t *testing.T) {
	for _, c := range []struct {
		status int
		line   string
		want   quota.Report
	}{
		{200, "X-RateLimit-Resource: search", quota.Report{Bucket: "search"}},
		{200, "X-RateLimit-Bucket: 9f3c, 9f3c", quota.Report{Bucket: "9f3c"}},
		{200, "X-RateLimit-Name: monitors", quota.Report{Bucket: "monitors"}},
		{200, "RateLimit-Name: throttle_api", quota.Report{Bucket: "throttle_api"}},
		{429, "X-RateLimit-Scope: Global", quota.Report{Throttled: true, Global: true}},
		{429, "X-RateLimit-Global: true", quota.Report{Throttled: true, Global: true}},
		{429, "X-Rate-Limit-Type: application", quota.Report{Throttled: true, Global: true}},
		{429, "RateLimit-Reason: confluence-quota-global-based", quota.Report{Throttled: true, Global: true}},
		{418, "Server: x", quota.Report{Throttled: true, Global: true}},
		{429, "X-RateLimit-Scope: shared", quota.Report{Throttled: true}},
		{429, "X-Rate-Limit-Type: method", quota.Report{Throttled: true}},
		{200, "X-RateLimit-Scope: global", quota.Report{}},
		{403, "Server: x", quota.Report{}},
		{200, "X-Complexity: 85", quota.Report{Consumed: 85, HasConsumed: true, ConsumedUnit: "complexity"}},
		{200, "X-Api-RateLimit-Consumed: 2", quota.Report{Consumed: 2, HasConsumed: true, ConsumedUnit: "credits"}},
	} {
		assert.Equal(t, c.want, hdr.Parse(c.status, header(c.line), now), c.line)
	}

	got := hdr.Parse(200, header(`RateLimit-Policy: up;q=900;qu="content-bytes"`, "RateLimit: up;a=1;c=40"), now)
	assert.Equal(t, "content-bytes", got.ConsumedUnit)
	assert.Empty(t, got.Bucket, "a policy's name is not a bucket")
}

func TestHugeHeaders(t *testing.T) {
	padded := func(size int) http.Header { return http.Header{"Retry-After": {strings.Repeat("0", size-1) + "7"}} }
	assert.Equal(t, 7*time.Second, hdr.Parse(429, padded(4096), now).RetryAfter)
	assert.False(t, hdr.Parse(429, padded(4097), now).HasRetryAfter)

	h := header("Retry-After: 7", "RateLimit: "+strings.Repeat("a;r=1,", 1<<20))
	h["Ratelimit-Policy"] = make([]string, 1<<20)
	assert.Zero(t, testing.AllocsPerRun(100, func() { hdr.Parse(429, h, now) }))

	for i := range 5000 {
		h.Set(fmt.Sprintf("X-RateLimit-Remaining-%04d", i), "1")
	}
	got := hdr.Parse(429, h, now)
	assert.Equal(t, 7*time.Second, got.RetryAfter)
	require.Len(t, got.Readings, 32)
	assert.Equal(t, "x-ratelimit/0031", got.Readings[31].Name)
}

// A server that knows none of a quota's numbers sends -1 for each. That must not read as an empty quota.
func TestAQuotaWithANegativeLimitIsLeftOut(t *testing.T) {
	for name, lines := range map[string][]string{
		"counters":     {"X-RateLimit-Limit: -1", "X-RateLimit-Remaining: -1"},
		"IETF draft 7": {"RateLimit: limit=-1, remaining=-1, reset=60"},
		"IETF draft 8": {`RateLimit-Policy: "std";q=-1;w=60`, `RateLimit: "std";r=-1;t=60`},
		"Zendesk":      {"Zendesk-RateLimit-Tickets: total=-1; remaining=-1; resets=60"},
		"Riot":         {"X-App-Rate-Limit: -1:10", "X-App-Rate-Limit-Count: 3:10"},
		"Shopify":      {"X-Shopify-Shop-Api-Call-Limit: 3/-1"},
	} {
		assert.Zero(t, hdr.Parse(http.StatusForbidden, header(lines...), now), name)
	}
}

func TestUsedGivesWayToALimitInAnotherFamilyOfHeaders(t *testing.T) {
	got := hdr.Parse(200, header(
		"RateLimit-Observed: 95", "RateLimit-Remaining: 5", "RateLimit-Reset: 9",
		"X-RateLimit-Limit: 100", "X-RateLimit-Remaining: 5", "X-RateLimit-Reset: 9"), now)
	assert.Equal(t, []string{"ratelimit requests 5/100 in 9s"}, show(got))
	checkInvariants(t, got, now)
}
