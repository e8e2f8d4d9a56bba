//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestStatsCountARequestByItsOutcome(t *testing.T) {
	type counts struct{ finished, failed, retried, refused uint64 }
	for name, c := range map[string]struct {
		base baseFunc
		want counts
	}{
		"200":           {always(200), counts{finished: 1}},
		"404":           {always(404), counts{finished: 1}},
		"429, then 200": {script(reply(429, "")), counts{finished: 1, retried: 1, refused: 1}},
		"502, then 200": {script(reply(502, "")), counts{finished: 1, retried: 1}},
		"429":           {always(429), counts{failed: 1, retried: 1, refused: 2}},
		"500":           {always(500), counts{failed: 1}},
		"502":           {always(502), counts{failed: 1, retried: 1}},
		"no connection": {failures["connection refused"], counts{failed: 1, retried: 1}},
		"hopeless wait": {always(429, "Retry-After", "10000"), counts{failed: 1, retried: 1, refused: 1}},
	} {
		bubble(t, name, func(t *testing.T) {
			s := scheduler.New()
			r := newRig(t, c.base, httpsched.WithScheduler(s), httpsched.WithAttempts(2))
			_, _ = r.try(t.Context(), api)
			stats := s.Stats()
			assert.Equal(t, c.want, counts{stats.Finished, stats.Failed, stats.Retried, stats.Refused})
			assert.Zero(t, stats.Running+stats.Queued)
		})
	}
}
