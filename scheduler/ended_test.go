package scheduler_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// lastEnding is a rule that admits everything, and keeps the error of the last work to end.
type lastEnding struct{ err error }

func (*lastEnding) Check(quota.Instant, *quota.Claim) quota.Verdict { return quota.Verdict{} }
func (*lastEnding) Take(quota.Instant, *quota.Claim)                {}
func (*lastEnding) State(quota.Instant) quota.State                 { return quota.State{} }

func (l *lastEnding) Update(_ quota.Instant, _ *quota.Claim, e *quota.Event) bool {
	if e.Kind == quota.Ended {
		l.err = e.Err
	}
	return false
}

func TestRulesHearWhyWorkEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := new(lastEnding)
		s := scheduler.New(scheduler.WithPolicies(policy.New(rule, policy.Traits{Name: "endings"})))
		defer s.Close()
		broken := errors.New("broken")
		failWhenEnded := func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, broken
		}

		_, _ = scheduler.Do(t.Context(), s, func(context.Context) (int, error) { return 0, broken })
		require.Same(t, broken, rule.err)

		_, _ = scheduler.Do(t.Context(), s, func(context.Context) (int, error) { return 0, nil })
		require.NoError(t, rule.err)

		_, _ = scheduler.Do(t.Context(), s, failWhenEnded, scheduler.RunTimeout(time.Second))
		require.ErrorIs(t, rule.err, broken)
		require.ErrorIs(t, rule.err, context.DeadlineExceeded)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, _ = scheduler.Do(ctx, s, failWhenEnded)
		require.ErrorIs(t, rule.err, context.Canceled)

		first, err := scheduler.Reserve(t.Context(), s)
		require.NoError(t, err)
		second, err := first.Retry(t.Context(), s, 0)
		require.NoError(t, err)
		require.ErrorContains(t, rule.err, "retried")
		second.Finish(broken)
		require.Same(t, broken, rule.err)

		alone := new(lastEnding)
		held, err := policy.NewLimiter(policy.New(alone, policy.Traits{Name: "endings"})).Reserve(t.Context())
		require.NoError(t, err)
		held.Finish(broken)
		require.Same(t, broken, alone.err)
	})
}
