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
		if list == "" {
			continue
		}
		for _, c := range decodeQuotaPolicies(g.name, list) {
			candidates = g.add(candidates, &c)
		}
	}

	lists := counterLists{
		limit: limits, remaining: g.values[roleRemaining], used: g.values[roleUsed],
		reset: g.values[roleReset], resetAfter: g.values[roleResetAfter], period: g.values[rolePeriod],
	}
	for n := 1; n <= maxReadings && lists.hasMore(); n++ {
		c := candidate{Reading: quota.Reading{Name: g.name}, summary: g.dialect.summary, list: g.name}
		if n > 1 {
			c.Name = numberedName(g.name, n)
		}
		if limit, ok := c.readCount(nextEntry(&lists.limit)); ok {
			c.setLimit(limit)
		}
		if remaining, ok := c.readCount(nextEntry(&lists.remaining)); ok {
			c.setRemaining(remaining)
		}
		if used, ok := c.readCount(nextEntry(&lists.used)); ok {
			c.setUsed(used)
		}
		if period, ok := g.parseWait(nextEntry(&lists.period), g.dialect.delayFormat()); ok && period.isDelay {
			c.Window = period.length
		}
		if reset, ok := g.parseReset(nextEntry(&lists.resetAfter), nextEntry(&lists.reset)); ok {
			c.setReset(g.now, reset)
		}

		if g.dialect.ZeroMeansNone && c.HasLimit && c.Limit == 0 {
			report.Unmetered = true
			continue
		}
		candidates = g.add(candidates, &c)
	}
	return candidates
}

// counterLists holds the entries of a group's headers that have not been read yet.
type counterLists struct{ limit, remaining, used, reset, resetAfter, period string }

// hasMore reports whether another quota follows. A period alone does not make one.
func (l *counterLists) hasMore() bool {
	return l.limit != "" || l.remaining != "" || l.used != "" || l.reset != "" || l.resetAfter != ""
}

// numberedName names the nth of several quotas that would otherwise share a name.
func numberedName(name string, n int) string { return name + "#" + strconv.Itoa(n) }

// parseReset reads a quota's reset from its ResetAfter entry or, failing that, its Reset entry.
func (g *group) parseReset(resetAfter, reset string) (wait, bool) {
	if w, ok := g.parseWait(resetAfter, g.dialect.delayFormat()); ok {
		return w, true
	}
	if g.dialect.ZeroMeansNone && strings.Trim(reset, "0.") == "" {
		return wait{}, false
	}
	return g.parseWait(reset, g.resetFormat)
}

// readCount reads a count such as "58". Docker Hub adds the window, as in "58;w=60", and
// readCount gives that window to the candidate.
func (c *candidate) readCount(entry string) (decimal, bool) {
	if !strings.Contains(entry, ";") {
		return parseDecimal(entry)
	}
	items := parseItems(toStructuredField(entry))
	if len(items) != 1 {
		return decimal{}, false
	}
	count, ok := asNumber(items[0].Value)
	if ok {
		c.Window = cmp.Or(c.Window, windowParam(items[0].Params))
	}
	return count, ok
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
