package quota_test

import (
	"encoding/json"
	"flag"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/quota"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func assertRoundTrip(t *testing.T, l quota.Limit) {
	t.Helper()
	text, err := l.MarshalText()
	require.NoError(t, err)
	data, err := json.Marshal(l)
	require.NoError(t, err)
	var fromText, fromJSON quota.Limit
	require.NoError(t, fromText.UnmarshalText(text))
	require.NoError(t, json.Unmarshal(data, &fromJSON))
	for _, got := range []quota.Limit{fromText, fromJSON} {
		if l.Calendar != nil {
			for _, month := range []time.Month{time.January, time.July} {
				assert.Equal(t, time.Date(2027, month, 1, 0, 0, 0, 0, l.Calendar).Unix(), time.Date(2027, month, 1, 0, 0, 0, 0, got.Calendar).Unix())
			}
			got.Calendar = l.Calendar
		}
		assert.Equal(t, l, got)
	}
}

func TestLimitRoundTrips(t *testing.T) {
	newYork, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	const day = 24 * time.Hour
	for text, l := range map[string]quota.Limit{
		"unlimited":                          quota.Unlimited,
		"100/2min":                           {Count: 100, Per: 2 * time.Minute},
		"1/1500ms":                           {Count: 1, Per: 1500 * time.Millisecond},
		"5/30days":                           {Count: 5, Per: 30 * day},
		"1/9223372036854775807ns":            {Count: 1, Per: math.MaxInt64},
		"1000/day fixed":                     {Count: 1000, Per: day, Fixed: true},
		"1000/day calendar America/New_York": {Count: 1000, Per: day, Calendar: newYork},
		"1/week calendar Local":              {Count: 1, Per: 7 * day, Calendar: time.Local},
		"1/h calendar UTC+05:30":             {Count: 1, Per: time.Hour, Calendar: time.FixedZone("India", 19800)},
		"9/month calendar UTC":               {Count: 9, Per: quota.Month, Calendar: time.UTC},
		"9/month calendar Local from 31":     {Count: 9, Per: quota.Month, Calendar: time.Local, BillingDay: 31},
	} {
		assert.Equal(t, text, l.String())
		assertRoundTrip(t, l)
	}
}

func TestLimitsInJSON(t *testing.T) {
	type config struct {
		One  quota.Limit
		Many quota.Limits
	}
	for in, out := range map[string]string{
		`{}`:                       `{"One":null,"Many":null}`,
		`{"One":null,"Many":null}`: `{"One":null,"Many":null}`,
		`{"Many":[]}`:              `{"One":null,"Many":[]}`,
		`{"One":"60 RPM","Many":"10/s, 500/min"}`:              `{"One":"60/min","Many":["10/s","500/min"]}`,
		`{"One":{"m":100,"i":"1m"},"Many":{"m":1,"i":"1s"}}`:   `{"One":"100/min","Many":["1/s"]}`,
		`{"Many":["10/s fixed",{"m":1,"i":"1d"},"unlimited"]}`: `{"One":null,"Many":["10/s fixed","1/day","unlimited"]}`,
	} {
		var c config
		require.NoError(t, json.Unmarshal([]byte(in), &c))
		got, err := json.Marshal(c)
		require.NoError(t, err)
		assert.JSONEq(t, out, string(got))
	}
	for _, in := range []string{`{"One":100}`, `{"One":""}`, `{"One":"1/s, 2/min"}`, `{"One":{}}`, `{"Many":7}`, `{"Many":[null]}`, `{"Many":["1/s","0/s"]}`} {
		kept := quota.Limit{Count: 7, Per: time.Hour}
		c := config{kept, quota.Limits{kept}}
		assert.ErrorContains(t, json.Unmarshal([]byte(in), &c), "quota: invalid limit", in)
		assert.Equal(t, config{kept, quota.Limits{kept}}, c)
	}
	for _, c := range []config{{One: quota.Limit{Count: 1}}, {Many: quota.Limits{{}}}} {
		_, err := json.Marshal(c)
		assert.ErrorContains(t, err, "must be positive")
	}
}

func TestLimitsAsFlags(t *testing.T) {
	var one quota.Limit
	var many, preset quota.Limits
	var usage strings.Builder
	flags := flag.NewFlagSet("test", flag.ContinueOnError)
	flags.SetOutput(&usage)
	flags.TextVar(&one, "one", quota.Limit{}, "")
	flags.TextVar(&many, "many", quota.Limits(nil), "")
	flags.TextVar(&preset, "preset", quota.Limits{{Count: 5, Per: time.Second}}, "")

	flags.PrintDefaults()
	assert.Equal(t, 1, strings.Count(usage.String(), "default"))
	assert.Contains(t, usage.String(), "(default 5/s)")

	require.NoError(t, flags.Parse([]string{"-one=60rpm", "-many=10/s,500/min", "-preset=1/h"}))
	assert.Equal(t, "60/min", one.String())
	assert.Equal(t, "10/s, 500/min", many.String())
	assert.Equal(t, "1/h", preset.String())
	require.NoError(t, flags.Parse([]string{"-one", "1M/month calendar UTC from 15"}))
	assert.Equal(t, quota.Limit{Count: 1e6, Per: quota.Month, Calendar: time.UTC, BillingDay: 15}, one)
	assert.ErrorContains(t, flags.Parse([]string{"-one=100abc"}), `"100abc"`)
}
