package hdr

// This file finds the sign that a response shows.

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/quota"
)

// These bound the statuses that HTTP defines, and mark where its errors begin.
const (
	firstStatus      = http.StatusContinue
	firstErrorStatus = http.StatusBadRequest
	lastStatus       = 599
)

// signTable lists the signs that each status may show, in order of precedence.
type signTable [lastStatus + 1][]*compiledSign

// builtinSignTable is built on first use, so that a program which parses nothing does not pay
// for compiling the regular expressions.
var builtinSignTable = sync.OnceValue(func() *signTable { return new(signTable).with(builtinSigns) })

var credentialSignTable = sync.OnceValue(func() *signTable { return new(signTable).with(credentialSigns) })

// with returns a copy of the table in which the given signs come first.
func (t *signTable) with(signs []Sign) *signTable {
	next := new(signTable)
	for _, sign := range signs {
		compiled := compileSign(sign)
		for status := firstStatus; status <= lastStatus; status++ {
			if sign.coversStatus(status) {
				next[status] = append(next[status], compiled)
			}
		}
	}
	for status := range t {
		next[status] = append(next[status], t[status]...)
	}
	return next
}

// find returns the first sign that a response shows, or nil. clueKeys are the keys of the
// response's headers that some clue names. A plain success has none, so it costs next to nothing.
func (t *signTable) find(resp *response, clueKeys []string) *compiledSign {
	if resp.status < firstStatus || resp.status > lastStatus {
		return nil
	}
	for _, sign := range t[resp.status] {
		if sign.isShownBy(resp, clueKeys) {
			return sign
		}
	}
	return nil
}

// compiledSign is a valid Sign, with its lists of names split and its expressions compiled.
type compiledSign struct {
	Sign
	headerClues, bodyClues []compiledClue
	waitFields             []string
}

// compiledClue is the same for a Clue. Its names are those of headers or of fields.
type compiledClue struct {
	names   []string
	matches *regexp.Regexp
	absent  bool
}

// isMetBy reports whether the values under the clue's names are as it requires.
func (c *compiledClue) isMetBy(values []string) bool {
	found := slices.ContainsFunc(values, c.matches.MatchString)
	return found != c.absent
}

// compileSign panics if the sign is invalid.
func compileSign(s Sign) *compiledSign {
	require := func(ok bool, problem string) {
		if !ok {
			panic(fmt.Sprintf("hdr: sign %q %s", s.Name, problem))
		}
	}
	require(s.Name != "", "has no Name")
	require(s.Meaning >= Refused && s.Meaning <= Rejected, "has no Meaning, or an unknown one")
	require(s.Scope >= SameQuota && s.Scope <= EveryRoute, "has an unknown Scope")
	require(s.Wait >= 0, "has a negative Wait")
	require(len(s.Statuses)+len(s.Clues) > 0, "has neither Statuses nor Clues")
	for _, status := range s.Statuses {
		require(status >= firstStatus && status <= lastStatus, fmt.Sprintf("has the impossible status %d", status))
	}

	compiled := &compiledSign{Sign: s, waitFields: splitCommas(s.WaitField)}
	for _, clue := range s.Clues {
		headers, fields := splitCommas(clue.Header), splitCommas(clue.Field)
		require((headers == nil) != (fields == nil), "has a clue that needs a Header or a Field, and not both")
		matches, err := regexp.Compile("(?i)" + clue.Matches)
		require(err == nil, fmt.Sprint("has a bad Matches: ", err))
		if headers != nil {
			compiled.headerClues = append(compiled.headerClues, compiledClue{headers, matches, clue.Absent})
		} else {
			compiled.bodyClues = append(compiled.bodyClues, compiledClue{fields, matches, clue.Absent})
		}
	}
	return compiled
}

// isShownBy reports whether a response has the sign's path and all of its clues. The clues in
// the body are tried last, so that the body is read only if everything else fits.
func (s *compiledSign) isShownBy(resp *response, clueKeys []string) bool {
	if len(s.bodyClues) > 0 && resp.source == nil {
		return false
	}
	if !strings.Contains(resp.path, s.Path) {
		return false
	}
	for _, clue := range s.headerClues {
		if !clue.isMetBy(resp.headerValues(clueKeys, clue.names)) {
			return false
		}
	}
	for _, clue := range s.bodyClues {
		if !clue.isMetBy(resp.fieldValues(clue.names)) {
			return false
		}
		// A field that seems absent may be in the part of the body that was not read. For example,
		// GraphQL's data often follows its errors. A request that returned data has acted, and
		// must not be taken for a refused one and sent again.
		if clue.absent && !resp.bodyIsWhole {
			return false
		}
	}
	return true
}

// addWait gives a report the wait from the sign's WaitField or, failing that, its fixed Wait.
// A wait from the headers wins over both.
func (s *compiledSign) addWait(report *quota.Report, resp *response, clock *serverClock) {
	if report.HasRetryAfter {
		return
	}
	for _, value := range resp.fieldValues(s.waitFields) {
		w := clock.parseRetryWait(value, Seconds)
		if w.present && w.length <= maxReset {
			// Google rounds its delay down, so 1 is added in the last digit.
			report.RetryAfter, report.HasRetryAfter = w.length+w.rounding, true
			return
		}
	}
	// The reset of an empty quota is a better guide than a fixed wait.
	if s.Wait > 0 && !hasEmptyQuota(report) {
		report.RetryAfter, report.HasRetryAfter = s.Wait, true
	}
}
