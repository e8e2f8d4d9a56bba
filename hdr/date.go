package hdr

import (
	"net/http"
	"strings"
	"time"
)

// minuteLayout is ISO 8601 without seconds.
const minuteLayout = "2006-01-02T15:04Z07:00"

// dateLayouts are the forms of date that servers send. They spell out GMT and UTC, because with
// a layout of "MST", time.Parse would take a zone that it does not know for UTC.
var dateLayouts = []string{
	time.RFC3339, minuteLayout, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00",
	"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700",
	"Monday, 02-Jan-06 15:04:05 GMT", "Monday, 02-Jan-06 15:04:05 UTC", time.ANSIC,
}

// parseDate reads a date in any of dateLayouts and in any letter case. It also returns what the
// date's last digit is worth.
func parseDate(s string) (date time.Time, rounding time.Duration, ok bool) {
	if date, ok := parseHTTPDate(s); ok {
		return date, time.Second, true
	}
	s = strings.ToUpper(s)
	for _, layout := range dateLayouts {
		date, err := time.Parse(layout, s)
		if err != nil {
			continue
		}
		if layout == minuteLayout {
			return date, time.Minute, true
		}
		_, afterPoint, _ := strings.Cut(s, ".")
		places := len(afterPoint) - len(strings.TrimLeft(afterPoint, digits))
		return date, lastDigitWorth(time.Second, places), true
	}
	return time.Time{}, 0, false
}

// parseHTTPDate reads the form of date that nearly every server sends, as in
// "Fri, 01 Jan 2027 00:00:00 GMT". The weekday adds nothing, so it is skipped and may be misspelt.
func parseHTTPDate(s string) (time.Time, bool) {
	const weekday = len("Fri")
	if len(s) != len(http.TimeFormat) {
		return time.Time{}, false
	}
	date, err := time.Parse(http.TimeFormat[weekday:], s[weekday:])
	return date, err == nil
}
