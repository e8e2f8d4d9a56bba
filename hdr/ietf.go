package hdr

// This file reads the IETF's RateLimit and RateLimit-Policy fields. They are structured fields
// (RFC 9651): lists of items with parameters, or dictionaries. Package httpsfv parses that syntax.

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// decodeIETF reads RateLimit together with RateLimit-Policy. From draft 8 on, both are lists, and
// their items are joined by name:
//
//	RateLimit-Policy: "std";q=240;w=60
//	RateLimit: "std";r=180;t=41
//
// In draft 7, RateLimit is a dictionary that summarises one of the quota policies.
func decodeIETF(g group) []candidate {
	quotaPolicies := decodeQuotaPolicies(g.name, g.values[roleQuotaPolicy])

	// The list form is tried first, because a list such as `std;a=5;w=3` is a valid dictionary too.
	items := parseItems(g.values[roleHeader])
	if items == nil {
		summary := decodeDictionary(&g, g.values[roleHeader])
		summary.summary = true
		return append(quotaPolicies, summary)
	}

	var candidates []candidate
	joined := make([]bool, len(quotaPolicies))
	for _, item := range items {
		name, ok := asText(item.Value)
		if !ok {
			continue
		}
		var c candidate
		c.Name = name
		if i := findQuotaPolicy(name, quotaPolicies, joined); i >= 0 {
			c = quotaPolicies[i]
			joined[i] = true
		}
		// Draft 12 renamed r to a, and t to w.
		c.setRemaining(numberParam(item.Params, "r", "a"))
		c.setReset(g.now, g.waitForNumber(numberParam(item.Params, "t", "w"), Seconds))
		c.cost = numberParam(item.Params, "c")
		candidates = append(candidates, c)
	}
	for i, c := range quotaPolicies {
		if !joined[i] {
			candidates = append(candidates, c)
		}
	}
	return candidates
}

// findQuotaPolicy returns the index of the quota policy with that name, or -1. A name is repeated
// when a quota has several partitions. The repeats are then paired in order, so one that has not
// been joined yet is preferred.
func findQuotaPolicy(name string, quotaPolicies []candidate, joined []bool) int {
	for i := range quotaPolicies {
		if quotaPolicies[i].Name == name && !joined[i] {
			return i
		}
	}
	return slices.IndexFunc(quotaPolicies, func(c candidate) bool { return c.Name == name })
}

// extraLabel matches the first string in Hugging Face's `"fixed window";"api";q=1000`, which
// makes the list malformed.
var extraLabel = regexp.MustCompile(`(^|,) *"[^"]*" *; *"`)

// decodeQuotaPolicies reads a list of items such as `"name";q=100;w=60`, or the older `100;w=60`.
// An item of the older form is named after its group and its window.
func decodeQuotaPolicies(groupName, list string) []candidate {
	if list == "" {
		return nil
	}
	items := parseItems(list)
	if items == nil {
		items = parseItems(extraLabel.ReplaceAllString(list, `$1"`))
	}
	candidates := make([]candidate, 0, len(items))
	for _, item := range items {
		var c candidate
		c.Window = windowParam(item.Params)
		limit := asNumber(item.Value)
		if limit.present {
			c.Name = cmp.Or(textParam(item.Params, "name"), nameByWindow(groupName, c.Window))
		} else {
			c.Name, _ = asText(item.Value)
			limit = numberParam(item.Params, "q")
		}
		c.setLimit(limit)
		// The unit "request" is left out, so that the candidate gets the usual spelling from its group.
		if unit := strings.ToLower(textParam(item.Params, "qu")); unit != "request" {
			c.Unit = unit
		}
		candidates = append(candidates, c)
	}
	return candidates
}

// nameByWindow names a quota that only its window distinguishes, as in "ratelimit/60s".
func nameByWindow(groupName string, window time.Duration) string {
	return groupName + "/" + strconv.FormatFloat(window.Seconds(), 'f', -1, 64) + "s"
}

// decodeDictionary reads draft 7's "limit=5, remaining=4, reset=9", and Zendesk's
// "total=5;remaining=4;resets=9". If the value is malformed, the candidate is empty.
func decodeDictionary(g *group, value string) candidate {
	dictionary, err := httpsfv.UnmarshalDictionary([]string{value})
	if err != nil {
		return candidate{}
	}
	// Zendesk's semicolons make parameters of all but its first number, so members and
	// parameters are pooled.
	pooled := httpsfv.NewParams()
	for _, key := range dictionary.Names() {
		member, _ := dictionary.Get(key)
		if item, ok := member.(httpsfv.Item); ok {
			pooled.Add(key, item.Value)
			for _, key := range item.Params.Names() {
				value, _ := item.Params.Get(key)
				pooled.Add(key, value)
			}
		}
	}

	var c candidate
	c.setLimit(numberParam(pooled, "limit", "total"))
	c.setRemaining(numberParam(pooled, "remaining"))
	c.setReset(g.now, g.waitForNumber(numberParam(pooled, "reset", "resets"), g.dialect.ResetFormat))
	return c
}

// parseItems returns up to maxReadings items of a structured list, or nil if it is malformed.
func parseItems(value string) []httpsfv.Item {
	list, err := httpsfv.UnmarshalList([]string{value})
	if err != nil {
		return nil
	}
	var items []httpsfv.Item
	for _, member := range list[:min(len(list), maxReadings)] {
		if item, ok := member.(httpsfv.Item); ok {
			items = append(items, item)
		}
	}
	return items
}

// windowParam returns the window that an item's parameters state, or 0.
func windowParam(params *httpsfv.Params) time.Duration {
	if seconds := numberParam(params, "w", "window"); seconds.isAmount() {
		return seconds.times(time.Second)
	}
	return 0
}

// numberParam returns the value of the first of keys that holds a number.
func numberParam(params *httpsfv.Params, keys ...string) decimal {
	for _, key := range keys {
		value, _ := params.Get(key)
		if n := asNumber(value); n.present {
			return n
		}
	}
	return decimal{}
}

// textParam returns the text that key holds, or "".
func textParam(params *httpsfv.Params, key string) string {
	value, _ := params.Get(key)
	text, _ := asText(value)
	return text
}

// asNumber converts a value from httpsfv. Anything but an integer or a decimal is absent.
func asNumber(value any) decimal {
	switch v := value.(type) {
	case int64:
		return decimal{whole: max(v, -v), negative: v < 0, present: true}
	case float64:
		return parseDecimal(strconv.FormatFloat(v, 'f', -1, 64))
	}
	return decimal{}
}

// asText converts a value from httpsfv, if it is a string or a token.
func asText(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case httpsfv.Token:
		return string(v), true
	}
	return "", false
}
