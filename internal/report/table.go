package report

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/quota"
)

// Row is one target in a [Table]. Apart from Path, its fields are those of
// scheduler.TargetStats, which documents them.
type Row struct {
	// Path is the names and keys that lead to the target. It is empty for the scheduler.
	Path []string

	Queued, Running                    int
	Finished, Failed, Retried, Refused uint64

	Weight      float64
	Shares      string
	Policies    []quota.State
	Paused      bool
	PausedUntil time.Time
	Hold        *Hold
	BacklogEnds time.Time
}

// Table prints a snapshot of a scheduler in up to three parts: the jobs of each target,
// the state of each policy, and what the observers have lost.
type Table struct {
	now time.Time

	// The lines of each part so far. A tab separates the cells of a line.
	jobs, policies, losses strings.Builder
}

const (
	jobsHeader     = "TARGET\tQUEUED\tRUNNING\tFINISHED\tFAILED\tRETRIED\tREFUSED\tBACKLOG\tHELD BY\n"
	policiesHeader = "TARGET\tPOLICY\tSTATE\n"

	indent    = "  " // for each level of the tree
	columnGap = 2    // spaces

	nothing = "-" // in a cell that does not apply
	unknown = "?"
)

// NewTable returns an empty table, which shows times as durations from now.
func NewTable(now time.Time) *Table { return &Table{now: now} }

// Add adds a target. Add the targets below it next.
func (t *Table) Add(row Row) {
	depth := len(row.Path)
	name := pathText(row.Path[max(depth-1, 0):]) // the indent stands for the rest of the path
	fmt.Fprintf(&t.jobs, "%s%s\t%d\t%d\t%d\t%d\t%d\t%d\t%s\t%s\n", strings.Repeat(indent, depth), name,
		row.Queued, row.Running, row.Finished, row.Failed, row.Retried, row.Refused, t.backlogText(&row), t.holdText(row.Hold))
	t.addPolicies(&row)
}

// AddOmitted adds a line which says that count more keys of the set at path are not shown.
func (t *Table) AddOmitted(path []string, count int) {
	// Without its empty cells, the line would split the table in two, each aligned by itself.
	emptyCells := strings.Repeat("\t", strings.Count(jobsHeader, "\t"))
	fmt.Fprintf(&t.jobs, "%s(%d more)%s\n", strings.Repeat(indent, len(path)+1), count, emptyCells)
}

// AddLosses notes the events that observers missed or panicked on, if there are any.
// fault is the text of one of the panics.
func (t *Table) AddLosses(dropped, panics uint64, fault string) {
	if dropped > 0 || panics > 0 {
		fmt.Fprintf(&t.losses, "\nobservers missed %d events and panicked on %d\n", dropped, panics)
	}
	if fault != "" {
		fmt.Fprintln(&t.losses, faultText(fault))
	}
}

// String returns the table.
func (t *Table) String() string {
	text := align(jobsHeader + t.jobs.String())
	if t.policies.Len() > 0 {
		text += "\n" + align(policiesHeader+t.policies.String())
	}
	return text + t.losses.String()
}

// align pads the cells of lines into columns, and leaves no space at the end of a line.
func align(lines string) string {
	var padded, trimmed strings.Builder
	w := tabwriter.NewWriter(&padded, 0, 0, columnGap, ' ', 0)
	fmt.Fprint(w, lines)
	_ = w.Flush() // writing to a Builder cannot fail
	for line := range strings.Lines(padded.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return trimmed.String()
}

// addPolicies adds a line for each pause, weight, limit, reading and fault of a target.
func (t *Table) addPolicies(row *Row) {
	target := pathText(row.Path)
	add := func(policy, state string) { fmt.Fprintf(&t.policies, "%s\t%s\t%s\n", target, policy, state) }
	if row.Paused {
		add("manual pause", "until Resume")
	}
	if !row.PausedUntil.IsZero() {
		add("pause", "ends in "+t.until(row.PausedUntil))
	}
	if row.Weight != 0 {
		add("weight", strconv.FormatFloat(row.Weight, 'g', -1, 64))
	}
	if row.Shares != "" {
		add("fair shares", "of "+nameText(row.Shares))
	}
	for _, p := range row.Policies {
		kind := escape(p.Policy)
		for _, usage := range p.Usage {
			add(kind+limitText(usage.Limit)+unitText(p.Unit), usageText(usage))
		}
		for _, reading := range p.Readings {
			name := kind
			if reading.Name != "" {
				name += " " + nameText(reading.Name)
			}
			add(name+unitText(reading.Unit), t.readingText(reading))
		}
		if p.Pace.Capacity > 0 {
			pace := quota.Limit{Count: p.Pace.Capacity, Per: p.Pace.Limit.Per.Round(time.Microsecond)}
			add(kind+" learned"+limitText(pace), usageText(p.Pace))
		}
		switch {
		case p.Fault != "":
			add(kind+unitText(p.Unit), "fault: "+faultText(p.Fault))
		case len(p.Usage) == 0 && len(p.Readings) == 0 && p.Pace.Capacity == 0:
			add(kind+unitText(p.Unit), nothing)
		}
	}
}

func (t *Table) backlogText(row *Row) string {
	switch {
	case !row.BacklogEnds.IsZero():
		return t.until(row.BacklogEnds)
	case row.Queued > 0:
		return unknown
	}
	return nothing
}

func (t *Table) holdText(hold *Hold) string {
	switch {
	case hold == nil:
		return nothing
	case hold.Until.IsZero():
		return hold.String()
	}
	return hold.String() + " for " + t.until(hold.Until)
}

func usageText(u quota.Usage) string {
	if u.Limit == quota.Unlimited {
		return nothing
	}
	text := fmt.Sprintf("%d of %d used", u.Used, u.Capacity)
	if u.Used > 0 && u.Left > 0 {
		text += ", more in " + durationText(u.Left)
	}
	return text
}

func (t *Table) readingText(r quota.Reading) string {
	text := unknown
	if r.HasRemaining {
		text = strconv.FormatInt(r.Remaining, 10)
	}
	if r.HasLimit {
		text += fmt.Sprintf(" of %d", r.Limit)
	}
	text += " left"
	if r.HasReset && r.ResetAt.After(t.now) {
		text += ", resets in " + t.until(r.ResetAt)
	}
	return text
}

func (t *Table) until(when time.Time) string { return durationText(when.Sub(t.now)) }
