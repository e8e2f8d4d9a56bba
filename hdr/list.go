package hdr

// This file joins and splits the lists that header values hold.

import (
	"slices"
	"strings"
	"time"
)

// joinLines returns the lines of a repeated header as one comma-separated value. It returns ""
// if that would be longer than maxValueBytes.
func joinLines(lines []string) string {
	size := len(lines) - 1 // the commas
	for _, line := range lines {
		size += len(line)
		if size > maxValueBytes {
			return ""
		}
	}
	if len(lines) == 1 {
		return strings.TrimSpace(lines[0])
	}
	return strings.Trim(strings.Join(lines, ","), ", \t")
}

// nextEntry removes the first entry from a comma-separated list and returns it. A comma does
// not separate entries if it is in quotes, or follows the weekday of a date, as in "Fri, 01 Jan".
func nextEntry(list *string) string {
	if *list == "" {
		return ""
	}
	entry, rest := cutEntry(*list)
	*list = rest
	return strings.TrimSpace(entry)
}

func firstEntry(list string) string { return nextEntry(&list) }

// cutEntry splits a list around the comma that ends its first entry.
func cutEntry(list string) (entry, rest string) {
	quoted := false
	for i := 0; i < len(list); i++ {
		switch list[i] {
		case '"':
			quoted = !quoted
		case '\\':
			if quoted {
				i++ // skip the escaped character
			}
		case ',':
			if !quoted && !isWeekday(strings.TrimSpace(list[:i])) {
				return list[:i], list[i+1:]
			}
		}
	}
	return list, ""
}

// isWeekday reports whether s names a day of the week, as "Fri" and "Friday" do.
func isWeekday(s string) bool {
	for weekday := time.Sunday; weekday <= time.Saturday; weekday++ {
		name := weekday.String()
		if strings.EqualFold(s, name) || strings.EqualFold(s, name[:len("Fri")]) {
			return true
		}
	}
	return false
}

// splitEntries splits a header's value at each comma, with no regard for quotes or dates. It
// returns at most maxReadings entries.
func splitEntries(value string) []string {
	entries := splitCommas(value)
	return entries[:min(len(entries), maxReadings)]
}

// splitCommas returns the parts of a comma-separated list, trimmed, and without the blank ones.
func splitCommas(list string) []string {
	var parts []string
	for part := range strings.SplitSeq(list, ",") {
		part = strings.TrimSpace(part)
		if part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

// containsFold reports whether list has s, in any letter case.
func containsFold(list []string, s string) bool {
	return slices.ContainsFunc(list, func(element string) bool { return strings.EqualFold(element, s) })
}
