package statuspage_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler/statuspage"
)

func TestSaysWhyTheQueueWaitsAndWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		submit(s.Endpoint("search", windows("30/min")), 100)
		time.Sleep(18 * time.Second)

		status := statuspage.Read(s)
		assert.Equal(t, "waiting for the limit of 30/min at search, 42s more", status.Waiting)
		assert.Equal(t, "limit", status.Cause)
		assert.Equal(t, 70, status.Queued)
		assert.EqualValues(t, 30, status.Finished)
		assert.Equal(t, 162*time.Second, status.QueueEnds.Sub(status.Time))
		assert.Equal(t, []string{"search | limit 30/min | 0 of 30 | 42s"}, bars(status))
		assert.Equal(t, []string{"search"}, places(status.Endpoints))
	})
}
