package report_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

func TestTable(t *testing.T) {
	perMinute := quota.Limit{Count: 30, Per: time.Minute}
	table := report.NewTable(now)
	table.Add(report.Row{Queued: 7, Running: 1, Finished: 2, Failed: 3, Retried: 4, Refused: 5, Paused: true})
	table.Add(report.Row{
		Path: []string{"user"}, Queued: 7, BacklogEnds: now.Add(90400 * time.Millisecond),
		Hold: &report.Hold{Policy: "windows", Path: []string{"user"}, Limit: perMinute, Until: now.Add(1500 * time.Millisecond)},
		Policies: []quota.State{
			{Policy: "windows", Unit: "tokens", Usage: []quota.Usage{{Limit: perMinute, Capacity: 30, Used: 9, Left: time.Second}}},
			{Policy: "custom", Fault: "panic: \"oops\"\nits stack"},
			{Policy: "tracker"},
		},
	})
	table.Add(report.Row{
		Path: []string{"user", "ann"}, PausedUntil: now.Add(time.Minute),
		Policies: []quota.State{{Policy: "tracker", Readings: []quota.Reading{
			{Name: "core", HasRemaining: true, Remaining: 4, HasLimit: true, Limit: 60, HasReset: true, ResetAt: now.Add(time.Hour)},
			{},
		}}},
	})
	table.AddOmitted([]string{"user"}, 12)
	table.AddLosses(8, 1, "panic: broken\nits stack")
	assert.Equal(t, `TARGET         QUEUED  RUNNING  FINISHED  FAILED  RETRIED  REFUSED  BACKLOG  HELD BY
(all)          7       1        2         3       4        5        ?        -
  user         7       0        0         0       0        0        1m30s    windows 30/min at user for 1.5s
    ann        0       0        0         0       0        0        -        -
    (12 more)

TARGET    POLICY                    STATE
(all)     manual pause              until Resume
user      windows 30/min in tokens  9 of 30 used, more in 1s
user      custom                    fault: panic: "oops"
user      tracker                   -
user/ann  pause                     ends in 1m0s
user/ann  tracker core              4 of 60 left, resets in 1h0m0s
user/ann  tracker                   ? left

observers missed 8 events and panicked on 1
panic: broken
`, table.String())
}

func TestAQuotasNameIsEscapedOnce(t *testing.T) {
	table := report.NewTable(now)
	table.Add(report.Row{Policies: []quota.State{{Policy: "tracker", Readings: []quota.Reading{{Name: "per day\n", Unit: "tokens"}}}}})
	assert.Contains(t, table.String(), `tracker "per day\n" in tokens`)
}

func TestNamesCannotBeMistakenForAnythingElse(t *testing.T) {
	for name, want := range map[string]string{
		"żółw":                  "żółw",
		"":                      `""`,
		"a/b":                   `"a/b"`,
		"(all)":                 `"(all)"`,
		"a\nb\x1b[2J":           `"a\nb\x1b[2J"`,
		strings.Repeat("é", 49): strings.Repeat("é", 48) + "...",
	} {
		hold := report.Hold{Policy: "gate", Path: []string{name}}
		assert.Equal(t, "gate at "+want, hold.String())
	}
}
