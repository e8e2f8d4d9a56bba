package hdr_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/hdr"
	"github.com/stretchr/testify/assert"
)

func TestMeaningsAndScopes(t *testing.T) {
	for _, c := range []struct {
		meaning      hdr.Meaning
		scope        hdr.Scope
		on409, on429 string
	}{
		{hdr.Refused, hdr.SameQuota, refused, refused},
		{hdr.Refused, hdr.OneRequest, "throttled isolated", "throttled isolated"},
		{hdr.Refused, hdr.EveryRoute, "throttled global", "throttled global"},
		{hdr.Overloaded, hdr.SameQuota, overloaded, overloaded},
		{hdr.Hopeless, hdr.SameQuota, hopeless, hopeless},
		{hdr.Hopeless, hdr.EveryRoute, hopeless, hopeless},
		{hdr.Rejected, hdr.SameQuota, hopeless, hopeless},
		{hdr.Retry, hdr.SameQuota, "unavailable repeatable", "throttled repeatable"},
		{hdr.DoNotRetry, hdr.SameQuota, "final", "throttled final"},
	} {
		p := hdr.NewParser().WithSigns(hdr.Sign{Name: "acme", Statuses: []int{409, 429}, Meaning: c.meaning, Scope: c.scope})
		assert.Equal(t, c.on409, verdict(p.Parse(409, nil, now)), c)
		assert.Equal(t, c.on429, verdict(p.Parse(429, nil, now)), c)
	}
}

func TestOwnSignNeedsAllItsClues(t *testing.T) {
	p := hdr.NewParser().WithSigns(hdr.Sign{
		Name: "acme", Statuses: []int{200}, Path: "/rpc/", Meaning: hdr.Refused, WaitField: "fault.wait", Wait: time.Minute,
		Clues: []hdr.Clue{
			{Header: "Acme-Node, Acme-Edge", Matches: "^eu"},
			{Header: "Acme-Done", Absent: true},
			{Field: "fault.causes", Matches: "^busy$"},
			{Field: "result", Absent: true},
		},
	})
	const path, busy = "/v1/rpc/send", `{"fault":{"causes":[{"kind":"late"},{"kind":"BUSY"}]},"result":null}`
	const busyFor2s = `{"fault":{"causes":"busy","wait":"2.5s"}}`
	node := lines("Acme-Node: eu1")
	checkSamples(t, p, map[string]sample{
		"all of them":          {200, path, node, busy, "throttled 1m0s"},
		"the other header":     {200, path, lines("acme-edge: us1, EU2"), busy, "throttled 1m0s"},
		"a wait in the body":   {200, path, node, busyFor2s, "throttled 2.6s"},
		"a wait in a header":   {200, path, lines(node[0], "Retry-After: 7"), busyFor2s, "throttled 7s"},
		"an empty quota":       {200, path, lines(node[0], "X-RateLimit-Remaining: 0"), busy, refused},
		"another status":       {201, path, node, busy, ordinary},
		"another path":         {200, "/v1/items", node, busy, ordinary},
		"no header":            {200, path, nil, busy, ordinary},
		"another header value": {200, path, lines("Acme-Node: us1"), busy, ordinary},
		"a forbidden header":   {200, path, lines(node[0], "Acme-Done: 1"), busy, ordinary},
		"another field value":  {200, path, node, `{"fault":{"causes":"not busy"}}`, ordinary},
		"a forbidden field":    {200, path, node, `{"fault":{"causes":"busy"},"result":0}`, ordinary},
	})
}

func TestSignWithoutStatusesCoversErrors(t *testing.T) {
	p := hdr.NewParser().WithSigns(hdr.Sign{Name: "acme", Meaning: hdr.Refused, Clues: []hdr.Clue{{Header: "Acme-Busy"}}})
	for status, want := range map[int]bool{-1: false, 0: false, 200: false, 399: false, 400: true, 599: true, 600: false} {
		assert.Equal(t, want, p.Parse(status, header("Acme-Busy: 1"), now).Throttled, status)
	}
}

func TestPrecedenceOfSigns(t *testing.T) {
	on529 := func(m hdr.Meaning) hdr.Sign { return hdr.Sign{Name: "acme", Statuses: []int{529}, Meaning: m} }
	first := hdr.NewParser().WithSigns(on529(hdr.Hopeless), on529(hdr.Refused))
	later := first.WithSigns(on529(hdr.Retry))

	assert.Equal(t, hopeless, verdict(first.Parse(529, nil, now)), "the first of a call's signs wins, over a built-in one too")
	assert.Equal(t, "unavailable repeatable", verdict(later.Parse(529, nil, now)), "a later call wins")
	checkSamples(t, later, map[string]sample{"the built-in signs remain": {status: 429, body: noMoney, want: hopeless}})
}

func TestWithSignsChangesNothingElse(t *testing.T) {
	sign := hdr.Sign{Name: "acme", Statuses: []int{409}, Meaning: hdr.Refused, Clues: []hdr.Clue{{Header: "Acme-Left", Matches: "^0$"}}}
	base := hdr.NewParser(hdr.Dialect{Name: "acme", Remaining: "Acme-Left", Reset: "Acme-Reset"}).WithResetFormat(hdr.Milliseconds)
	h := header("Acme-Left: 0", "Acme-Reset: 500")

	p := base.WithSigns(sign)
	assert.Equal(t, []string{"acme requests 0/ in 500ms"}, show(p.Parse(409, h, now)), "the dialects and the format carry over")

	derived := []*hdr.Parser{p, p.WithResetFormat(hdr.Seconds), p.WithSigns(), (*hdr.Parser)(nil).WithSigns(sign), new(hdr.Parser).WithSigns(sign)}
	sign.Statuses[0], sign.Clues[0].Matches = 410, "^1$"
	for i, parser := range derived {
		assert.Equal(t, refused, verdict(parser.Parse(409, h, now)), i)
	}
	for i, other := range []*hdr.Parser{base, nil, hdr.NewParser()} {
		assert.Equal(t, ordinary, verdict(other.Parse(409, h, now)), i)
	}
}

func TestInvalidSignPanics(t *testing.T) {
	const needsOneName = `"a" has a clue that needs a Header or a Field, and not both`
	on409 := []int{409}
	withClue := func(c hdr.Clue) hdr.Sign { return hdr.Sign{Name: "a", Meaning: hdr.Refused, Clues: []hdr.Clue{c}} }
	for _, c := range []struct {
		sign hdr.Sign
		want string
	}{
		{hdr.Sign{Statuses: on409, Meaning: hdr.Refused}, `"" has no Name`},
		{hdr.Sign{Name: "a", Statuses: on409}, `"a" has no Meaning, or an unknown one`},
		{hdr.Sign{Name: "a", Statuses: on409, Meaning: hdr.Rejected + 1}, `"a" has no Meaning, or an unknown one`},
		{hdr.Sign{Name: "a", Statuses: on409, Meaning: hdr.Refused, Scope: -1}, `"a" has an unknown Scope`},
		{hdr.Sign{Name: "a", Statuses: on409, Meaning: hdr.Refused, Scope: hdr.EveryRoute + 1}, `"a" has an unknown Scope`},
		{hdr.Sign{Name: "a", Statuses: on409, Meaning: hdr.Refused, Wait: -1}, `"a" has a negative Wait`},
		{hdr.Sign{Name: "a", Path: "/rpc", Meaning: hdr.Refused}, `"a" has neither Statuses nor Clues`},
		{hdr.Sign{Name: "a", Statuses: []int{99}, Meaning: hdr.Refused}, `"a" has the impossible status 99`},
		{hdr.Sign{Name: "a", Statuses: []int{409, 600}, Meaning: hdr.Refused}, `"a" has the impossible status 600`},
		{withClue(hdr.Clue{Matches: "busy"}), needsOneName},
		{withClue(hdr.Clue{Header: " , "}), needsOneName},
		{withClue(hdr.Clue{Header: "Acme", Field: "code"}), needsOneName},
		{withClue(hdr.Clue{Field: "code", Matches: "a**"}), "\"a\" has a bad Matches: error parsing regexp: invalid nested repetition operator: `**`"},
	} {
		assert.PanicsWithValue(t, "hdr: sign "+c.want, func() { hdr.NewParser().WithSigns(c.sign) })
	}
}

func ExampleParser_WithSigns() {
	parser := hdr.NewParser().WithSigns(hdr.Sign{
		Name:     "acme is busy",
		Statuses: []int{http.StatusConflict},
		Clues:    []hdr.Clue{{Field: "fault.code", Matches: "^busy$"}},
		Meaning:  hdr.Refused,
		Wait:     5 * time.Second,
	})

	resp := &http.Response{
		StatusCode: http.StatusConflict,
		Body:       io.NopCloser(strings.NewReader(`{"fault": {"code": "BUSY"}}`)),
	}
	report := parser.ParseResponse(resp, time.Now())
	defer resp.Body.Close()
	fmt.Println("throttled:", report.Throttled, "for", report.RetryAfter)

	body, _ := io.ReadAll(resp.Body)
	fmt.Println(string(body))
	// Output:
	// throttled: true for 5s
	// {"fault": {"code": "BUSY"}}
}

func TestOwnClueMayNameAnyHeader(t *testing.T) {
	// These are a very short name, one that a dialect has, and one that a dialect's pattern matches.
	for _, name := range []string{"Q", "X-RateLimit-Used", "X-RateLimit-Remaining-Jobs"} {
		p := hdr.NewParser().WithSigns(hdr.Sign{
			Name: "own", Statuses: []int{200}, Clues: []hdr.Clue{{Header: name, Matches: "^7$"}}, Meaning: hdr.Refused,
		})
		for _, spelling := range []string{name, strings.ToLower(name), strings.ToUpper(name)} {
			h := header(spelling + ": 7")
			got := p.Parse(200, h, now)
			assert.True(t, got.Throttled, spelling)
			assert.Equal(t, hdr.Parse(200, h, now).Readings, got.Readings, spelling)
		}
	}
}
