package redispolicy

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// testdata/key-v1.json is a key as the first release stored it. Every later release
// must carry on from it, so never edit it: add a file for a new version.

var storedAt = quota.Instant(time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC).UnixNano())

// storedKey returns the fields of the hash. Each holds JSON.
func storedKey(t *testing.T) (fields map[string]json.RawMessage) {
	text, err := os.ReadFile("testdata/key-v1.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &fields))
	return fields
}

// plain hides how servers differ in writing fractions and Lua's one empty table.
func plain(text string) string {
	return regexp.MustCompile(`(\.\d{9})\d+`).ReplaceAllString(strings.ReplaceAll(text, "[]", "{}"), "$1")
}

// everyKind returns a call with arguments like l for one counter of every kind.
func everyKind(t *testing.T, member string, seq int64, l counterArgs) *callArgs {
	specs := specsFor(t, policy.Chain(
		policy.NewRate(quota.Limit{Count: 1, Per: time.Second}, 100),
		policy.NewRate(quota.Limit{Count: 1, Per: time.Minute}, 100),
		policy.NewDrip(100, time.Minute, 4),
		policy.NewWindows(
			quota.Limit{Count: 100, Per: time.Minute},
			quota.Limit{Count: 100, Per: time.Hour, Fixed: true},
			quota.Limit{Count: 100, Per: 24 * time.Hour, Calendar: time.UTC}),
		policy.InUnit("tokens", policy.NewWindows(quota.Limit{Count: 100, Per: time.Hour})),
		policy.NewGate(100, time.Minute),
	))
	req := &callArgs{Member: member, ChannelPrefix: channelPrefix, Seq: seq, Lease: 1e7}
	for _, s := range append(specs, creditSpec(quota.Requests)) {
		l.counterDef, l.TTL, l.Edges = s.counterDef, 1e7, s.calendarEdges(storedAt)
		req.Counters = append(req.Counters, l)
	}
	return req
}

func TestVersion1IsWhatIsWritten(t *testing.T) {
	d := newDriver(t)
	d.key, d.now = keyPrefix+"api", storedAt
	d.send(everyKind(t, "first:1", 1, counterArgs{Spent: 10}))

	d.now = d.now.Add(time.Second)
	report := everyKind(t, "first:1", 2, counterArgs{Spent: 20, Keep: 3})
	report.KeyID, report.Acked = d.last.keyID, 1
	report.Pause, report.PauseIsNew = 5e6, true
	report.Counters[len(report.Counters)-1].Credit = &creditUpdate{Ceiling: 80, Remaining: 50, TotalBefore: 10, Reset: 6e8}
	d.send(report)

	ask := everyKind(t, "second:1", 1, counterArgs{Cost: 2})
	ask.WantsTicket, ask.Want = true, 1
	d.send(ask)

	got := d.client.HGetAll(t.Context(), "sluice:v1:quota:api").Val()
	want := storedKey(t)
	require.Len(t, got, len(want))
	for field, value := range want {
		assert.JSONEq(t, plain(string(value)), plain(withoutOptionalFields(got[field])), field)
	}
}

// withoutOptionalFields takes out of a key's state what the first release neither writes nor needs.
func withoutOptionalFields(text string) string {
	var state map[string]any
	if json.Unmarshal([]byte(text), &state) != nil {
		return text // it is an entry of a log
	}
	delete(state, "expires")
	delete(state, "journal")
	for _, ticket := range state["queue"].([]any) {
		for _, field := range []string{"rank", "grace", "ends"} {
			delete(ticket.(map[string]any), field)
		}
	}
	stripped, _ := json.Marshal(state)
	return string(stripped)
}

func TestVersion1IsRead(t *testing.T) {
	d := newDriver(t)
	d.key, d.now = keyPrefix+"api", storedAt.Add(2*time.Second)
	for field, value := range storedKey(t) {
		require.NoError(t, d.client.HSet(t.Context(), d.key, field, []byte(value)).Err())
	}
	wakes := d.client.Subscribe(t.Context(), "sluice:v1:wake:third")
	defer wakes.Close()
	_, err := wakes.Receive(t.Context())
	require.NoError(t, err)
	used := func(r reply) (all []int64) {
		for _, v := range r.counters {
			all = append(all, v.used)
		}
		return all
	}

	ask := everyKind(t, "third:7", 1, counterArgs{Cost: 1})
	ask.WantsTicket, ask.Want = true, 1
	r := d.send(ask)
	assert.Equal(t, []int64{31, 33, 33, 33, 33, 33, 33, 33, -47}, used(r), "30 were spent and 3 are held")
	assert.Equal(t, 4*time.Second, r.pause)

	d.now = storedAt.Add(time.Minute)
	r = d.send(everyKind(t, "third:7", 2, counterArgs{}))
	assert.Equal(t, []int64{0, 32, 29, 23, 33, 33, 33, 23, -47}, used(r), "each recovers from when it was spent")

	// Members of two releases also wake each other.
	ask = everyKind(t, "fourth:1", 1, counterArgs{Keep: 40})
	d.send(ask)
	ask = everyKind(t, "third:7", 3, counterArgs{Cost: 40})
	ask.WantsTicket = true
	d.send(ask)
	d.send(everyKind(t, "fourth:1", 2, counterArgs{}))
	wake, err := wakes.ReceiveTimeout(t.Context(), 30*time.Second)
	require.NoError(t, err)
	assert.Equal(t, "7 0", wake.(*redis.Message).Payload)
}

// The first release left a ticket behind whenever a process was refused and exited.
func TestATicketOfVersion1LapsesWithALease(t *testing.T) {
	d := newDriver(t)
	d.key, d.now = keyPrefix+"api", storedAt.Add(2*time.Second)
	for field, value := range storedKey(t) {
		dueInAnHour := regexp.MustCompile(`"due":\s*\d+`).ReplaceAll(value, []byte(`"due": 3600000000`))
		require.NoError(t, d.client.HSet(t.Context(), d.key, field, dueInAnHour).Err())
	}
	d.send(everyKind(t, "third:7", 1, counterArgs{}))
	assert.Contains(t, d.client.HGet(t.Context(), d.key, "state").Val(), `"member":"second:1"`)
	d.now = d.now.Add(10 * time.Second)
	d.send(everyKind(t, "third:7", 2, counterArgs{}))
	assert.NotContains(t, d.client.HGet(t.Context(), d.key, "state").Val(), `"member":"second:1"`)
}

// The first release stored credit with no journal to time a probe by.
func TestSpentCreditOfVersion1HoldsUntilItsReset(t *testing.T) {
	d := newDriver(t)
	d.key, d.now = keyPrefix+"api", storedAt.Add(2*time.Minute)
	for field, value := range storedKey(t) {
		require.NoError(t, d.client.HSet(t.Context(), d.key, field, []byte(value)).Err())
	}
	id := d.send(everyKind(t, "third:7", 1, counterArgs{})).keyID
	ask := everyKind(t, "third:7", 2, counterArgs{Cost: 48})
	ask.KeyID, ask.Want = id, 1
	assert.Equal(t, 481*time.Second, d.send(ask).certainWait, "47 are left until 601 s")
}

// A page of the journal, as it is stored.
const storedPage = `1000000 {"member":"first:1","entries":[{"request":7,"left":960000,"costs":[{"unit":"tokens","n":40,"estimated":true}]},` +
	`{"request":7,"age":500,"answer":{"took":30000,"readings":[{"unit":"tokens","limit":100,"remaining":0,"used":0,"reset_at":"2027-01-01T12:01:00Z",` +
	`"has_limit":true,"has_remaining":true,"has_used":false,"has_reset":true}],"time":"2027-01-01T12:00:00Z"}}]}`

func TestAStoredPageIsRead(t *testing.T) {
	j := journal{local: new(track.New())}
	j.applyReply(&reply{pages: []string{"not a page", storedPage}, nextPage: 2, journalComplete: true, unixTime: 2e6}, true)
	v := j.replay.Check(2e9, &quota.Claim{Cost: 1, LastCall: quota.Forever})
	assert.Equal(t, quota.NotBefore, v.Answer)
	assert.InDelta(t, 61*time.Second, time.Duration(v.At), float64(time.Second))
}
