package quota_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/sluice/sluice/quota"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var spellings = []struct {
	want  quota.Limit
	texts []string
}{
	{quota.Limit{Count: 10, Per: time.Second}, []string{
		"10/s", " 10 / S ", "10 req/s", "10r/s", "10 requests per second", "10 QPS", "10rps", "10 TPS", "10/1s", "10/1000ms",
		"10\u00a0per\u202fsec", "\ufeff10/s\r\n", "10/s,", "１０／s", "10 API calls a second", "10/sec.", "10/s rolling", "10.0/s", "010/s",
	}},
	{quota.Limit{Count: 100, Per: 2 * time.Minute}, []string{
		"100/2m", "100/2M", "100 per 2 minutes", "100 requests every 120 seconds", "100/1m60s", "100 in 2 min", "100 per 2-minute",
		`{"m":100,"i":"2m"}`, ` { "I": "2 Minutes", "M": "100" } `, `"100/2m"`,
	}},
	{quota.Limit{Count: 1500, Per: time.Minute}, []string{"1.5k/min", "1.5K RPM", "1,500/min", "1 500 / min", "1_500/m", "1500rpm", "1,500 RPM"}},
	{quota.Limit{Count: 2e6, Per: 24 * time.Hour}, []string{"2M/day", "2m/d", "2,000,000/24h", "2 million requests daily", "2M RPD"}},
	{quota.Limit{Count: 5000, Per: time.Hour}, []string{"5000/hr", "5000 per hour", "5k an hour", "5000 hourly", "5000/1h0m0s"}},
	{quota.Limit{Count: 3, Per: 90 * time.Minute}, []string{"3/1h30m", "3/1.5h", "3 per 1 hour 30 minutes"}},
	{quota.Limit{Count: 1, Per: 2 * time.Second}, []string{"0.5/s", ".5 rps", "0.500/s"}},
	{quota.Limit{Count: 1, Per: 3333333334}, []string{"0.3/s"}},
	{quota.Limit{Count: 1, Per: 400 * time.Millisecond}, []string{"2.5/s", "2.5000/s"}},
	{quota.Limit{Count: 9, Per: time.Hour, Fixed: true}, []string{"9/h fixed", "9 per hour FIXED window"}},
	{quota.Limit{Count: 9, Per: time.Hour, Calendar: time.UTC}, []string{"9/h calendar UTC", "9/H Calendar utc"}},
	{quota.Limit{Count: 1e6, Per: quota.Month, Calendar: time.UTC}, []string{
		"1M/month calendar UTC", "1m/Month Calendar utc", "1M/months calendar UTC", "1M/mo calendar UTC", "1M/1mo. calendar UTC",
		"1,000,000 requests per month calendar UTC", "1 million a month calendar window UTC", "1M monthly calendar UTC",
		"1M every 1 month calendar UTC", "1M per calendar month UTC", "1M/month calendar UTC from 1", "1M/month calendar UTC from the 1st",
	}},
	{quota.Limit{Count: 1e6, Per: quota.Month, Calendar: time.UTC, BillingDay: 15}, []string{
		"1M/month calendar UTC from 15", "1M/MONTH CALENDAR UTC FROM THE 15TH", "1M per month  calendar  UTC  from  15th",
		"1M/month calendar UTC from day 15", "1M/month calendar UTC from the 15th day of each month.", "1M/month calendar UTC from 15.",
		"1M/month calendar UTC starting on the 15th", "1M/month calendar UTC billing day 15", "1M/month from 15 calendar UTC",
		"1M/month calendar UTC on the 15th", "1M/month calendar UTC resets on the 15th of each month",
		"1M/calendar month UTC from 15", `"1M/month calendar UTC from 15"`, `{"m":1000000,"i":"month calendar UTC from 15"}`,
	}},
	{quota.Limit{Count: 5, Per: quota.Month, Calendar: time.UTC, BillingDay: 2}, []string{"5/month calendar UTC from 02", "5/mth calendar UTC from the 2nd"}},
	{quota.Limit{Count: 5, Per: quota.Month, Calendar: time.UTC, BillingDay: 31}, []string{"5/month calendar UTC from the 31st"}},
	{quota.Limit{Count: 5, Per: 2629746 * time.Second}, []string{"5/2629746s"}}, // a mean month, but an ordinary period
	{quota.Unlimited, []string{"unlimited", "UNLIMITED", "No limit"}},
}

func TestParseLimitsSpellings(t *testing.T) {
	for _, c := range spellings {
		for _, text := range c.texts {
			got, err := quota.ParseLimits(text)
			if assert.NoError(t, err) {
				assert.Equal(t, []quota.Limit{c.want}, got, text)
			}
		}
	}
}

func TestParseLimitsLists(t *testing.T) {
	for text, want := range map[string]string{
		"10/s,500/min":                        "10/s, 500/min",
		"10/s,1,000/day":                      "10/s, 1000/day",
		"10/s; 500/min\n1,000/day":            "10/s, 500/min, 1000/day",
		"10 RPS, and 5 thousand a day":        "10/s, 5000/day",
		"1/day calendar Etc/GMT+5,100/s":      "1/day calendar UTC-05:00, 100/s",
		"1/day calendar america/new_york,2/s": "1/day calendar America/New_York, 2/s",
		"1/mo calendar UTC from 15,100/s":     "1/month calendar UTC from 15, 100/s",
		"1/mo calendar asia/tokyo from 3rd":   "1/month calendar Asia/Tokyo from 3",
		"1/day calendar UTC-8,100/M":          "1/day calendar UTC-08:00, 100/min",
		"1/day calendar gmt+2":                "1/day calendar UTC+02:00",
		"1/day calendar UTC+5:30":             "1/day calendar UTC+05:30",
		"1/day calendar UTC+0530":             "1/day calendar UTC+05:30",
		"9 per calendar day UTC and 2/s":      "9/day calendar UTC, 2/s",
		`["10/s, 20/min", {"m":30,"i":"1h"}]`: "10/s, 20/min, 30/h",
	} {
		got, err := quota.ParseLimits(text)
		require.NoError(t, err)
		assert.Equal(t, want, quota.Limits(got).String())
	}
}

func TestParseLimitsErrors(t *testing.T) {
	for cause, texts := range map[string][]string{
		"empty":                  {"", " , ", "[]"},
		"a count and a period":   {"100", "100abc", "abc", "/s", "NaN/s", "1e3/s", "1x10/s", "10/s, 100"},
		"count must be positive": {"0/s", "-5/s", "0.0/s", `{"m":0,"i":"1m"}`},
		"period must be":         {"5/0s"},
		"too large":              {"9223372036854775808/s", "9223372036854776k/s"},
		"too long":               {"1/999999999h", "0.00000000001/day"},
		"not a number":           {"1,5/s", "10,00/s", "1.2.3/s", "10 20/s", "0,500/s"},
		"thousands or a frac":    {"1.000/day"},
		"not a period":           {"10/", "10/60", "10/-1s", "10/-s", "10/s 500/min", "10/s abc", "10/min/user"},
		"not a unit of time":     {"10/sabc", "10/fortnight"},
		"vary in length":         {"1000 per month", "5/mo", "1/2 years", "9 monthly", "0.5/month", "9/month fixed", "9/month rolling", "9/month from 15"},
		"write a single month":   {"9/3 months calendar UTC", "9/1.5mo calendar UTC", "9/1mo 2d calendar UTC", "9/year calendar UTC"},
		`"calendar" comes next`:  {"9/month UTC", "9/mo America/New_York from 15", "9 per month UTC-8"},
		"after the time zone":    {"9/month calendar UTC at noon", "9/day calendar UTC -8"},
		"names no billing day":   {"9/mo calendar UTC from 0", "9/mo calendar UTC from 32", "9/mo calendar UTC from -1", "9/mo calendar UTC from the last day"},
		"after a monthly limit":  {"9/day calendar UTC from 15", "9/s from 1", "9/month calendar UTC, from 15", "unlimited from 3"},
		"times quota.Month":      {"1/5259492000000002ns"},
		`InUnit("tokens"`:        {"30k TPM", "30000 tokens/min"},
		"needs a time zone":      {"1/day calendar", "1/month calendar", "1/month calendar from 15", "1 per calendar month"},
		"unknown time zone":      {"1/day calendar Mars/Olympus", "1/day calendar UTC+25", "1/day calendar UTC+5:3"},
		"divide a day":           {"1/7h calendar UTC"},
		"whole count":            {"0.5/s fixed", "0.5/month calendar UTC"},
		"unexpected":             {"1/s fixed UTC"},
		"nothing else":           {`{"m":1}`, `{"m":1,"i":60}`, `{"m":1,"i":"1s","x":1}`, `{"m":true,"i":"1s"}`, `{"m":1,"i":"1s"}, 2/min`},
	} {
		for _, text := range texts {
			got, err := quota.ParseLimits(text)
			assert.Nil(t, got, text)
			assert.ErrorContains(t, err, cause, text)
			assert.ErrorContains(t, err, strconv.Quote(text))
		}
	}
}

func TestParseLimitsSizeLimit(t *testing.T) {
	text := strings.Repeat("1/s,", 1024)
	got, err := quota.ParseLimits(text)
	require.NoError(t, err)
	assert.Len(t, got, 1024)

	_, err = quota.ParseLimits(text + " ")
	require.ErrorContains(t, err, "the most is 4096")
	assert.Less(t, len(err.Error()), 200)
}

func FuzzParseLimits(f *testing.F) {
	for _, c := range spellings {
		for _, text := range c.texts {
			f.Add(text)
		}
	}
	f.Add("10/s, 1/day calendar UTC+05:30")
	f.Add("1M/month calendar America/New_York from the 31st,10/s")
	f.Fuzz(func(t *testing.T, text string) {
		limits, err := quota.ParseLimits(text)
		if err != nil {
			return
		}
		require.NotEmpty(t, limits)
		for _, l := range limits {
			require.NoError(t, l.Validate())
			assertRoundTrip(t, l)
		}
	})
}

func ExampleParseLimits() {
	limits, _ := quota.ParseLimits("10 req/s, 1,000 per hour, 2M/day calendar UTC")
	fmt.Println(quota.Limits(limits))

	_, err := quota.ParseLimits("1000 per month")
	fmt.Println(err)
	// Output:
	// 10/s, 1000/h, 2000000/day calendar UTC
	// quota: invalid limit "1000 per month": months vary in length: write "1000 per month calendar UTC" with the server's time zone, and add "from 15" if its months begin on the 15th; for any other window, give the period in days, such as "31 days"
}
