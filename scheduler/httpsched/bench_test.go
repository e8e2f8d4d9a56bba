//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

type workload struct {
	header      []string
	token       string
	opts        []httpsched.Option
	allocations float64
}

func workloads() map[string]workload {
	counts := []string{"X-RateLimit-Limit", "1000000000", "X-RateLimit-Remaining", "999999999", "X-RateLimit-Reset", "60"}
	signed := "eyJhbGciOiJIUzI1NiJ9." + base64.RawURLEncoding.EncodeToString([]byte(`{"iss":"us","sub":"ann","exp":1}`)) + ".c2ln"
	limits := httpsched.WithLimits(quota.Limit{Count: 1e9, Per: time.Second})
	return map[string]workload{
		"no headers": {allocations: 10},
		"headers":    {header: counts, allocations: 11},
		"JWT":        {header: counts, token: signed, allocations: 11},
		"buckets":    {header: append(counts, "X-RateLimit-Resource", "core"), allocations: 11},
		"limits":     {header: counts, opts: []httpsched.Option{limits}, allocations: 16},
		"scheduler":  {header: counts, opts: []httpsched.Option{httpsched.WithScheduler(scheduler.New())}, allocations: 21},
	}
}

// roundTrip returns a func that makes one request, over a base that allocates nothing.
func (w workload) roundTrip(tb testing.TB) func() {
	answer := reply(200, "", w.header...)
	body := answer.Body
	transport := httpsched.NewTransport(append(w.opts, httpsched.WithBase(baseFunc(func(*http.Request) (*http.Response, error) {
		answer.Body = body
		return answer, nil
	})))...)
	req := newRequest(tb.Context(), "GET", api+"/repos/a/b/issues/1", nil, "Authorization", "Bearer "+cmp.Or(w.token, "token"))
	return func() {
		resp, err := transport.RoundTrip(req)
		if err != nil {
			tb.Fatal(err)
		}
		resp.Body.Close()
	}
}

func TestAllocations(t *testing.T) {
	for name, w := range workloads() {
		assert.LessOrEqual(t, testing.AllocsPerRun(1000, w.roundTrip(t)), w.allocations, name)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, w := range workloads() {
		b.Run(name, func(b *testing.B) {
			roundTrip := w.roundTrip(b)
			b.ReportAllocs()
			for b.Loop() {
				roundTrip()
			}
		})
	}
}
