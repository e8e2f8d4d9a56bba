package quota_test

import (
	"math"
	"math/rand/v2"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

func instantOf(t *testing.T, text string) quota.Instant {
	t.Helper()
	when, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return quota.Instant(when.UnixNano())
}

func TestMonthsBeginOnTheBillingDay(t *testing.T) {
	for text, boundaries := range map[string][]string{
		"UTC":                  {"2026-12-01T00:00:00Z", "2027-01-01T00:00:00Z", "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"},
		"UTC from 15":          {"1969-11-15T00:00:00Z", "1969-12-15T00:00:00Z", "1970-01-15T00:00:00Z"},
		"UTC from 29":          {"2028-01-29T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-29T00:00:00Z"},
		"UTC from 30":          {"2100-01-30T00:00:00Z", "2100-02-28T00:00:00Z", "2100-03-30T00:00:00Z"},
		"UTC from 31":          {"2027-01-31T00:00:00Z", "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z", "2027-04-30T00:00:00Z", "2027-05-31T00:00:00Z"},
		"Pacific/Kiritimati":   {"2027-01-01T00:00:00+14:00", "2027-02-01T00:00:00+14:00"},
		"America/Los_Angeles":  {"2027-03-01T00:00:00-08:00", "2027-04-01T00:00:00-07:00"},
		"America/Asuncion":     {"2023-09-01T00:00:00-04:00", "2023-10-01T01:00:00-03:00", "2023-11-01T00:00:00-03:00"}, // no midnight
		"America/Havana":       {"2020-10-01T00:00:00-04:00", "2020-11-01T00:00:00-04:00", "2020-12-01T00:00:00-05:00"}, // two midnights
		"Asia/Amman from 29":   {"2021-09-29T00:00:00+03:00", "2021-10-29T00:00:00+03:00", "2021-11-29T00:00:00+02:00"}, // the same, east of UTC
		"Pacific/Apia from 30": {"2011-11-30T00:00:00-10:00", "2011-12-31T00:00:00+14:00", "2012-01-30T00:00:00+14:00"}, // no 30 December
	} {
		var limit quota.Limit
		require.NoError(t, limit.UnmarshalText([]byte("1/month calendar "+text)))
		for i := range len(boundaries) - 1 {
			wantStart, wantEnd := instantOf(t, boundaries[i]), instantOf(t, boundaries[i+1])
			for _, at := range []quota.Instant{wantStart, wantStart/2 + wantEnd/2, wantEnd - 1} {
				start, end := limit.WindowAt(at)
				assert.Equal(t, wantStart.Time(), start.Time(), text)
				assert.Equal(t, wantEnd.Time(), end.Time(), text)
			}
		}
	}
}

func TestMonthsAtTheEndsOfTime(t *testing.T) {
	limit := quota.Limit{Count: 1, Per: quota.Month, Calendar: time.UTC}
	start, end := limit.WindowAt(quota.Forever - 1)
	assert.Equal(t, instantOf(t, "2262-04-01T00:00:00Z"), start)
	assert.Equal(t, quota.Forever, end)
	start, end = limit.WindowAt(quota.Always)
	assert.Equal(t, quota.Always, start)
	assert.Equal(t, instantOf(t, "1677-10-01T00:00:00Z"), end)
}

func TestAMonthWrittenWronglyIsInvalid(t *testing.T) {
	for cause, limits := range map[string][]quota.Limit{
		"set a Calendar":          {{Per: quota.Month}, {Per: quota.Month, Fixed: true}, {Per: quota.Month, BillingDay: 15}},
		"both Fixed and Calendar": {{Per: quota.Month, Fixed: true, Calendar: time.UTC}},
		"3 times quota.Month":     {{Per: 3 * quota.Month}, {Per: 3 * quota.Month, Calendar: time.UTC}},
		"divide a day":            {{Per: quota.Month / 2, Calendar: time.UTC}},
		"must be quota.Month":     {{Per: 30 * 24 * time.Hour, Calendar: time.UTC, BillingDay: 15}, {Per: time.Hour, BillingDay: 1}},
		"from 1 to 31":            {{Per: quota.Month, Calendar: time.UTC, BillingDay: 32}, {Per: quota.Month, Calendar: time.UTC, BillingDay: -1}},
	} {
		for _, limit := range limits {
			limit.Count = 1
			assert.ErrorContains(t, limit.Validate(), cause)
		}
	}
}

func TestTimeToAdmitCountsRealMonths(t *testing.T) {
	var window quota.Fixed
	window.Set(quota.Limit{Count: 10, Per: quota.Month, Calendar: time.UTC, BillingDay: 31})
	now := instantOf(t, "2027-01-20T12:00:00Z")
	window.Take(now, &quota.Claim{Cost: 4, Sent: now, Seen: now})
	for jobs, lastStart := range map[float64]string{
		6: "2027-01-20T12:00:00Z", 7: "2027-01-31T00:00:00Z", 16: "2027-01-31T00:00:00Z",
		17: "2027-02-28T00:00:00Z", 27: "2027-03-31T00:00:00Z", 137: "2028-02-29T00:00:00Z",
	} {
		got := window.Usage(now).TimeToAdmit(jobs, 1, time.Second)
		assert.InDelta(t, instantOf(t, lastStart).Sub(now), got, float64(time.Microsecond), "%v jobs", jobs)
	}
	assert.EqualValues(t, int64(math.MaxInt64), window.Usage(now).TimeToAdmit(1e30, 1, time.Second))
}

// naiveMonthStarts finds where months begin by watching the wall clock, with no arithmetic on dates.
// Every zone's midnight, and every change of its clocks, falls on a quarter of an hour.
func naiveMonthStarts(limit quota.Limit, from, to time.Time) (starts []quota.Instant) {
	var begun time.Month
	for t := from; t.Before(to); t = t.Add(15 * time.Minute) {
		year, month, date := t.In(limit.Calendar).Date()
		lastDate := []int{31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}[month-1]
		if month == time.February && year%4 == 0 {
			lastDate++
		}
		if month != begun && (date >= limit.BillingDay || date == lastDate) {
			begun = month
			starts = append(starts, quota.Instant(t.UnixNano()))
		}
	}
	return starts[1:] // The first may only be where the watching began.
}

// naiveMonths keeps every job. A job counts until the end of the month in which it arrives.
type naiveMonths struct {
	starts []quota.Instant
	margin time.Duration
	jobs   []*quota.Claim
}

func (m *naiveMonths) endOfMonth(t quota.Instant) quota.Instant {
	return m.starts[sort.Search(len(m.starts), func(i int) bool { return m.starts[i] > t })]
}

func (m *naiveMonths) used(at quota.Instant) (sum int64) {
	for _, c := range m.jobs {
		if at < m.endOfMonth(min(c.Seen, c.Sent.Add(m.margin))) {
			sum += c.Cost
		}
	}
	return sum
}

// Jobs start, end and are refunded, often close to a boundary, and now and then the window is
// saved and loaded into a new one.
func TestMonthsMatchANaiveModel(t *testing.T) {
	zones := []string{"UTC", "America/New_York", "America/Havana", "America/Santiago", "Asia/Amman", "Australia/Lord_Howe", "Asia/Kathmandu", "Africa/Cairo"}
	var admitted, refused int
	seeded(t, func(t *testing.T, random *rand.Rand, _ quota.Instant) {
		zone, err := time.LoadLocation(zones[random.IntN(len(zones))])
		require.NoError(t, err)
		limit := quota.Limit{Count: 1 + random.Int64N(9), Per: quota.Month, Calendar: zone}
		limit.BillingDay = []int{0, 29, 30, 31, 1 + random.IntN(31)}[random.IntN(5)]
		from := time.Date(2015+random.IntN(20), time.Month(1+random.IntN(12)), 10, 0, 0, 0, 0, time.UTC)
		model := naiveMonths{starts: naiveMonthStarts(limit, from, from.AddDate(1, 6, 0)), margin: time.Duration(random.IntN(3)) * time.Second}
		newWindow := func() *quota.Fixed {
			w := new(quota.Fixed)
			w.Set(limit)
			w.SetMargin(model.margin)
			return w
		}

		w := newWindow()
		for now := model.starts[0]; now < model.starts[12]; {
			end := model.endOfMonth(now)
			near := end.Add([]time.Duration{-2 * time.Second, -time.Second / 2, -1, 0}[random.IntN(4)])
			now = []quota.Instant{now, now.Add(time.Second / 3), now.Add(time.Duration(random.Int64N(int64(200 * time.Hour)))), max(now, near)}[random.IntN(4)]

			n, want := 1+random.Int64N(limit.Count), now
			for model.used(want)+n > limit.Count {
				want = model.endOfMonth(want)
			}
			require.Equal(t, want.Time(), w.Ready(now, n).Time(), "%v at %v", limit, now.Time())
			usage := w.Usage(now)
			require.Equal(t, model.used(now), usage.Used)
			require.Equal(t, model.endOfMonth(now).Sub(now), usage.Left)
			require.Zero(t, model.used(w.Recovered(now)))
			if want > now {
				refused++
			}

			switch last := len(model.jobs) - 1; {
			case want == now:
				admitted++
				model.jobs = append(model.jobs, &quota.Claim{Cost: n, Start: now, Sent: now, Seen: quota.Forever})
				w.Take(now, model.jobs[last+1])
			case random.IntN(3) == 0:
				spends := w.Spends(now)
				w = newWindow()
				w.Load(now, spends)
			case random.IntN(2) == 0:
				w.Update(now, model.jobs[last], &quota.Event{Kind: quota.Observed})
				model.jobs[last].Seen = min(model.jobs[last].Seen, now)
			default:
				change := -random.Int64N(model.jobs[last].Cost + 1)
				w.Update(now, model.jobs[last], &quota.Event{Kind: quota.Settled, Change: change})
				model.jobs[last].Cost += change
			}
		}
	})
	require.Greater(t, min(admitted, refused), 1000)
}
