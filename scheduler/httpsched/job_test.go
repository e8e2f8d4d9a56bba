//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// job runs work as a job, in the background.
func (r *rig) job(to scheduler.Target, work func(context.Context), opts ...scheduler.JobOption) {
	f := scheduler.Submit(r.t.Context(), to, func(ctx context.Context) (struct{}, error) {
		work(ctx)
		return struct{}{}, nil
	}, opts...)
	r.group.Go(func() {
		_, err := f.Await(r.t.Context())
		assert.NoError(r.t, err)
	})
}

func TestJobPaysForItsFirstRequestAndLaterOnesAreCharged(t *testing.T) {
	for _, where := range []string{"root", "endpoint", "endpoint named by the context"} {
		bubble(t, where, func(t *testing.T) {
			ps := []policy.Policy{policy.NewGate(1, 0), policy.NewWindows(quota.Limit{Count: 1, Per: time.Second})}
			s := scheduler.New(scheduler.WithRunningLimit(1))
			var to scheduler.Target = s.Endpoint("api", ps...)
			if where == "root" {
				s = scheduler.New(scheduler.WithPolicies(ps...))
				to = s
			}
			r := newRig(t, script(), httpsched.WithScheduler(s))
			for _, path := range []string{"/a", "/b"} {
				r.job(to, func(ctx context.Context) {
					if where == "endpoint named by the context" {
						ctx = httpsched.ContextWithTarget(ctx, to)
					}
					for range 3 {
						r.get(ctx, api+path)
					}
				})
			}
			r.finish()
			r.requireSent("/a", 0, 1, 2)
			r.requireSent("/b", 3, 4, 5)
		})
	}
}

func TestJobWithOpenBodiesCannotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(scheduler.WithPolicies(policy.NewGate(1, 0), policy.NewTracker()))
		r := newRig(t, script(), httpsched.WithScheduler(s))
		r.job(s, func(ctx context.Context) {
			resp, err := r.Do(newRequest(ctx, "GET", api+"/", nil))
			if !assert.NoError(t, err) {
				return
			}
			defer resp.Body.Close()
			var pages sync.WaitGroup
			for range 3 {
				pages.Go(func() { r.get(ctx, api+"/") })
			}
			pages.Wait()
		})
		r.finish()
		r.requireSent("/", 0, 0, 0, 0)
	})
}

func TestResponsesReachTheJobsTracker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		tracked := s.Endpoint("api", policy.NewTracker())
		r := newRig(t, script(spent()), httpsched.WithScheduler(s))
		r.job(tracked, func(ctx context.Context) { r.get(ctx, api) })
		r.job(tracked, func(context.Context) {})
		assert.Equal(t, time.Minute, r.finish())
	})
}

func TestPagedJobsOnATrackerAreNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, s := serve(fakeapi.GitHub, 50, time.Minute), scheduler.New()
		jobs := s.Endpoint("api", policy.NewTracker(), policy.NewGate(8, 0))
		r := newRig(t, server, httpsched.WithScheduler(s))
		for range 50 {
			r.job(jobs, func(ctx context.Context) {
				for range 5 {
					r.get(ctx, api+"/repos/a/b")
				}
			})
		}
		assert.Less(t, r.finish(), 270*time.Second)
		assert.Zero(t, server.Refused())
	})
}

func TestRefusalInAJobPausesItsEndpointAndIsChargedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, window := scheduler.New(), policy.NewWindows(quota.Limit{Count: 100, Per: time.Hour})
		jobs := s.Endpoint("api", policy.InUnit("tokens", window))
		r := newRig(t, script(reply(429, "", "Retry-After", "30")), httpsched.WithScheduler(s))
		r.job(jobs, func(ctx context.Context) { r.get(ctx, api+"/") }, scheduler.CostIn("tokens", 10))
		time.Sleep(time.Second)
		r.job(jobs, func(context.Context) { assertWaited(t, 30*time.Second, r.now()) }, scheduler.CostIn("tokens", 0))
		r.finish()
		r.requireSentAfterWait("/", 0, 30)
		assert.EqualValues(t, 20, window.State().Usage[0].Used)
	})
}

func TestSchedulerGovernsItsTransports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(scheduler.WithPolicies(policy.NewWindows(quota.Limit{Count: 1, Per: time.Second})))
		a, b := newRig(t, script(), httpsched.WithScheduler(s)), newRig(t, script(), httpsched.WithScheduler(s))
		a.get(t.Context(), api+"/")
		b.get(t.Context(), api+"/")
		b.requireSent("/", 1)

		time.AfterFunc(time.Millisecond, func() { s.Close() })
		_, _, err := call(a.Client, newRequest(t.Context(), http.MethodGet, api, nil))
		require.ErrorIs(t, err, scheduler.ErrClosed)
	})
}

func TestParallelRequestsOfAJobUseItsWholeQuota(t *testing.T) {
	for _, gated := range []bool{false, true} {
		bubble(t, fmt.Sprint("gated=", gated), func(t *testing.T) {
			s := scheduler.New(scheduler.WithPolicies(policy.NewWindows(quota.Limit{Count: 2, Per: time.Second})))
			var to scheduler.Target = s
			if gated {
				to = s.Endpoint("jobs", policy.NewGate(1, 0))
			}
			r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
				time.Sleep(time.Millisecond)
				return plenty(), nil
			}), httpsched.WithScheduler(s))
			r.job(to, func(ctx context.Context) {
				var requests sync.WaitGroup
				for range 6 {
					requests.Go(func() { r.get(ctx, api) })
				}
				requests.Wait()
			})
			r.finish()
			r.requireSent("", 0, 0.001, 1.001, 1.002, 2.002, 2.003)
		})
	}
}
