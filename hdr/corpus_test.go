package hdr_test

import (
	"encoding/json"
	"math"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/quota"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type corpusCase struct {
	ID      string
	Now     time.Time
	Status  int
	Headers [][2]string
	Want    struct {
		Throttled, Unmetered bool
		RetryAfter           *float64 `json:"retry_after_s"`
		Consumed             *int64
		Limits               []corpusLimit
	}
}

type corpusLimit struct {
	Unit                   string
	Limit, Remaining, Used *int64
	ResetIn                *float64 `json:"reset_in_s"`
	Window                 *float64 `json:"window_s"`
}

func loadCorpus(t testing.TB) []corpusCase {
	data, err := os.ReadFile("testdata/cases.json")
	require.NoError(t, err)
	var cases []corpusCase
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	return cases
}

func optional[T any](v T, present bool) *T {
	if !present {
		return nil
	}
	return &v
}

func seconds(d time.Duration) float64 { return math.Round(d.Seconds()*1e3) / 1e3 }

func TestCorpus(t *testing.T) {
	forms := map[string]func(h http.Header, key, value string){
		"canonical":  http.Header.Add,
		"lower case": func(h http.Header, k, v string) { h[strings.ToLower(k)] = append(h[strings.ToLower(k)], v) },
		"upper case": func(h http.Header, k, v string) { h[strings.ToUpper(k)] = append(h[strings.ToUpper(k)], v) },
		"padded":     func(h http.Header, k, v string) { h.Add(k, " "+v+"\t") },
		"doubled":    func(h http.Header, k, v string) { h.Add(k, v); h.Add(k, v) },
		"folded":     func(h http.Header, k, v string) { h.Add(k, v+", "+v) },
	}
	for _, c := range loadCorpus(t) {
		for form, add := range forms {
			t.Run(c.ID+"/"+form, func(t *testing.T) {
				h := http.Header{}
				for _, line := range c.Headers {
					add(h, line[0], line[1])
				}
				got := hdr.Parse(c.Status, h, c.Now)
				checkInvariants(t, got, c.Now)
				assert.Equal(t, c.Want.Throttled, got.Throttled)
				assert.Equal(t, c.Want.Unmetered, got.Unmetered)
				assert.Equal(t, c.Want.RetryAfter, optional(seconds(got.RetryAfter), got.HasRetryAfter))
				assert.Equal(t, c.Want.Consumed, optional(got.Consumed, got.HasConsumed))
				var limits []corpusLimit
				for _, r := range got.Readings {
					limits = append(limits, corpusLimit{
						r.Unit, optional(r.Limit, r.HasLimit), optional(r.Remaining, r.HasRemaining), optional(r.Used, r.HasUsed),
						optional(seconds(r.ResetAt.Sub(c.Now)), r.HasReset), optional(seconds(r.Window), r.Window != 0),
					})
				}
				assert.ElementsMatch(t, c.Want.Limits, limits)
			})
		}
	}
}

func checkInvariants(t *testing.T, report quota.Report, now time.Time) {
	t.Helper()
	require.GreaterOrEqual(t, report.RetryAfter, time.Duration(0))
	require.GreaterOrEqual(t, report.Consumed, int64(0))
	require.Equal(t, report.HasConsumed, report.ConsumedUnit != "")
	require.True(t, report.Throttled || !report.Global)
	require.LessOrEqual(t, len(report.Readings), 32)
	names := map[string]bool{"": true}
	for _, r := range report.Readings {
		require.False(t, names[r.Name], "name %q is empty or repeated", r.Name)
		names[r.Name] = true
		require.NotEmpty(t, r.Unit)
		require.False(t, r.HasLimit && r.HasUsed, "Used is reported only if there is no limit")
		require.True(t, r.HasLimit || r.HasRemaining || r.HasUsed || r.HasReset)
		require.GreaterOrEqual(t, min(r.Limit, r.Remaining, r.Used, int64(r.Window), int64(r.Rounding)), int64(0))
		require.Equal(t, r.HasReset, !r.ResetAt.IsZero())
		require.False(t, r.HasReset && r.ResetAt.Before(now))
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range loadCorpus(f) {
		var lines []string
		for _, line := range c.Headers {
			lines = append(lines, line[0]+":"+line[1])
		}
		f.Add(c.Status, strings.Join(lines, "\n"))
	}
	f.Fuzz(func(t *testing.T, status int, lines string) {
		h := header(strings.Split(lines, "\n")...)
		got := hdr.Parse(status, h, now)
		checkInvariants(t, got, now)
		require.Equal(t, got, hdr.Parse(status, h.Clone(), now), "the map's order must not matter")
	})
}

// now is 1798761600 in Unix seconds.
var now = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// header keeps the names in "Name: value" lines as they are written.
func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		h[key] = append(h[key], strings.TrimPrefix(value, " "))
	}
	return h
}
