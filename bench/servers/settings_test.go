package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
)

// choose returns the rows that a command line selects.
func choose(t *testing.T, args ...string) []*pairing {
	t.Helper()
	s := newSettings()
	require.NoError(t, s.Parse(args))
	return s.chosenPairings()
}

func TestEachSetHasItsOwnWorkload(t *testing.T) {
	basic, extended := quota.Limit{Count: 50, Per: 2 * time.Second}, quota.Limit{Count: 40, Per: 4 * time.Second}
	given := quota.Limit{Count: 36, Per: 3 * time.Second}
	for args, want := range map[string]map[workload]int{
		"":                          {{basic, 250}: 9, {extended, 320}: 8},
		"-set basic":                {{basic, 250}: 9},
		"-set extended":             {{extended, 320}: 8},
		"-limit 36/3s":              {{given, 250}: 9, {given, 320}: 8},
		"-requests 7":               {{basic, 7}: 9, {extended, 7}: 8},
		"-limit 36/3s -requests 18": {{given, 18}: 17},
	} {
		servers := map[workload]int{}
		for _, p := range choose(t, append(strings.Fields(args), "-run", "no options")...) {
			servers[p.workload]++
		}
		assert.Equal(t, want, servers, args)
	}
}

func TestNoClientIsToldALimitThatIsNotItsOwn(t *testing.T) {
	var names []string
	for _, p := range choose(t, "-run", "limit_conn|four clients") {
		names = append(names, p.name())
	}
	assert.Equal(t, []string{
		"nginx limit_conn/Sluice, no options", "nginx limit_conn/go-retryablehttp",
		"fastify, four clients/Sluice, no options", "fastify, four clients/go-retryablehttp",
	}, names)
}

func TestTargets(t *testing.T) {
	for row, want := range map[string]string{
		"ulule/Sluice, no options":        "90%, 1 refused",
		"nginx/Sluice, no options":        "80%, 30 refused",
		"koa/Sluice, WithLimits":          "90%, 0 refused",
		"koa/Sluice, no options":          "90%, 2 refused",
		"django/Sluice, no options":       "80%, 48 refused",
		"haproxy/Sluice, no options":      "80%, 48 refused",
		"limit_conn/Sluice, no options":   "80%, 48 refused",
		"four clients/Sluice, no options": "none lost",
	} {
		p := choose(t, "-run", row)[0]
		assert.Equal(t, want, p.client.target(p).String(), row)
	}
	assert.Equal(t, "yes", loseNothing.judge(means{share: 0.1, refused: 1000}))
	assert.Equal(t, "**no**: lost", loseNothing.judge(means{lost: 0.1}))
}

func TestBadArgumentsAreExplained(t *testing.T) {
	for args, want := range map[string]string{
		"-set all":                   "basic or extended",
		"-requests 0":                "at least 1",
		"-limit 200000/1s":           "plain count",
		"-run fiber -limit 5/1500ms": "whole seconds",
		"-run flask -limit 5/1500ms": "whole seconds",
		"-run fiber -set basic":      "no row matches",
	} {
		assert.ErrorContains(t, run(strings.Fields(args), io.Discard, io.Discard), want, args)
	}
}
