package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

// Keys, quotas' names and faults can come from strangers. The functions here put each on
// one line of printable text, so that none can forge a row or send a terminal a command.

// Hold is why a job cannot start. It has the fields of scheduler.Hold, which documents
// them, so a pointer to one converts to a pointer to the other.
type Hold struct {
	Policy string
	Path   []string
	Limit  quota.Limit
	Unit   string
	Until  time.Time
	Fault  string
}

// String names the policy and its target, such as "windows 30/min at search".
func (h *Hold) String() string {
	text := escape(h.Policy) + limitText(h.Limit) + unitText(h.Unit)
	if len(h.Path) > 0 {
		text += " at " + pathText(h.Path)
	}
	if h.Fault != "" {
		text += " (" + faultText(h.Fault) + ")"
	}
	return text
}

// limitText returns text such as " 10/min" to follow a policy's name, or none for a zero limit.
func limitText(limit quota.Limit) string {
	if limit.Count <= 0 {
		return ""
	}
	return " " + limit.String()
}

// unitText returns text such as " in tokens" to follow a limit, or none for requests.
func unitText(unit string) string {
	if unitOrRequests(unit) == quota.Requests {
		return ""
	}
	return " in " + nameText(unit)
}

// pathText returns text such as "api/tenant/acme", or "(all)" for the scheduler itself.
func pathText(path []string) string {
	if len(path) == 0 {
		return "(all)"
	}
	names := make([]string, len(path))
	for i, name := range path {
		names[i] = nameText(name)
	}
	return strings.Join(names, "/")
}

// longestName is how many characters of a name are shown, so that one long key does not
// push the other columns off the screen.
const longestName = 48

// nameText shortens a name, and quotes it if it could be taken for something else: for
// two cells, for a path, or for a note such as "(all)".
func nameText(name string) string {
	shortened := fmt.Sprintf("%.*s", longestName, name)
	text := escape(shortened)
	ambiguous := name == "" || strings.ContainsAny(shortened, " /(")
	if ambiguous || text != shortened {
		text = `"` + text + `"`
	}
	if len(shortened) < len(name) {
		text += "..."
	}
	return text
}

// faultText returns a fault's first line, which leaves out the stack of a panic.
func faultText(fault string) string {
	first, _, _ := strings.Cut(fault, "\n")
	return strings.ReplaceAll(escape(first), `\"`, `"`)
}

// escape writes what is not printable as Go would in a string literal.
func escape(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// durationText rounds a duration for reading: a long one to seconds, and a short one to
// milliseconds. One that has already passed is 0s.
func durationText(d time.Duration) string {
	const long = 10 * time.Second
	if d >= long {
		return d.Round(time.Second).String()
	}
	return max(d, 0).Round(time.Millisecond).String()
}
