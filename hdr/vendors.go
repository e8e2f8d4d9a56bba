package hdr

// This file reads the headers whose syntax belongs to one or two vendors.

import (
	"slices"
	"strings"
	"time"
)

// decodeRiot reads Riot's two lists of "count:seconds", one of limits and one of use, such as
// "100:120,20:1" and "4:1,63:120". Their order may differ, so entries are joined by window.
func decodeRiot(g group) []candidate {
	var candidates []candidate
	for _, role := range [...]role{roleLimit, roleUsed} {
		for _, entry := range splitEntries(g.values[role]) {
			count, seconds := parsePair(entry, ":")
			if !count.present || seconds.negative || seconds.whole == 0 {
				continue
			}
			window := seconds.times(time.Second)
			i := slices.IndexFunc(candidates, func(c candidate) bool { return c.Window == window })
			if i < 0 {
				i = len(candidates)
				candidates = append(candidates, candidate{})
			}
			c := &candidates[i]
			c.Name = nameByWindow(g.name, window)
			c.Window = window
			if role == roleLimit {
				c.setLimit(count)
			} else if count.ceil() >= c.Used { // if a window is listed twice, the higher use is safer
				c.setUsed(count)
			}
		}
	}
	return candidates
}

// decodeFractions reads "used/limit", as in Shopify's "13/40" and Salesforce's
// "api-usage=25/5000; per-app-api-usage=17/250(appName=sync)".
func decodeFractions(g group) []candidate {
	var candidates []candidate
	for _, entry := range splitEntries(strings.ReplaceAll(g.values[roleHeader], ";", ",")) {
		var c candidate
		fraction, _, _ := strings.Cut(entry, "(")
		if name, rest, isNamed := strings.Cut(fraction, "="); isNamed {
			c.Name = g.name + "/" + strings.ToLower(strings.TrimSpace(name))
			fraction = rest
		}
		used, limit := parsePair(fraction, "/")
		if used.isAmount() && limit.present {
			c.setUsed(used)
			c.setLimit(limit)
			candidates = append(candidates, c)
		}
	}
	return candidates
}

// decodeZendesk reads "total=5; remaining=4; resets=9".
func decodeZendesk(g group) []candidate {
	value := toStructuredField(strings.TrimSuffix(g.values[roleHeader], ";"))
	return []candidate{decodeDictionary(&g, value)}
}

// toStructuredField repairs a vendor's value that resembles a structured field, but may have
// capitals, or spaces around its parameters. The IETF's own fields are never repaired, because
// the standard says to ignore them if they are malformed.
func toStructuredField(value string) string {
	params := strings.Split(strings.ToLower(value), ";")
	for i, param := range params {
		key, number, hasValue := strings.Cut(param, "=")
		params[i] = strings.TrimSpace(key)
		if hasValue {
			params[i] += "=" + strings.TrimSpace(number)
		}
	}
	return strings.Join(params, ";")
}

// decodeAzureResource reads a list of "name;remaining", as in "Microsoft.Compute/HighCostGet3Min;107".
func decodeAzureResource(g group) []candidate {
	var candidates []candidate
	for _, entry := range splitEntries(g.values[roleHeader]) {
		name, count, _ := strings.Cut(entry, ";")
		var c candidate
		c.Name = g.name + "/" + strings.TrimSpace(name)
		c.setRemaining(parseDecimal(strings.TrimSpace(count)))
		candidates = append(candidates, c)
	}
	return candidates
}

// parsePair reads the numbers on either side of separator.
func parsePair(entry, separator string) (first, second decimal) {
	before, after, _ := strings.Cut(entry, separator)
	return parseDecimal(strings.TrimSpace(before)), parseDecimal(strings.TrimSpace(after))
}
