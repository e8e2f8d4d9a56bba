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

func specOf(t *testing.T, text string) counterSpec {
	var limit quota.Limit
	require.NoError(t, limit.UnmarshalText([]byte(text)))
	return specsFor(t, policy.NewWindows(limit))[0]
}

// inJanuary returns an hour of January 2030, a month that is longer than [quota.Month].
func inJanuary(date, hour int) quota.Instant {
	return quota.Instant(time.Date(2030, time.January, date, hour, 0, 0, 0, time.UTC).UnixNano())
}

// Members of different releases find a counter by its ID, so that must never change.
func TestTheIDOfAMonthHasItsBillingDay(t *testing.T) {
	require.Equal(t, "fixed 730h29m6.000000001s UTC from 15 unit requests", specOf(t, "9/month calendar UTC from 15").ID)
	first := specsFor(t, policy.NewWindows(quota.Limit{Count: 9, Per: quota.Month, Calendar: time.UTC, BillingDay: 1}))[0]
	require.Equal(t, specOf(t, "9/month calendar UTC").ID, first.ID)
}

func TestANewMonthlyLimitStartsFromTheSpendsOfItsOwnMonth(t *testing.T) {
	onBothServers(t, func(t *testing.T, d *driver) {
		rolling, month := specOf(t, "100/60 days"), specOf(t, "100/month calendar UTC")
		d.now = inJanuary(1, -1)
		d.run(&rolling, counterArgs{Spent: 20}, 0)
		d.now = inJanuary(1, 0)
		d.run(&rolling, counterArgs{Spent: 7}, 0)
		d.now = inJanuary(31, 23)
		require.EqualValues(t, 7, d.run(&month, counterArgs{}, 0).counters[0].used)
	})
}

func TestAMonthThatIsStatedAgainHasMissedNoSpend(t *testing.T) {
	onBothServers(t, func(t *testing.T, d *driver) {
		month, other := specOf(t, "100/month calendar UTC"), specOf(t, "100/month calendar UTC from 15")
		d.now = inJanuary(1, 0)
		d.run(&month, counterArgs{Spent: 20}, 0)
		d.now = inJanuary(31, 12)
		d.run(&other, counterArgs{Spent: 7}, 0)
		require.EqualValues(t, 27, d.run(&month, counterArgs{}, 0).counters[0].used)
	})
}

func TestAnUnreportedSpendIsKeptForAllOfALongMonth(t *testing.T) {
	k := counter{counterSpec: specOf(t, "100/month calendar UTC"), unsent: spend{n: 1, at: inJanuary(1, 0)}}
	require.True(t, k.unreportedSpendStillCounts(inJanuary(31, 23)))
	require.False(t, k.unreportedSpendStillCounts(inJanuary(31, 24)))
}
