package httpsched_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

var jitter = fakeapi.Jitter(5*time.Millisecond, 80*time.Millisecond)

func serve(model fakeapi.Model, limit int64, window time.Duration) *fakeapi.Server {
	return model.Start(fakeapi.Config{Limit: limit, Window: window, Latency: jitter})
}

func TestBatchUsesTheQuotaWithoutRefusals(t *testing.T) {
	for _, model := range append([]fakeapi.Model{fakeapi.GitHub, fakeapi.OpenAI}, fakeapi.Middleware...) {
		for window, runs := range map[time.Duration]int{2 * time.Second: 10, time.Minute: 2, time.Hour: 2} {
			for _, told := range []bool{true, false} {
				bubble(t, fmt.Sprintf("%s/%v/told=%v", model.Name, window, told), func(t *testing.T) {
					var opts []httpsched.Option
					runs := runs
					if told {
						runs = 2 // with no refusals, they vary little
						opts = append(opts, httpsched.WithLimits(quota.Limit{Count: 50, Per: window}))
					}
					var took time.Duration
					var refused int
					for seed := range uint64(runs) {
						time.Sleep(370 * time.Millisecond) // so that runs begin at different parts of a second
						server := model.Start(fakeapi.Config{Limit: 50, Window: window, Latency: jitter, Seed: seed})
						r := newRig(t, server, opts...)
						r.batch(250, api+"/items/%d")
						took, refused = took+r.finish()/time.Duration(runs), refused+server.Refused()
						require.Equal(t, 250, server.Accepted())
					}
					ideal, share, refusals := 4*window, 0.9, 1
					if model.Name == fakeapi.Httprate.Name {
						ideal += window
					}
					if told {
						refusals = 0
					} else if model.Name == fakeapi.Nginx.Name {
						share, refusals = 0.8, 30
						if window == time.Hour {
							refusals = 50 // a 503 may be an outage, so it is probed every 10 s until the limit is known
						}
					} else if model.Name == fakeapi.GitHub.Name && window < time.Minute {
						refusals = 2 // its windows end on whole seconds, so these vary in length by half
					}
					assert.GreaterOrEqual(t, ideal.Seconds()/took.Seconds(), share)
					assert.LessOrEqual(t, refused, refusals*runs)
				})
			}
		}
	}
}

func TestRivalCostsNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(fakeapi.ExpressDraft6, 100, time.Minute)
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			for ; ctx.Err() == nil; time.Sleep(2 * time.Second) {
				server.Rival(newRequest(ctx, "GET", api, nil))
			}
		}()
		r := newRig(t, server)
		r.batch(500, api+"/items/%d")
		assert.Less(t, r.finish(), 8*time.Minute, "the rival leaves at least 70 a minute")
		assert.LessOrEqual(t, server.Refused(), 10)
		stop()
		time.Sleep(2 * time.Second)
	})
}

func TestTokensAreKeptAsWellAsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.OpenAI.Start(fakeapi.Config{Limit: 500, Tokens: 30_000, Window: time.Minute, Latency: jitter})
		r := newRig(t, server)
		for i := range int64(150) {
			tokens := 500 + 250*(i%5)
			r.start(httpsched.ContextWith(t.Context(), scheduler.CostIn("tokens", tokens)), api,
				fakeapi.TokensHeader, strconv.FormatInt(tokens, 10))
		}
		assert.InEpsilon(t, 4*time.Minute, r.finish(), 0.1)
		assert.LessOrEqual(t, server.Refused(), 1)
	})
}

func TestHostThatNeverRefusesIsNotSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var flying, most atomic.Int64
		r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			defer flying.Add(-1)
			if n := flying.Add(1); n > most.Load() {
				most.Store(n)
			}
			time.Sleep(50 * time.Millisecond)
			return reply(200, "ok"), nil
		}))
		r.batch(10_000, api+"/items/%d")
		assert.Less(t, r.finish(), 2*time.Second, "the ramp of a cold start, and no more")
		assert.LessOrEqual(t, most.Load(), int64(2048), "requests in flight")
	})
}

func TestHungRequestDoesNotBlockItsHost(t *testing.T) {
	for name, opts := range map[string][]httpsched.Option{
		"no options":   nil,
		"one a second": {httpsched.WithLimits(quota.Limit{Count: 1, Per: time.Second})},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == "/hang" {
					<-req.Context().Done()
					return nil, req.Context().Err()
				}
				return plenty(), nil
			}), opts...)
			go func() {
				_, err := r.try(t.Context(), api+"/hang")
				assert.ErrorIs(t, err, context.Canceled)
			}()
			synctest.Wait()
			r.get(t.Context(), api+"/next")
			assert.LessOrEqual(t, r.now(), 2*time.Second)
		})
	}
}

func TestShareAndReserve(t *testing.T) {
	for name, opt := range map[string]httpsched.Option{
		"share":   httpsched.WithShare(0.6),
		"reserve": httpsched.WithReserve(quota.Requests, 40),
	} {
		bubble(t, name, func(t *testing.T) {
			server := serve(fakeapi.GitHub, 100, time.Hour)
			r := newRig(t, server, opt)
			r.batch(100, api+"/items/%d")
			time.Sleep(59 * time.Minute)
			assert.Equal(t, 60, server.Accepted())
			r.finish()
		})
	}
}
