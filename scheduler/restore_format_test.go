package scheduler_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// The file was saved from goldenTree at goldenAt on synctest's clock. It must stay
// as it is for as long as version 1 can be read.
const (
	goldenPath = "testdata/state-v1.json"
	goldenAt   = 90 * time.Second
)

func goldenFile(t testing.TB) []byte {
	data, err := os.ReadFile(goldenPath)
	require.NoError(t, err)
	return data
}

// goldenTree has one target for each kind of thing that is saved.
func goldenTree(r *rig) map[string]scheduler.Target {
	hourly := quota.Limit{Count: 2, Per: time.Hour}
	shared := startWindow(2, time.Hour)
	return map[string]scheduler.Target{
		"rolling":  r.Endpoint("rolling", policy.NewWindows(hourly)),
		"fixed":    r.Endpoint("fixed", policy.NewWindows(quota.Limit{Count: 2, Per: 2 * time.Hour, Fixed: true})),
		"calendar": r.Endpoint("calendar", policy.NewWindows(quota.Limit{Count: 2, Per: 24 * time.Hour, Calendar: time.UTC})),
		"rate":     r.Endpoint("rate", policy.NewRate(hourly, 2)),
		"drip":     r.Endpoint("drip", policy.NewDrip(2, 10*time.Minute, 1)),
		"gate":     r.Endpoint("gate", policy.NewGate(2, 5*time.Minute)),
		"tracker":  r.Endpoint("tracker", policy.NewTracker(quota.Limit{Count: 9, Per: time.Hour})),
		"paused":   r.Endpoint("paused"),
		"shared 1": r.Endpoint("shared 1", shared),
		"shared 2": r.Endpoint("shared 2", shared),
		"key":      r.PerKey("user", restoreHourly(2)).For("ann"),
	}
}

func TestRestoreReadsVersion1(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.at(goldenAt + time.Minute)
		require.NoError(t, r.Restore(bytes.NewReader(goldenFile(t))))
		futures, starts := map[string]*stamp{}, map[string]string{}
		for name, target := range goldenTree(r) {
			if name != "shared 1" {
				futures[name] = r.submit(target, name, 0)
			}
		}
		for name, f := range futures {
			starts[name] = r.startOf(f).String()
		}
		assert.Equal(t, map[string]string{
			"rolling": "1h0m10s", "fixed": "2h0m10s", "calendar": "24h0m0s", "rate": "30m10s", "drip": "10m10s",
			"gate": "5m10s", "tracker": "3h0m0s", "paused": "20m30s", "shared 2": "1h0m10s", "key": "1h0m10s",
		}, starts)
	})
}

func TestSaveWritesVersion1(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.at(goldenAt)
		require.NoError(t, r.Restore(bytes.NewReader(goldenFile(t))))
		r.startOf(r.submit(r, "", 0))
		goldenTree(r)
		assert.JSONEq(t, string(goldenFile(t)), string(savedBy(r)))
	})
}

func TestRestoreReadsAFileWhoseFieldsWereReordered(t *testing.T) {
	var fields map[string]any
	require.NoError(t, json.Unmarshal(goldenFile(t), &fields))
	sorted, err := json.Marshal(fields)
	require.NoError(t, err)
	onRig(t, func(t *testing.T, r *rig) {
		r.at(goldenAt)
		for _, edit := range [][2]string{{`"used":2`, `"used":1`}, {`"spends"`, `"spendz"`}} {
			altered := strings.Replace(string(sorted), edit[0], edit[1], 1)
			assert.ErrorIs(t, r.Restore(strings.NewReader(altered)), policy.ErrDamagedState)
		}
		require.NoError(t, r.Restore(bytes.NewReader(sorted)))
		assert.JSONEq(t, string(goldenFile(t)), string(savedBy(r)))
	})
}

// sealedState gives a state the envelope that lets it past the checksum.
func sealedState(state []byte) []byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, state) // what is not JSON is refused before the checksum
	return fmt.Appendf(nil, `{"format":"sluice-state","version":1,"crc32":"%08x","state":%s}`, crc32.ChecksumIEEE(compact.Bytes()), state)
}

func goldenState(t testing.TB) string {
	var file struct{ State json.RawMessage }
	require.NoError(t, json.Unmarshal(goldenFile(t), &file))
	var compact bytes.Buffer
	require.NoError(t, json.Compact(&compact, file.State))
	return compact.String()
}

func TestRestoreRefusesABadFileAndChangesNothing(t *testing.T) {
	golden := strings.TrimSpace(string(goldenFile(t)))
	edited := func(from, to string) string {
		return string(sealedState([]byte(strings.Replace(goldenState(t), from, to, 1))))
	}
	cases := map[string]string{
		"":                     "it is empty",
		" \n":                  "it is empty",
		"\x00\x00\x00":         "invalid character",
		"null":                 "not of the format",
		"{}":                   "not of the format",
		"[1]":                  "cannot unmarshal",
		golden[:len(golden)-1]: "cut short",
		golden[:200]:           "cut short",
		golden + golden:        "follows its end",
		strings.Replace(golden, `"used": 2`, `"used": 1`, 1): "checksum",
		`{"format":"sluice-state","version":1}`:              "checksum",
		string(sealedState([]byte("{}"))):                    "no saved_at",
		edited(`"used":2`, `"used":-2`):                      "negative",
		edited(`"count":2`, `"count":0`):                     "has the limit 0",
		edited(`"kind":"rate"`, `"kind":"x"`):                `unknown kind "x"`,
		edited(`"policies":[1]`, `"policies":[99]`):          "names policy 99",
	}
	onRig(t, func(t *testing.T, r *rig) {
		goldenTree(r)
		before := savedBy(r)
		for data, want := range cases {
			err := r.Restore(strings.NewReader(data))
			assert.ErrorIs(t, err, policy.ErrDamagedState)
			assert.ErrorContains(t, err, want)
		}

		err := r.Restore(strings.NewReader(`{"format":"sluice-state","version":2,"crc32":7,"state":[]}`))
		assert.ErrorIs(t, err, policy.ErrNewerState)
		assert.ErrorContains(t, err, "version 2")

		broken := errors.New("disk failed")
		err = r.Restore(io.MultiReader(strings.NewReader(golden[:200]), iotest.ErrReader(broken)))
		assert.ErrorIs(t, err, broken)
		assert.NotErrorIs(t, err, policy.ErrDamagedState)
		assert.Equal(t, before, savedBy(r))
	})
}

// FuzzRestore offers each input as a file, and as the state inside a sound envelope.
func FuzzRestore(f *testing.F) {
	f.Add(goldenFile(f))
	state := goldenState(f)
	f.Add([]byte(state))
	for _, field := range []string{`"count":2`, `"used":2`, `"per_ns":3600000000000`, `"left_ns":1720000000000`} {
		name, _, _ := strings.Cut(field, ":")
		f.Add([]byte(strings.ReplaceAll(state, field, name+":1")))
		f.Add([]byte(strings.ReplaceAll(state, field, name+":9223372036854775807")))
	}
	f.Add([]byte(strings.ReplaceAll(state, ",1]", ",9223372036854775807]")))
	for _, year := range []string{"0002", "9999"} {
		f.Add([]byte(strings.ReplaceAll(state, `"at":"2000`, `"at":"`+year)))
		f.Add([]byte(strings.ReplaceAll(state, `"saved_at":"2000`, `"saved_at":"`+year)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, sealedState(data)} {
			synctest.Test(t, func(t *testing.T) { restoreAnything(t, file) })
		}
	})
}

func restoreAnything(t *testing.T, file []byte) {
	r := newRig(t)
	r.at(goldenAt)
	for name, target := range goldenTree(r) {
		r.startOf(r.submit(target, name, 0))
	}
	before, usedBefore := savedBy(r), restoredUse(r.Stats().TargetStats)
	if err := r.Restore(bytes.NewReader(file)); err != nil {
		require.True(t, errors.Is(err, policy.ErrDamagedState) || errors.Is(err, policy.ErrNewerState), err)
		require.Equal(t, before, savedBy(r))
		return
	}
	for i, used := range restoredUse(r.Stats().TargetStats) {
		require.GreaterOrEqual(t, used, usedBefore[i])
	}
	require.NoError(t, newRig(t).Restore(bytes.NewReader(savedBy(r))))
}

func restoredUse(s scheduler.TargetStats) (used []int64) {
	for _, p := range s.Policies {
		used = append(used, p.Usage[0].Used)
	}
	for _, below := range append(s.Children, s.Keys...) {
		used = append(used, restoredUse(below)...)
	}
	return used
}

func TestALongRollingWindowIsSavedInBoundedSpace(t *testing.T) {
	const count, gap = 50_000, time.Second
	daily := quota.Limit{Count: count, Per: 24 * time.Hour}
	var state []byte
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewWindows(daily))
		for range count {
			_, err := scheduler.Do(r.ctx, api, returnsOne)
			require.NoError(t, err)
			time.Sleep(gap)
		}
		state = savedBy(r)
		assert.Less(t, len(state), 150_000)
	})
	onRig(t, func(t *testing.T, r *rig) {
		r.at(count * gap)
		require.NoError(t, r.Restore(bytes.NewReader(state)))
		r.submitN(count, r.Endpoint("api", policy.NewWindows(daily)), "job", 0)
		r.drain()
		require.Len(t, r.started(), count)
		for i, start := range r.started() {
			late := start - (daily.Per + time.Duration(i)*gap)
			require.True(t, late >= 0 && late < 9*time.Second, "job %d is %v late", i, late)
		}
	})
}
