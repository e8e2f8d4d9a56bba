//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestQuotaSurvivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		boot := func() (*scheduler.Scheduler, *rig) {
			s := scheduler.New()
			return s, newRig(t, script(), httpsched.WithScheduler(s), httpsched.WithLimits(quota.Limit{Count: 1, Per: time.Hour}))
		}
		var state bytes.Buffer
		s, r := boot()
		r.get(t.Context(), api, "X-Api-Key", "abc")
		require.NoError(t, s.Save(&state))

		s, r = boot()
		require.NoError(t, s.Restore(&state))
		r.get(t.Context(), api, "X-Api-Key", "abc")
		assert.Equal(t, time.Hour, r.now())

		stats, err := json.Marshal(s.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(stats), "api.test #ba7816bf8f01cfea", "the start of the SHA-256 of abc")
	})
}

func TestRouteSurvivesARestartWithAnotherCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		boot := func() (*scheduler.Scheduler, *rig) {
			s := scheduler.New()
			daily := policy.NewWindows(quota.Limit{Count: 3, Per: time.Hour})
			return s, newRig(t, script(), httpsched.WithScheduler(s), httpsched.WithRoute("GET /export/{id}", daily))
		}
		var state bytes.Buffer
		s, r := boot()
		r.get(t.Context(), api+"/export/1", "X-Api-Key", "old")
		time.Sleep(time.Minute)
		r.get(t.Context(), api+"/export/2", "X-Api-Key", "kept")
		require.NoError(t, s.Save(&state))

		s, r = boot()
		require.NoError(t, s.Restore(&state))
		for _, key := range []string{"new", "new", "kept"} {
			r.get(t.Context(), api+"/export/3", "X-Api-Key", key)
		}
		r.requireSent("/export", 0, 3540, 3600)
	})
}

// restore starts a client from saved state, on a server that serves everything.
func restore(t *testing.T, state io.Reader, opts ...httpsched.Option) *rig {
	s := scheduler.New()
	r := newRig(t, script(), append(opts, httpsched.WithScheduler(s))...)
	require.NoError(t, s.Restore(state))
	return r
}

// The client of an earlier release wrote testdata/state-v1.json, with the options below, at
// the moment when virtual time begins. Users have such files, so never write it anew.
func TestStateOfAnEarlierReleaseStillHolds(t *testing.T) {
	const downtime = time.Minute
	for name, c := range map[string]struct {
		url    string
		header []string
		until  time.Duration // from the save
	}{
		"spent window":         {"https://spent.test/items", nil, time.Hour},
		"token's spent window": {"https://token.test/items", auth("Bearer abc"), time.Hour},
		"renewed JWT":          {"https://jwt.test/items", jwt("ann", 2), time.Hour},
		"Retry-After":          {"https://paused.test/items", nil, 10 * time.Minute},
		"global refusal":       {"https://global.test/other", nil, 15 * time.Minute},
		"nothing remaining":    {"https://counted.test/items", nil, 20 * time.Minute},
		"route":                {"https://elsewhere.test/export", nil, 30 * time.Minute},
		"another token":        {"https://token.test/items", auth("Bearer xyz"), downtime},
		"another host":         {api, nil, downtime},
	} {
		bubble(t, name, func(t *testing.T) {
			state, err := os.ReadFile("testdata/state-v1.json")
			require.NoError(t, err)
			time.Sleep(downtime)
			r := restore(t, bytes.NewReader(state), httpsched.WithLimits(quota.Limit{Count: 3, Per: time.Hour}),
				httpsched.WithRoute("/export", policy.NewWindows(quota.Limit{Count: 1, Per: 30 * time.Minute})))
			assertWaited(t, c.until-downtime, r.timed(c.url, c.header...))
		})
	}
}

func TestPartlySpentWindowOfAnEarlierReleaseKeepsItsRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state, err := os.ReadFile("testdata/state-v1.json")
		require.NoError(t, err)
		r := restore(t, bytes.NewReader(state), httpsched.WithLimits(quota.Limit{Count: 3, Per: time.Hour}))
		for range 3 {
			r.get(t.Context(), "https://route.test/items")
		}
		r.requireSent("/items", 0, 0, 3600)
	})
}

func TestServersPauseSurvivesARestart(t *testing.T) {
	wait := func(header ...string) *http.Response { return reply(429, "", append(header, "Retry-After", "600")...) }
	empty := func(header ...string) *http.Response {
		return reply(200, "", append(header, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "600")...)
	}
	for name, answers := range map[string][]*http.Response{
		"Retry-After on the first request": {wait()},
		"Retry-After after a success":      {reply(200, ""), wait()},
		"Retry-After with quota left":      {plenty(), wait("X-RateLimit-Limit", "1000000", "X-RateLimit-Remaining", "999998")},
		"global refusal":                   {wait("X-RateLimit-Global", "true")},
		"nothing remaining":                {empty()},
	} {
		bubble(t, name, func(t *testing.T) {
			s := scheduler.New()
			r := newRig(t, script(answers...), httpsched.WithScheduler(s), httpsched.WithAttempts(1))
			for range answers {
				_, err := r.try(t.Context(), api+"/items")
				require.NoError(t, err)
			}
			var state bytes.Buffer
			require.NoError(t, s.Save(&state))

			time.Sleep(time.Minute)
			waited := restore(t, &state).timed(api + "/items")
			assert.GreaterOrEqual(t, waited, 9*time.Minute)
			assert.Less(t, waited, 9*time.Minute+15*time.Second)
		})
	}
}
