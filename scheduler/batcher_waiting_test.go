package scheduler_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler"
)

func TestBatchersNodeIsDroppedIfItsItemNeverGotRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithQueueLimit(1))
		r.Pause()
		r.submit(r.Scheduler, "fills the queue", 0)
		batcher := scheduler.NewBatcher(r.Scheduler, 1, func(context.Context, []int) ([]scheduler.Result[time.Duration], error) {
			return nil, assert.AnError
		})

		r.failsAt(time.Minute, batcher.Submit(r.timeout(time.Minute), 0), context.DeadlineExceeded)
		r.at(time.Hour)
		assert.Empty(t, r.Stats().Children)
	})
}
