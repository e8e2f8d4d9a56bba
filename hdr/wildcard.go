package hdr

// This file works out a quota's unit and window from the names of its headers.

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

// windowWords and unitWords are the words in a wildcard that tell a quota's window and its unit.
var (
	windowWords = map[string]time.Duration{
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hourly": time.Hour,
		"d": day, "day": day, "daily": day,
		"week": 7 * day, "month": 30 * day, "year": year,
	}
	unitWords = []string{"tokens", "complexity", "credits", "points", "bytes", "images", concurrentRequests}
)

// describe sets the group's name, unit and window from its dialect and its wildcard. For example,
// the wildcard "tokens-per-minute" gives the unit "tokens" and a window of one minute.
func (g *group) describe() {
	g.name = g.dialect.Name
	g.unit = cmp.Or(g.dialect.Unit, quota.Requests)
	g.window = g.dialect.Window
	if g.wildcard == "" {
		return
	}
	g.name += "/" + g.wildcard

	unit := g.wildcard
	if rest, window := cutWindow(g.wildcard); window > 0 {
		unit = rest
		g.window = window
	}
	// Any other word, such as "user" or "endpoint", says whose requests are counted.
	namesAUnit := slices.ContainsFunc(unitWords, func(word string) bool { return strings.Contains(unit, word) })
	if g.dialect.Unit == "" && namesAUnit {
		g.unit = unit
	}
}

// cutWindow removes a window such as "-per-minute", "-5-minutes" or "10s" from the end of a
// wildcard. The window is 0 if there is none.
func cutWindow(wildcard string) (rest string, window time.Duration) {
	rest, word := cutTrailing(wildcard, "abcdefghijklmnopqrstuvwxyz")
	if len(word) > len("sec") {
		word = strings.TrimSuffix(word, "s") // it is a plural, and not the "s" of "10s" or "ms"
	}
	rest, number := cutTrailing(strings.TrimSuffix(rest, "-"), digits)
	count, err := strconv.ParseUint(cmp.Or(number, "1"), 10, 16)
	length, ok := windowWords[word]
	if !ok || err != nil {
		return wildcard, 0
	}
	rest = strings.TrimSuffix(rest, "-")
	rest = strings.TrimSuffix(rest, "-per")
	return rest, decimal{whole: int64(count)}.times(length)
}

// cutTrailing splits s before the run of characters from set that ends it.
func cutTrailing(s, set string) (head, tail string) {
	head = strings.TrimRight(s, set)
	return head, s[len(head):]
}
