package scheduler_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// choiceRig has keys that admit one request a minute, and a queue for requests that choose among them.
type choiceRig struct {
	*rig
	keys *scheduler.Keyed
}

func onChoices(t *testing.T, test func(t *testing.T, r choiceRig)) {
	onRig(t, func(t *testing.T, r *rig) {
		test(t, choiceRig{r, r.PerKey("keys", eachKey(func() *policy.Rate { return oneEvery(time.Minute) }))})
	})
}

func (r choiceRig) candidate(key string) scheduler.Candidate[string] {
	return scheduler.Candidate[string]{Target: r.keys.For(key), Value: key}
}

func (r choiceRig) choice(keys ...string) *scheduler.Choice[string] {
	var candidates []scheduler.Candidate[string]
	for _, key := range keys {
		candidates = append(candidates, r.candidate(key))
	}
	c := scheduler.NewChoice[string](r.Scheduler)
	c.Set(candidates...)
	return c
}

// request makes a request in the background. The channel gets where and when it started, as "a@1m0s", or its error.
func (r choiceRig) request(t *testing.T, c *scheduler.Choice[string]) (*scheduler.Movable, chan string) {
	m := scheduler.NewMovable(r.Endpoint("queue"))
	c.Add(m)
	result := make(chan string, 1)
	go func() {
		held, err := scheduler.Reserve(t.Context(), m)
		if err != nil {
			result <- err.Error()
			return
		}
		held.Release()
		result <- fmt.Sprintf("%v@%v", c.ChosenFor(held), r.now())
	}()
	synctest.Wait()
	return m, result
}

func TestChoiceStartsWhereThereIsRoomFirst(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		c := r.choice("a", "b")
		for _, want := range []string{"a@0s", "b@10s", "a@1m0s", "b@1m10s"} {
			_, result := r.request(t, c)
			require.Equal(t, want, <-result)
			r.at(max(r.now(), 10*time.Second))
		}
		require.EqualValues(t, 4, r.Stats().Finished)
	})
}

func TestChoiceChangesWhileRequestsWait(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		c := r.choice("a")
		r.request(t, c)
		_, first := r.request(t, c)
		second, secondResult := r.request(t, c)
		_, third := r.request(t, c)
		cancelled, cancelledResult := r.request(t, c)
		plain, plainResult := r.request(t, c)

		excluded := r.candidate("c")
		excluded.Excluded = true
		r.choice("d").Add(second) // it keeps its place
		cancelled.Cancel(errors.New("cancelled"))
		plain.LeaveChoice()
		r.at(time.Second)
		c.Set(r.candidate("a"), excluded, r.candidate("b"))

		require.Equal(t, "b@1s", <-first)
		require.Equal(t, "d@1s", <-secondResult)
		require.Equal(t, "cancelled", <-cancelledResult)
		require.Equal(t, "a@1m0s", <-third)
		require.Equal(t, "@1m0s", <-plainResult)
	})
}

func TestChoiceFailsRequestsThatNoPauseLetsStartInTime(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		c := r.choice("a")
		reserve := func(opts ...scheduler.JobOption) (*scheduler.Reservation, error) {
			m := scheduler.NewMovable(r.Endpoint("queue"))
			c.Add(m)
			return scheduler.Reserve(t.Context(), m, opts...)
		}
		held, err := reserve()
		require.NoError(t, err)
		defer held.Release()
		r.request(t, c)
		time.AfterFunc(time.Second, func() { held.Observe(quota.Report{Throttled: true, RetryAfter: time.Hour, HasRetryAfter: true}) })
		_, err = reserve(scheduler.QueueTimeout(30 * time.Minute))
		require.ErrorIs(t, err, scheduler.ErrQueueTimeout)
		require.Equal(t, time.Second, r.now())
	})
}

func TestChoiceKeepsItsKeysUntilTheyAreReplaced(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		c := r.choice("a", "b")
		r.request(t, c)
		keysAnHourLater := func() int {
			time.Sleep(time.Hour)
			return r.Stats().Children[0].KeyCount
		}
		require.Equal(t, 2, keysAnHourLater())
		c.Set(r.candidate("c"))
		require.Equal(t, 1, keysAnHourLater())
		c.Set()
		require.Zero(t, keysAnHourLater())
	})
}

func TestChosenRequestMovesOnlyOnceItHasNoChoice(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		m := scheduler.NewMovable(r.Endpoint("queue"))
		r.choice("a").Add(m)
		held, err := scheduler.Reserve(t.Context(), m)
		require.NoError(t, err)
		scheduler.Move(r.keys.For("b"), m)
		m.LeaveChoice()
		scheduler.Move(r.keys.For("c"), m)
		held.Observe(quota.Report{})
		held.Release()
		for _, want := range []string{"a@0s", "b@0s", "c@1m0s"} {
			_, result := r.request(t, r.choice(want[:1]))
			require.Equal(t, want, <-result)
		}
	})
}

func TestEqualGatesDoNotHideWhoHasMostToSpare(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("small", policy.NewGate(2, 0), startWindow(10, time.Hour))
		r.add("large", policy.NewGate(2, 0), startWindow(100, time.Hour))
		for range 3 {
			where, err := scheduler.Do(t.Context(), r.pool, r.where(0))
			require.NoError(t, err)
			require.Equal(t, "large@0s", where)
		}
	})
}

func TestChoiceMayWaitAboveOtherJobs(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		r.submitN(2, r.keys.For("a"), "plain", 0)
		synctest.Wait()
		c, m := r.choice("a"), scheduler.NewMovable(r.Scheduler)
		c.Add(m)
		held, err := scheduler.Reserve(t.Context(), m)
		require.NoError(t, err)
		held.Release()
	})
}

func TestChoiceOutlivesACandidateThatCannotBeBuilt(t *testing.T) {
	onChoices(t, func(t *testing.T, r choiceRig) {
		unbuilt := r.PerKey("unbuilt", func(string) (policy.Policy, error) { return nil, errBroken })
		c := r.choice("a")
		r.request(t, c)
		_, waiting := r.request(t, c)
		c.Set(scheduler.Candidate[string]{Target: unbuilt.For("x")}, r.candidate("b"))
		require.Equal(t, "b@0s", <-waiting)
		_, arriving := r.request(t, c)
		require.Contains(t, <-arriving, errBroken.Error())
	})
}
