package hdr

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/quota"
)

// group is the headers of a response that share a dialect and a wildcard.
type group struct {
	serverClock
	dialect  *Dialect // nil for the group of Date and Age
	wildcard string   // empty unless the headers matched a pattern
	values   [numRoles]string

	// These apply to each reading of the group that does not state its own.
	name, unit string
	window     time.Duration

	resetFormat ResetFormat
}

// take fills an empty group from the front of headers, which are sorted by precedence, and
// returns the headers that remain. defaultFormat is for a dialect with no ResetFormat.
func (g *group) take(headers []rateHeader, defaultFormat ResetFormat) []rateHeader {
	g.dialect = headers[0].dialect
	g.wildcard = headers[0].wildcard

	// A dialect may list several names for a role. The first of them that is present is read.
	var chosen [numRoles]*headerSpec
	for len(headers) > 0 && headers[0].dialect == g.dialect && headers[0].wildcard == g.wildcard {
		h := &headers[0]
		headers = headers[1:]
		switch chosen[h.role] {
		case nil:
			chosen[h.role] = h.headerSpec
			g.values[h.role] = h.value
		case h.headerSpec:
			// The map has the same name in another letter case, which counts as a repeated line.
			fits := len(g.values[h.role])+len(h.value) < maxValueBytes
			if fits && g.dialect != nil {
				g.values[h.role] += "," + h.value
			}
		}
	}
	if g.dialect != nil {
		g.resetFormat = cmp.Or(g.dialect.ResetFormat, defaultFormat)
		g.describe()
	}
	return headers
}

// readResponseFacts reads the headers that describe the whole response and not one quota: its
// wait, cost, bucket and scope. It keeps what a dialect of higher precedence has already set.
func (g *group) readResponseFacts(report *quota.Report) {
	if !report.HasRetryAfter {
		report.RetryAfter, report.HasRetryAfter = g.longestRetryWait(g.values[roleRetryAfter], g.dialect.delayFormat())
	}
	setConsumed(report, parseDecimal(firstEntry(g.values[roleConsumed])), g.unit)
	if report.Bucket == "" {
		report.Bucket = firstEntry(g.values[roleBucket])
	}
	if containsFold(g.dialect.GlobalScopes, firstEntry(g.values[roleScope])) {
		report.Global = true
	}
}

// setConsumed records the request's cost, unless it is absent or the report already has one.
func setConsumed(report *quota.Report, cost decimal, unit string) {
	if cost.isAmount() && !report.HasConsumed {
		report.Consumed, report.HasConsumed, report.ConsumedUnit = cost.ceil(), true, unit
	}
}

// readQuotas adds the quotas that the group describes to candidates.
func (g *group) readQuotas(candidates []candidate, report *quota.Report) []candidate {
	switch {
	case g.dialect.Read != nil:
		if g.values[roleHeader] == "" {
			return candidates
		}
		for _, reading := range g.dialect.Read(g.values[roleHeader], g.now) {
			candidates = g.add(candidates, &candidate{Reading: reading})
		}
	case g.dialect.decode != nil:
		for _, c := range g.dialect.decode(*g) {
			setConsumed(report, c.cost, cmp.Or(c.Unit, g.unit))
			candidates = g.add(candidates, &c)
		}
	default:
		return g.readCounters(candidates, report)
	}
	return candidates
}
