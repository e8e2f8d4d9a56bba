package policy_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// tracked is a tracker behind a limiter, on virtual time.
type tracked struct {
	*testing.T
	tracker *policy.Tracker
	limiter *policy.Limiter
}

func withTracker(t *testing.T, test func(tracked), documented ...quota.Limit) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(present))
		tracker := policy.NewTracker(documented...)
		test(tracked{t, tracker, policy.NewLimiter(tracker)})
	})
}

func (t tracked) start(costs ...quota.Cost) *policy.Reservation {
	t.Helper()
	r, err := t.limiter.TryReserve(costs...)
	require.NoError(t, err)
	return r
}

// startAll starts jobs, and answers none, until one is held for a second or more or there
// are a thousand. It thus waits for the ramp, but not for a refill or for a probe's silence.
func (t tracked) startAll(costs ...quota.Cost) (started []*policy.Reservation) {
	for len(started) < 1000 {
		r, err := t.limiter.TryReserve(costs...)
		if err == nil {
			started = append(started, r)
			continue
		}
		var limited *policy.LimitedError
		require.ErrorAs(t, err, &limited)
		if limited.Wait >= time.Second {
			break
		}
		time.Sleep(limited.Wait)
	}
	return started
}

// requireHeld checks that no job may start at this moment.
func (t tracked) requireHeld(why string, costs ...quota.Cost) {
	t.Helper()
	_, err := t.limiter.TryReserve(costs...)
	require.ErrorAs(t, err, new(*policy.LimitedError), why)
}

// countDownTo answers two requests, the second with the given readings. One answer would
// leave it open that a single request costs all that is gone from the quota.
func (t tracked) countDownTo(readings ...quota.Reading) {
	t.Helper()
	before := slices.Clone(readings)
	for i := range before {
		before[i].Remaining++
		before[i].Used--
	}
	finish(t.start(), says(before...))
	finish(t.start(), says(readings...))
}

// startAfter checks that a job is refused until exactly wait has passed.
func (t tracked) startAfter(wait time.Duration, costs ...quota.Cost) *policy.Reservation {
	t.Helper()
	time.Sleep(wait - 1)
	t.requireHeld("started early", costs...)
	time.Sleep(time.Nanosecond)
	return t.start(costs...)
}

// startBetween checks that a job waits for no less than least, and no more than most.
func (t tracked) startBetween(least, most time.Duration) *policy.Reservation {
	t.Helper()
	r, waited := t.await()
	require.GreaterOrEqual(t, waited, least)
	require.LessOrEqual(t, waited, most)
	return r
}

// startAfterNamed checks that a wait which the server named is obeyed, give or take its jitter.
func (t tracked) startAfterNamed(wait time.Duration) *policy.Reservation {
	t.Helper()
	return t.startBetween(wait, wait+wait/50)
}

// startAtReset checks that a job waits for a reset, measured from the start of the test. The
// first probe may be a 25th of the window late, in case the window slides.
func (t tracked) startAtReset(reset time.Duration) *policy.Reservation {
	t.Helper()
	wait := time.Until(present.Add(reset))
	return t.startBetween(wait, wait+reset/25)
}

func (t tracked) await() (*policy.Reservation, time.Duration) {
	start := time.Now()
	r, err := t.limiter.Reserve(t.Context())
	require.NoError(t, err)
	return r, time.Since(start)
}

func finish(r *policy.Reservation, report quota.Report) {
	r.Observe(report)
	r.Release()
}

func says(readings ...quota.Reading) quota.Report { return quota.Report{Readings: readings} }

// left is a reading whose reset is measured from the start of the test.
func left(remaining, limit int64, reset time.Duration) quota.Reading {
	return quota.Reading{
		Limit: limit, Remaining: remaining, ResetAt: present.Add(reset),
		HasLimit: true, HasRemaining: true, HasReset: true,
	}
}

func tokensLeft(remaining, limit int64, reset time.Duration) quota.Reading {
	r := left(remaining, limit, reset)
	r.Name, r.Unit = "tokens", "Tokens"
	return r
}

func inTokens(n int64) quota.Cost { return quota.Cost{Unit: "tokens", N: n} }
