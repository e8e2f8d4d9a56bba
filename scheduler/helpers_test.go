package scheduler_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a scheduler on virtual time that records when its jobs start.
type rig struct {
	*scheduler.Scheduler
	t     *testing.T
	ctx   context.Context
	epoch time.Time

	mu     sync.Mutex
	names  []string
	starts []time.Duration
}

// stamp is the future of a job that returns when it started.
type stamp = scheduler.Future[time.Duration]

// onRig runs test in a bubble, with a scheduler that has no options.
func onRig(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

// newRig must be called in a bubble. The scheduler is closed with the test.
func newRig(t *testing.T, opts ...scheduler.Option) *rig {
	r := &rig{Scheduler: scheduler.New(opts...), t: t, ctx: t.Context(), epoch: time.Now()}
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *rig) now() time.Duration { return time.Since(r.epoch) }

// at moves time on to d, and lets everything that is due happen.
func (r *rig) at(d time.Duration) {
	time.Sleep(d - r.now())
	synctest.Wait()
}

func (r *rig) record(name string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names, r.starts = append(r.names, name), append(r.starts, r.now())
	return r.now()
}

// job records its start, and then runs for d or until it is cancelled.
func (r *rig) job(name string, d time.Duration) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		return r.record(name), sleepIn(ctx, d)
	}
}

func (r *rig) submit(to scheduler.Target, name string, d time.Duration, opts ...scheduler.JobOption) *stamp {
	return scheduler.Submit(r.ctx, to, r.job(name, d), opts...)
}

func (r *rig) submitN(n int, to scheduler.Target, name string, d time.Duration, opts ...scheduler.JobOption) []*stamp {
	futures := make([]*stamp, n)
	for i := range futures {
		futures[i] = r.submit(to, name, d, opts...)
	}
	return futures
}

// observe runs a job that passes on report at once.
func (r *rig) observe(to scheduler.Target, report quota.Report) {
	r.t.Helper()
	_, err := scheduler.Do(r.ctx, to, func(ctx context.Context) (struct{}, error) {
		scheduler.Observe(ctx, report)
		return struct{}{}, nil
	})
	require.NoError(r.t, err)
}

func (r *rig) drain() {
	r.t.Helper()
	require.NoError(r.t, r.Wait(r.ctx))
}

// started returns the start times so far of the jobs with one of names, or of all.
func (r *rig) started(names ...string) []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	var starts []time.Duration
	for i, name := range r.names {
		if len(names) == 0 || slices.Contains(names, name) {
			starts = append(starts, r.starts[i])
		}
	}
	return starts
}

// order returns the names of the jobs that have started.
func (r *rig) order() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.names)
}

// startOf waits for a job, which must succeed.
func (r *rig) startOf(f *stamp) time.Duration {
	r.t.Helper()
	start, err := f.Await(r.ctx)
	require.NoError(r.t, err)
	return start
}

// failsAt waits for a job, which must fail with want at exactly when.
func (r *rig) failsAt(when time.Duration, f *stamp, want error) {
	r.t.Helper()
	_ = r.errorAt(when, f, want)
}

// errorAt is failsAt for a test that looks further into the error.
func (r *rig) errorAt(when time.Duration, f *stamp, want error) error {
	r.t.Helper()
	_, err := f.Await(r.ctx)
	require.ErrorIs(r.t, err, want)
	require.Equal(r.t, when, r.now(), "when the job failed")
	return err
}

// timeout returns a context that ends after d.
func (r *rig) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.t.Cleanup(cancel)
	return ctx
}

func sleepIn(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func hasResolved[T any](f *scheduler.Future[T]) bool {
	select {
	case <-f.Done():
		return true
	default:
		return false
	}
}

// seconds turns a timeline into durations, to the nearest microsecond.
func seconds(times ...float64) []time.Duration {
	durations := make([]time.Duration, len(times))
	for i, s := range times {
		durations[i] = time.Duration(s * float64(time.Second)).Round(time.Microsecond)
	}
	return durations
}

// spaced returns n times, gap apart.
func spaced(n int, first, gap time.Duration) []time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = first + time.Duration(i)*gap
	}
	return times
}

func together(n int, at time.Duration) []time.Duration { return spaced(n, at, 0) }

// oneEvery is a rate with no burst.
func oneEvery(d time.Duration) *policy.Rate { return policy.NewRate(quota.Limit{Count: 1, Per: d}, 1) }

// startWindow is a rolling window that counts starts.
func startWindow(count int64, per time.Duration) *policy.Windows {
	w := policy.NewWindows(quota.Limit{Count: count, Per: per})
	if err := w.SetMargin(0); err != nil {
		panic(err)
	}
	return w
}

func retryAfter(d time.Duration) quota.Report {
	return quota.Report{Throttled: true, RetryAfter: d, HasRetryAfter: true}
}

// eachKey is a builder that cannot fail.
func eachKey[P policy.Policy](build func() P) func(string) (policy.Policy, error) {
	return func(string) (policy.Policy, error) { return build(), nil }
}

func noPolicy(string) (policy.Policy, error) { return nil, nil }

func returnsOne(context.Context) (int, error) { return 1, nil }
