package policy_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// The first window's quota is spent late in it. Whatever the server's answers leave out, the tracker
// must go on at each boundary of the documented calendar, and not a whole period after the spending.
func TestATrackerResumesOnItsDocumentedCalendar(t *testing.T) {
	const count = 20
	readings := map[string]func(used int64, length time.Duration, reset time.Time) quota.Reading{
		"with a reset": func(used int64, _ time.Duration, reset time.Time) quota.Reading {
			return quota.Reading{Limit: count, HasLimit: true, Remaining: count - used, HasRemaining: true, ResetAt: reset, HasReset: true}
		},
		"what is left": func(used int64, _ time.Duration, _ time.Time) quota.Reading {
			return quota.Reading{Limit: count, HasLimit: true, Remaining: count - used, HasRemaining: true}
		},
		"what is left of a window": func(used int64, length time.Duration, _ time.Time) quota.Reading {
			return quota.Reading{Limit: count, HasLimit: true, Remaining: count - used, HasRemaining: true, Window: length}
		},
		"what is used of a window": func(used int64, length time.Duration, _ time.Time) quota.Reading {
			return quota.Reading{Used: used, HasUsed: true, Window: length}
		},
		"only the limit": func(_ int64, length time.Duration, _ time.Time) quota.Reading {
			return quota.Reading{Limit: count, HasLimit: true, Window: length}
		},
	}
	for per, statedLength := range map[time.Duration]time.Duration{24 * time.Hour: 24 * time.Hour, quota.Month: 30 * 24 * time.Hour} {
		limit := quota.Limit{Count: count, Per: per, Calendar: time.UTC}
		for name, reading := range readings {
			for _, serverLag := range []time.Duration{0, 3 * time.Second} {
				t.Run(fmt.Sprint(limit, ", ", name, ", ", serverLag), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						l := policy.NewLimiter(policy.NewTracker(limit))
						time.Sleep(per * 4 / 5)
						var start, end quota.Instant
						var used int64
						for windows := 0; windows < 4; {
							r, err := l.Reserve(t.Context())
							require.NoError(t, err)
							now := quota.Instant(time.Now().Add(-serverLag).UnixNano())
							if now >= end {
								if windows > 0 {
									require.LessOrEqual(t, now.Sub(end), 20*serverLag, "after window %d", windows)
								}
								start, end = limit.WindowAt(now)
								used = 0
								windows++
							}
							refused := used == count
							require.False(t, refused && serverLag == 0, "refused in the window from %v", start.Time())
							used = min(used+1, count)
							time.Sleep(50 * time.Millisecond)
							report := says(reading(used, statedLength, end.Time().Add(serverLag)))
							report.Throttled = refused
							finish(r, report)
						}
					})
				})
			}
		}
	}
}
