package report_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/report"
)

type event struct{ number, dropped int }

func newFeed(limit int, observe func(event)) *report.Feed[int] {
	return report.NewFeed(limit, func(number *int, dropped int) { observe(event{*number, dropped}) })
}

func push(f *report.Feed[int], from, to int) {
	for number := from; number < to; number++ {
		f.Push(&number)
	}
}

func TestFeedDeliversInOrderAndStartsAgainAfterIdling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const batch = 5000 // several pages
		next := 0
		f := newFeed(batch, func(e event) {
			assert.Equal(t, event{number: next}, e)
			next++
		})
		require.NoError(t, f.Flush(t.Context()), "nothing has been pushed")
		for _, end := range []int{batch, 2 * batch} {
			push(f, end-batch, end)
			require.NoError(t, f.Flush(t.Context()))
			assert.Equal(t, end, next)
		}
		assert.Zero(t, f.Losses())
	})
}

func TestFullFeedDropsNewRecordsAndSaysSoOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []event
		stuck := make(chan struct{})
		f := newFeed(2, func(e event) {
			<-stuck
			heard = append(heard, e)
		})
		push(f, 0, 1)
		synctest.Wait() // the observer now holds the first event
		push(f, 1, 6)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, f.Flush(ctx), context.DeadlineExceeded)

		close(stuck)
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, []event{{0, 0}, {1, 3}, {2, 0}}, heard)
		assert.Equal(t, report.Losses{Dropped: 3}, f.Losses())
	})
}

func TestFeedOutlivesAnObserverThatPanicsOrExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []int
		f := newFeed(10, func(e event) {
			heard = append(heard, e.number)
			if e.number%2 == 0 {
				runtime.Goexit()
			}
			panic("broken")
		})
		push(f, 0, 5)
		require.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, []int{0, 1, 2, 3, 4}, heard)
		assert.Equal(t, uint64(2), f.Losses().Panics)
		assert.ErrorContains(t, f.Losses().LastPanic, "broken")
	})
}
