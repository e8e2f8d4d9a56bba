package track

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

const oneSecond = quota.Instant(time.Second)

// launch adds n unanswered requests that left at the given time.
func launch(fs *flights, n int64, at quota.Instant) *flights {
	for range n {
		fs.launch(at, fs.acquire())
	}
	return fs
}

func inFlight(n int64) *flights { return launch(new(flights), n, 0) }

func refusalAt(sentAt quota.Instant) *setback {
	return &setback{sentAt: sentAt, now: sentAt.Add(10 * time.Millisecond), refused: true}
}

func TestCrowdedMeansThatMostRequestsAreBeingWorkedOn(t *testing.T) {
	for _, c := range []struct {
		old, young int64
		want       bool
	}{{0, 0, false}, {0, 8, false}, {4, 4, false}, {5, 3, true}, {1, 0, true}} {
		fs := launch(inFlight(c.old), c.young, oneSecond)
		assert.Equal(t, c.want, crowded(refusalAt(oneSecond), fs), "%+v", c)
	}
}

func TestCrowdKeepsToItsWidthAndTriesOneMoreAfterACalm(t *testing.T) {
	require.Equal(t, quota.Always, new(crowd).next(inFlight(1000)), "there is no cap")

	c := cappedAt(8, oneSecond)
	require.Equal(t, quota.Always, c.next(inFlight(7)))
	for range 10 {
		require.Equal(t, oneSecond.Add(healthProbe), c.next(inFlight(8)), "those in flight may be long polls")
		c.accept(oneSecond)
	}
	require.Equal(t, quota.Always, c.next(inFlight(8)))
	require.NotEqual(t, quota.Always, c.next(inFlight(9)))
}

func TestCrowdExplainsARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		sentAt        quota.Instant
		waiting, want int64 // a width of 0 means that the cap is given up
	}{
		"at the cap":                {2 * oneSecond, 9, 9},
		"above it":                  {2 * oneSecond, 12, 12},
		"a little below it":         {2 * oneSecond, 7, 7},
		"far below it":              {2 * oneSecond, 3, 0},
		"with nothing in flight":    {2 * oneSecond, 0, 0},
		"sent before the last, few": {0, 3, 3},
		"sent before the last, all": {0, 12, 9},
	} {
		cr := cappedAt(9, oneSecond)
		assert.Equal(t, c.want > 0, cr.explains(refusalAt(c.sentAt), inFlight(c.waiting)), name)
		assert.Equal(t, c.want, cr.width, name)
	}
}

func TestCrowdIsGivenUpOnlyIfRefusalsComeInARow(t *testing.T) {
	for _, acceptsBetween := range []bool{true, false} {
		c, explained := cappedAt(9, 0), true
		for i := range quota.Instant(convincing + 1) {
			now := (i + 1) * oneSecond
			if acceptsBetween {
				c.accept(now)
			}
			explained = c.explains(refusalAt(now), inFlight(9))
		}
		assert.Equal(t, acceptsBetween, explained)
	}
}

func cappedAt(width int64, now quota.Instant) crowd {
	var c crowd
	c.adopt(width, now)
	return c
}
