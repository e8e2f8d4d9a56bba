package httpsched_test

import (
	"bytes"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestGivingUpOnOneTargetLeavesAnotherAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		spent := httpsched.ContextWithTarget(t.Context(), s.Endpoint("spent", policy.NewTracker()))
		fresh := httpsched.ContextWithTarget(t.Context(), s.Endpoint("fresh", policy.NewTracker()))
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Model") == "spent" {
				return reply(429, "", "Retry-After", "20"), nil
			}
			return reply(200, "ok"), nil
		}), httpsched.WithMaxWait(30*time.Second))

		r.get(fresh, api+"/chat")
		status, err := r.try(spent, api+"/chat", "Model", "spent")
		require.NoError(t, err)
		require.Equal(t, 429, status)

		gaveUp := r.now()
		r.get(fresh, api+"/chat")
		assert.Equal(t, gaveUp, r.now())
	})
}

func TestWriteThatAlwaysFailsIsNotTakenForAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPut {
				return reply(502, ""), nil
			}
			return reply(200, "ok"), nil
		}))
		r.get(t.Context(), api+"/items/1")
		status, _, err := call(r.Client, newRequest(t.Context(), http.MethodPut, api+"/items/1", nil))
		require.NoError(t, err)
		assert.Equal(t, 502, status)
		assert.Less(t, r.now(), 2*time.Minute)
	})
}

func TestRestoredPauseIsNoLongerThanTheLongestPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New(scheduler.WithMaxPause(time.Hour))
		r := newRig(t, always(429, "Retry-After", "2592000"), httpsched.WithScheduler(s), httpsched.WithAttempts(1))
		_, err := r.try(t.Context(), api+"/items")
		require.NoError(t, err)
		var state bytes.Buffer
		require.NoError(t, s.Save(&state))

		time.Sleep(2 * time.Hour)
		assert.Less(t, restore(t, &state).timed(api+"/items"), time.Second)
	})
}
