package redispolicy

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// A call carries the calendar boundaries of the time when it was made. If it arrives after the last
// of them, the window that it opens must still end on the calendar. Otherwise the count would be
// cleared in the middle of a window, and the fleet would spend that window's quota twice.
func TestADelayedCallOpensAWindowThatEndsOnTheCalendar(t *testing.T) {
	spec := specsFor(t, policy.NewWindows(quota.Limit{Count: 10, Per: time.Minute, Calendar: time.UTC}))[0]
	madeAt := quota.Instant(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	blank := newDriver(t)

	for _, delay := range []time.Duration{90 * time.Second, 2 * time.Minute, 140 * time.Second, 645 * time.Second} {
		d := blank
		d.key = fmt.Sprint("delayed by ", delay)
		d.now = madeAt.Add(delay)
		d.seq++
		spendAll := counterArgs{counterDef: spec.counterDef, TTL: 1e6, Edges: spec.calendarEdges(madeAt), Spent: spec.Cap}
		d.send(&callArgs{Member: "m:1", Seq: d.seq, Lease: 1e7, Counters: []counterArgs{spendAll}})

		untilNextMinute := time.Minute - delay%time.Minute
		require.Equal(t, untilNextMinute, d.run(&spec, counterArgs{Cost: 1}, 1).wait, d.key)
	}
}
