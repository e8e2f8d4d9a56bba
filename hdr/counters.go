package hdr

// This file reads the commonest kind of dialect, which has one header for each number, such as
// X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset.

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/quota"
)

// readCounters adds the group's quotas to candidates. There is usually one. If the headers hold
// lists, as they do from Strava or from two limiters in a row, the nth entries make the nth quota.
func (g *group) readCounters(candidates []candidate, report *quota.Report) []candidate {
	limits, quotaPolicies := splitLimits(g.values[roleLimit])
	for _, list := range [...]string{quotaPolicies, g.values[roleQuotaPolicy]} {
		for _, c := range decodeQuotaPolicies(g.name, list) {
			candidates = g.add(candidates, &c)
		}
	}
	g.values[roleLimit] = limits

	// Each round uses up the first entry of every list.
	for n := 1; n <= maxReadings && g.hasCounters(); n++ {
		c := candidate{summary: g.dialect.summary, listedIn: g.name}
		if n > 1 {
			c.Name = numberedName(g.name, n)
		}
		c.setLimit(c.readCount(g.next(roleLimit)))
		c.setRemaining(c.readCount(g.next(roleRemaining)))
		c.setUsed(c.readCount(g.next(roleUsed)))
		c.setReset(g.now, g.parseReset(g.next(roleResetAfter), g.next(roleReset)))
		period := g.parseWait(g.next(rolePeriod), g.dialect.delayFormat())
		if period.isDelay {
			c.Window = period.length
		}

		if g.dialect.ZeroMeansNone && c.HasLimit && c.Limit == 0 {
			report.Unmetered = true
			continue
		}
		candidates = g.add(candidates, &c)
	}
	return candidates
}

// next removes the first entry from the group's header of a role, and returns it.
func (g *group) next(r role) string { return nextEntry(&g.values[r]) }

// hasCounters reports whether the entries of another quota remain. A period alone does not make one.
func (g *group) hasCounters() bool {
	v := &g.values
	return v[roleLimit] != "" || v[roleRemaining] != "" || v[roleUsed] != "" || v[roleReset] != "" || v[roleResetAfter] != ""
}

// numberedName names the nth of several quotas that would otherwise share a name.
func numberedName(name string, n int) string { return name + "#" + strconv.Itoa(n) }

// parseReset reads a quota's reset from its ResetAfter entry or, failing that, its Reset entry.
func (g *group) parseReset(resetAfter, reset string) wait {
	if g.dialect.ZeroMeansNone && strings.Trim(reset, "0.") == "" {
		reset = ""
	}
	if w := g.parseWait(resetAfter, g.dialect.delayFormat()); w.present {
		return w
	}
	return g.parseWait(reset, g.resetFormat)
}

// readCount reads a count such as "58". Docker Hub adds the window, as in "58;w=60", and
// readCount gives that window to the candidate.
func (c *candidate) readCount(entry string) decimal {
	if !strings.Contains(entry, ";") {
		return parseDecimal(entry)
	}
	items := parseItems(toStructuredField(entry))
	if len(items) != 1 {
		return decimal{}
	}
	count := asNumber(items[0].Value)
	if count.present {
		c.Window = cmp.Or(c.Window, windowParam(items[0].Params))
	}
	return count
}

// splitLimits separates a value such as "100, 100;w=60, 900;w=3600" into the limit that is in
// force, "100", and the quota policies that are listed after it.
func splitLimits(value string) (limits, quotaPolicies string) {
	if !strings.Contains(value, ";") || strings.Contains(firstEntry(value), ";") {
		return value, ""
	}
	var bare, withParams []string
	for value != "" {
		entry := nextEntry(&value)
		if strings.Contains(entry, ";") {
			withParams = append(withParams, entry)
		} else {
			bare = append(bare, entry)
		}
	}
	return strings.Join(bare, ","), strings.Join(withParams, ",")
}
