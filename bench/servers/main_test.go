package main

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/quota"
)

func TestEveryClientOnTheGoServers(t *testing.T) {
	var out strings.Builder
	args := strings.Fields("-run ulule|sethvargo|httprate|throttled -rounds 1 -limit 20/100ms -requests 5 -min-delay 0 -max-delay 1ms")
	require.NoError(t, run(args, &out, io.Discard))
	for _, c := range clients {
		assert.Equal(t, 5, strings.Count(out.String(), "| "+c.name+" "), "%s has a summary and four rows", c.name)
	}
}

func TestEachGoServerAllowsExactlyItsCount(t *testing.T) {
	l := newLab(t.Context(), &settings{})
	defer l.close()
	for _, name := range []string{"ulule", "sethvargo", "httprate", "throttled", "fiber sliding"} {
		up, err := l.start(choose(t, "-run", name)[0].server, quota.Limit{Count: 3, Per: time.Hour})
		require.NoError(t, err)
		for _, key := range []string{"a", "b"} {
			link, err := l.newLink(up, key)
			require.NoError(t, err)
			for i := range 5 {
				assert.Equal(t, i < 3, get(t.Context(), link.front.Client(), link.front.URL) == nil, "%s, request %d", name, i)
			}
			assert.Equal(t, 2, link.close().refused, name)
		}
	}
}

func TestSharersDivideOneBatchOnOneQuota(t *testing.T) {
	l := newLab(t.Context(), &settings{Flags: &measure.Flags{Rounds: 1}})
	defer l.close()
	shared := &server{start: startUlule, sharers: 4}
	up, err := l.start(shared, quota.Limit{Count: 5, Per: time.Hour})
	require.NoError(t, err)

	var sent []*countingTransport
	counting := &client{build: func(quota.Limit) *http.Client {
		transport := new(countingTransport)
		sent = append(sent, transport)
		return &http.Client{Transport: transport}
	}}
	// The run waits for its turn in the workload's period, so that one is short.
	load := workload{quota.Limit{Count: 5, Per: time.Millisecond}, 12}
	result, err := l.runOnce(t.Context(), &pairing{workload: load, server: shared, upstream: up, client: counting}, 0, "key")
	require.NoError(t, err)
	assert.Equal(t, 7, result.refused)
	require.Len(t, sent, 4)
	for _, transport := range sent {
		assert.EqualValues(t, 3, transport.Load())
	}
}

type countingTransport struct{ atomic.Int64 }

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.Add(1)
	return http.DefaultTransport.RoundTrip(r)
}

func TestRunsBeginInEveryPartOfTheWindow(t *testing.T) {
	s := &settings{Flags: &measure.Flags{Rounds: 10}}
	const window = 2 * time.Second
	for round := range s.Rounds {
		age := time.Duration(round) * 1700 * time.Millisecond
		wait := s.untilTurn(round, window, age)
		assert.GreaterOrEqual(t, wait, time.Duration(0))
		assert.EqualValues(t, round, (age+wait)%window/(200*time.Millisecond))
	}
}

func TestABusyMachineIsPointedOut(t *testing.T) {
	for lag, warned := range map[time.Duration]bool{maxLag: false, 2 * maxLag: true} {
		var out strings.Builder
		writeResults(&out, &settings{Flags: new(measure.Flags)}, []*pairing{{set: basicSet, server: &basicSet.servers[0], client: &clients[0], runs: []outcome{{lag: lag}}}})
		assert.Equal(t, warned, strings.Contains(out.String(), "quieter machine"), lag)
	}
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	usual := pythons
	pythons = []string{"python3"}
	defer func() { pythons = usual }()
	for row, want := range map[string]string{
		"express":    "need node on PATH",
		"fastify":    "apt install nodejs",
		"koa":        "apt install nodejs",
		"nginx":      "need nginx on PATH",
		"limit_conn": "apt install nginx-light",
		"haproxy":    "apt install haproxy",
		"flask":      "module flask_limiter; install it (on Debian: apt install python3-flask-limiter)",
		"django":     "module rest_framework; install it (on Debian: apt install python3-djangorestframework)",
	} {
		assert.ErrorContains(t, run([]string{"-run", row}, io.Discard, io.Discard), want)
	}
}

func TestOnlySluiceMayNotLoseARequest(t *testing.T) {
	dropped := errors.New("dropped")
	runs := []outcome{{share: 0.9}, {share: 2, lost: 1, failure: dropped}}
	assert.Equal(t, []string{"90.0%", "90.0%", "0.0", "0.5", "0.0"}, meansOf(runs).cells(), "a run that gave up has no share")
	assert.ErrorIs(t, lostBySluice([]*pairing{{set: basicSet, server: &basicSet.servers[0], client: &clients[0], runs: runs}}), dropped)
	assert.NoError(t, lostBySluice([]*pairing{{set: basicSet, server: &basicSet.servers[0], client: &clients[len(clients)-1], runs: runs}}))
}
