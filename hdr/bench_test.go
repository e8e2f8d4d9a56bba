package hdr_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/sluice/sluice/hdr"
	"github.com/stretchr/testify/assert"
)

func response(lines ...string) http.Header {
	h := http.Header{}
	for key, values := range header(append(lines, "Date: Fri, 01 Jan 2027 00:00:00 GMT", "Content-Type: application/json", "Content-Length: 2")...) {
		h[http.CanonicalHeaderKey(key)] = values
	}
	return h
}

var (
	plainResponse  = response("Server: nginx", "X-Request-Id: 7", "Age: 3")
	commonResponse = response("X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 4321", "X-RateLimit-Reset: 1798764000")
)

func TestAllocations(t *testing.T) {
	allocations := func(h http.Header) float64 { return testing.AllocsPerRun(100, func() { hdr.Parse(200, h, now) }) }
	assert.Zero(t, allocations(nil))
	assert.Zero(t, allocations(plainResponse))
	assert.Zero(t, allocations(header("date: yesterday", "x-request-id: 7", "X-RUNTIME: 1", "age: 1", "age: 2", "Date: a", "Date: b")))
	assert.EqualValues(t, 1, allocations(commonResponse))
}

func plainSuccess(h http.Header) *http.Response {
	resp := sample{status: 200, body: "{}"}.response()
	resp.Header = h
	return resp
}

func TestPlainSuccessAllocatesNoMoreThanParse(t *testing.T) {
	for _, h := range []http.Header{plainResponse, commonResponse} {
		resp := plainSuccess(h)
		ofParse := testing.AllocsPerRun(100, func() { hdr.Parse(200, h, now) })
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { hdr.ParseResponse(resp, now) }), ofParse)
		resp.Body.Close()
	}
}

func BenchmarkParseResponse(b *testing.B) {
	resp := plainSuccess(plainResponse)
	defer resp.Body.Close()
	b.ReportAllocs()
	for b.Loop() {
		hdr.ParseResponse(resp, now)
	}
}

func BenchmarkParse(b *testing.B) {
	for _, c := range []struct {
		name string
		h    http.Header
	}{
		{"none", plainResponse},
		{"none of twenty", response(
			"Server: cloudflare", "X-Request-Id: 7", "Cache-Control: private", "Vary: Accept", "Etag: x", "Via: 1.1 varnish",
			"Strict-Transport-Security: max-age=1", "X-Frame-Options: deny", "X-Content-Type-Options: nosniff",
			"Access-Control-Allow-Origin: *", "Access-Control-Expose-Headers: Link", "Content-Security-Policy: default-src 'none'",
			"Referrer-Policy: origin", "Set-Cookie: a=b", "Cf-Ray: 1", "Cf-Cache-Status: DYNAMIC", "Alt-Svc: clear")},
		{"x-ratelimit", commonResponse},
		{"openai", response(
			"X-RateLimit-Limit-Requests: 500", "X-RateLimit-Remaining-Requests: 499", "X-RateLimit-Reset-Requests: 120ms",
			"X-RateLimit-Limit-Tokens: 30000", "X-RateLimit-Remaining-Tokens: 27100", "X-RateLimit-Reset-Tokens: 5.8s")},
		{"ietf", response(`RateLimit-Policy: "std";q=240;w=60`, `RateLimit: "std";r=180;t=41`)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				hdr.Parse(200, c.h, now)
			}
		})
	}
}

func TestAMissingDateCostsNothing(t *testing.T) {
	h := http.Header{"X-Ratelimit-Remaining": {"5"}, "X-Ratelimit-Reset": {strconv.FormatInt(now.Unix()+60, 10)}}
	without := testing.AllocsPerRun(100, func() { hdr.Parse(200, h, now) })
	h.Set("Date", now.UTC().Format(http.TimeFormat))
	assert.LessOrEqual(t, without, testing.AllocsPerRun(100, func() { hdr.Parse(200, h, now) }))
}
