package policy_test

import (
	"context"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestTrackerStartsWithOneProbe(t *testing.T) {
	withTracker(t, func(t tracked) {
		probe := t.start()
		t.requireHeld("a second probe went with the first")
		probe.Release()
		t.start() // a probe that ends unobserved is followed at once
		t.requireHeld("an unobserved probe widened the ramp")
	})
}

func TestTrackerLetsUnansweredRequestsOutOnARamp(t *testing.T) {
	withTracker(t, func(t tracked) {
		var sent int
		for _, seconds := range []int{1, 2, 4, 8} {
			for time.Since(present) < time.Duration(seconds)*time.Second {
				t.await()
				sent++
			}
			require.InDelta(t, seconds, math.Sqrt(float64(sent)/14), 0.3, "%d were sent in %d s", sent, seconds)
		}
	})
}

func TestTrackerMeasuresWhatARequestCostsBeforeABurst(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), says(left(30, 100, time.Hour)))
		flying := t.startAll()
		require.Len(t, flying, 1, "the first request may have cost 70")
		finish(flying[0], says(left(29, 100, time.Hour)))
		require.Len(t, t.startAll(), 29)
	})
}

func TestTrackerSpendsWhatIsLeftLessWhatIsInFlight(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), says(left(5, 6, time.Minute)))
		flying := t.startAll()
		require.Len(t, flying, 5)
		for i, r := range flying {
			finish(r, says(left(int64(i), 6, time.Minute)))
			require.Empty(t, t.startAll())
		}

		probe := t.startAtReset(time.Minute)
		require.Empty(t, t.startAll(), "a refill is never assumed")
		finish(probe, says(left(5, 6, 2*time.Minute)))
		require.Len(t, t.startAll(), 5)
	})
}

func TestTrackerIgnoresStaleAnswers(t *testing.T) {
	t.Run("of the same window", func(t *testing.T) {
		withTracker(t, func(t tracked) {
			t.countDownTo(left(20, 60, time.Minute))
			slow, quick := t.start(), t.start()
			finish(quick, says(left(2, 60, time.Minute)))
			finish(slow, says(left(9, 60, time.Minute)))
			require.EqualValues(t, 2, t.tracker.State().Readings[0].Remaining)
			finish(t.start(), says(left(1, 60, time.Minute)))
			finish(t.start(), says(left(0, 60, time.Minute)))
			t.startAtReset(time.Minute)
		})
	})
	t.Run("of the window before", func(t *testing.T) {
		withTracker(t, func(t tracked) {
			t.countDownTo(left(2, 60, time.Minute))
			time.Sleep(59 * time.Second)
			slow, quick := t.start(), t.start()
			time.Sleep(2 * time.Second)
			finish(quick, says(left(59, 60, 2*time.Minute)))
			finish(slow, says(left(0, 60, time.Minute)))
			require.EqualValues(t, 59, t.tracker.State().Readings[0].Remaining)
			require.Len(t, t.startAll(), 59)
		})
	})
	t.Run("within one job", func(t *testing.T) {
		withTracker(t, func(t tracked) {
			r := t.start()
			r.Observe(says(left(2, 3, time.Minute)))
			r.Observe(says(left(3, 3, time.Minute)))
			require.Len(t, t.startAll(), 2)
		})
	})
}

func TestTrackerOutlivesAHungRequest(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), says(left(1, 2, time.Minute)))
		t.start()
		finish(t.startAfter(time.Minute), says(left(1, 2, 2*time.Minute)))
		require.Len(t, t.startAll(), 1)
	})
}

func TestTrackerLetsGoWhenTheServerStopsCounting(t *testing.T) {
	t.Run("and says so", func(t *testing.T) {
		withTracker(t, func(t tracked) {
			finish(t.start(), says(left(1, 10, time.Hour)))
			finish(t.start(), quota.Report{Unmetered: true})
			require.Len(t, t.startAll(), 1000)
		})
	})
	t.Run("in silence", func(t *testing.T) {
		withTracker(t, func(t tracked) {
			finish(t.start(), says(left(0, 10, time.Minute)))
			time.Sleep(time.Minute)
			probes := t.startAll()
			require.Len(t, probes, 1)
			finish(probes[0], quota.Report{})
			require.Len(t, t.startAll(), 1000)
		})
	})
}

func TestTrackerAboveAnotherIgnoresItsReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		above, below := policy.NewTracker(), policy.NewTracker()
		s := scheduler.New(scheduler.WithPolicies(above))
		defer s.Close()
		_, err := scheduler.Do(t.Context(), s.Endpoint("below", below), func(ctx context.Context) (int, error) {
			scheduler.Observe(ctx, says(left(0, 10, time.Hour)))
			return 0, nil
		})
		require.NoError(t, err)
		require.Len(t, below.State().Readings, 1)
		require.Empty(t, above.State().Readings)
		require.Len(t, tracked{t, above, policy.NewLimiter(above)}.startAll(), 1000)
	})
}

func TestTrackerStateKeepsAKeyUntilItsQuotaHasRecovered(t *testing.T) {
	withTracker(t, func(t tracked) {
		require.Zero(t, t.tracker.State().Recovery)
		report := says(left(7, 10, time.Hour))
		report.Consumed, report.HasConsumed = 3, true
		finish(t.start(), report)

		state := t.tracker.State()
		report.Readings[0].Unit = quota.Requests
		require.Equal(t, report.Readings, state.Readings)
		require.EqualValues(t, 3, state.Consumed)
		require.Equal(t, time.Hour+30*time.Second, state.Recovery)

		time.Sleep(state.Recovery)
		require.Zero(t, t.tracker.State().Recovery)
		t.start()
		t.requireHeld("old credit was spent without a probe")
	})
}

func TestTrackerShowsALimitOfZeroThatFollowsCounts(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), says(left(7, 10, time.Hour)))
		for _, reading := range []quota.Reading{left(0, 0, time.Hour), left(5, 10, time.Hour)} {
			reading.Unit = quota.Requests
			finish(t.start(), says(reading)) // it starts at once, so the limit of 0 has held no job
			require.Equal(t, []quota.Reading{reading}, t.tracker.State().Readings)
		}
	})
}

func TestTrackerRemembersABoundedNumberOfQuotas(t *testing.T) {
	withTracker(t, func(t tracked) {
		for i := range 500 {
			reading := left(1000, 1000, time.Hour)
			reading.Name, reading.Unit = strconv.Itoa(i), strconv.Itoa(i)
			finish(t.start(), says(reading))
		}
		require.Len(t, t.tracker.State().Readings, 16)
	})
}
