package scheduler

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

// Stats is a snapshot of a scheduler. It prints as a table and marshals to JSON.
type Stats struct {
	Time time.Time `json:"time"`

	// TargetStats describes the scheduler as a whole.
	TargetStats

	// DroppedEvents counts the events that observers lost by being too slow.
	// ObserverPanics counts the events on which an observer panicked.
	DroppedEvents  uint64 `json:"dropped_events,omitempty"`
	ObserverPanics uint64 `json:"observer_panics,omitempty"`

	// ObserverFault is the value and the stack of a recent one of those panics.
	ObserverFault string `json:"observer_fault,omitempty"`

	// History is the last five minutes in intervals of 5 s, oldest first. The last interval is still
	// under way. It is nil without [IncludeHistory].
	History []Interval `json:"history,omitempty"`
}

// Interval is what happened in the whole scheduler during a few seconds.
type Interval struct {
	Start time.Time `json:"start"`

	// Started counts the attempts that started, and Refused the reports that a server was throttling.
	Started uint64 `json:"started"`
	Refused uint64 `json:"refused"`
}

// TargetStats describes the scheduler, an endpoint, a set of keys or one key. Its
// counts include everything below it, and keys that have since been dropped.
type TargetStats struct {
	Name string `json:"name"`

	// Queued counts the jobs that wait, in the queue or in backoff.
	Queued  int `json:"queued"`
	Running int `json:"running"`

	// Finished counts the jobs that resolved without an error, and Failed those that
	// resolved with one. Retried counts the attempts after which a retry was scheduled.
	// Refused counts the reports in which a server said that it was throttling.
	Finished uint64 `json:"finished"`
	Failed   uint64 `json:"failed"`
	Retried  uint64 `json:"retried"`
	Refused  uint64 `json:"refused"`

	// Weight is the [Weight] that the target's next job gives it, or else a running one. It is 0 if that is
	// the default.
	Weight float64 `json:"weight,omitempty"`

	// Shares is the unit that the targets directly below are sharing, or "starts" if every job counts
	// alike. It is empty while their jobs are so alike that they simply take turns.
	Shares string `json:"shares,omitempty"`

	// Policies is the state of the target's own policies.
	Policies []quota.State `json:"policies,omitempty"`

	// PolicyIDs has a number for each of Policies. A policy value that is attached to several targets has
	// the same number at all of them. The numbers mean nothing outside one snapshot.
	PolicyIDs []int `json:"-"`

	// Paused is set between Pause and Resume. PausedUntil is the end of a pause that
	// a server asked for, while one is under way.
	Paused      bool      `json:"paused,omitempty"`
	PausedUntil time.Time `json:"paused_until,omitzero"`

	// Hold is what keeps the next job from starting, or nil if nothing does.
	Hold *Hold `json:"hold,omitempty"`

	// BacklogEnds estimates when the last of the queued jobs will start, if no more
	// arrive. It allows for the refunds and extra charges that recent jobs have settled.
	// It is zero if no job is queued, or if some wait for Resume.
	BacklogEnds time.Time `json:"backlog_ends,omitzero"`

	// Children is the endpoints and sets of keys directly below, by name.
	Children []TargetStats `json:"children,omitempty"`

	// KeyCount is how many keys a set has, and Keys the busiest of them, busiest
	// first. See [MaxKeys].
	KeyCount int           `json:"key_count,omitempty"`
	Keys     []TargetStats `json:"keys,omitempty"`
}

// Hold is why a job cannot start.
type Hold struct {
	// Policy is the kind of policy that refuses, such as "windows". It may also be
	// "pause" for one that a server asked for, "manual pause", "running limit", "filling batch",
	// "tenant's share", or "pool" for one that has no member for the job.
	Policy string `json:"policy"`

	// Path is the names and keys that lead to the policy's target. It is empty for
	// the scheduler itself.
	Path []string `json:"path,omitempty"`

	// Limit is the one that refuses, if the policy has limits, and Unit what it counts.
	Limit quota.Limit `json:"limit,omitzero"`
	Unit  string      `json:"unit,omitempty"`

	// Until is when the job will next be considered. It is zero if that depends on
	// something other than time, such as a running job's end.
	Until time.Time `json:"until,omitzero"`

	// Fault is what keeps the policy from working, if anything does.
	Fault string `json:"fault,omitempty"`
}

// String names the policy and its target on one line, such as "windows 30/min at
// search". Like the table, it escapes what is not printable.
func (h *Hold) String() string { return (*report.Hold)(h).String() }

const (
	defaultMaxKeys = 100 // listed for each set in a snapshot
	maxKeysInTable = 10  // printed for each set, so that the table fits a screen
)

// StatsOption changes what [Scheduler.Stats] gathers.
type StatsOption func(*statsWalk)

// MaxKeys lists the n busiest keys of each set. The default is 100. Keys that are
// left out still count towards their set. A negative n panics.
func MaxKeys(n int) StatsOption {
	must(n >= 0, "MaxKeys: n is %d: it must not be negative", n)
	return func(w *statsWalk) { w.maxKeys = n }
}

// IncludeHistory fills in [Stats.History].
func IncludeHistory() StatsOption { return func(w *statsWalk) { w.wantsHistory = true } }

// Stats returns a snapshot of the scheduler. It lets jobs go on between every few
// hundred targets, so the rows of a large tree are from slightly different moments.
func (s *Scheduler) Stats(opts ...StatsOption) Stats {
	walk := statsWalk{treeWalk: treeWalk{s: s}, maxKeys: defaultMaxKeys}
	for _, opt := range opts {
		opt(&walk)
	}
	stats := Stats{Time: s.clock.Now()}
	stats.TargetStats = walk.readTree().finish(stats.Time)
	if walk.wantsHistory {
		stats.History = s.readHistory()
	}
	for _, f := range s.feeds {
		losses := f.Losses()
		stats.DroppedEvents += losses.Dropped
		stats.ObserverPanics += losses.Panics
		if losses.LastPanic != nil {
			stats.ObserverFault = losses.LastPanic.Error()
		}
	}
	return stats
}

func (s *Scheduler) readHistory() []Interval {
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	counts, lastAge := s.history.Read(s.lock.Now())
	lastStart := s.clock.Now().Add(-lastAge).Round(0) // Round(0) drops the monotonic reading
	intervals := make([]Interval, len(counts))
	for i, c := range counts {
		beforeLast := time.Duration(len(counts)-1-i) * report.IntervalLength
		intervals[i] = Interval{Start: lastStart.Add(-beforeLast), Started: c.Started, Refused: c.Refused}
	}
	return intervals
}

// Find returns the endpoint, set or listed key that path leads to from t.
func (t TargetStats) Find(path ...string) (TargetStats, bool) {
	if len(path) == 0 {
		return t, true
	}
	for _, below := range [...][]TargetStats{t.Children, t.Keys} {
		for i := range below {
			if below[i].Name == path[0] {
				return below[i].Find(path[1:]...)
			}
		}
	}
	return TargetStats{}, false
}

// String returns a table with a row for each endpoint and for the ten busiest keys
// of each set, and then the state of their policies.
func (s Stats) String() string {
	table := report.NewTable(s.Time)
	s.addRows(table, nil)
	table.AddLosses(s.DroppedEvents, s.ObserverPanics, s.ObserverFault)
	return table.String()
}

// addRows adds t, which is at path, and the targets below it to table.
func (t TargetStats) addRows(table *report.Table, path []string) {
	table.Add(report.Row{
		Path:        path,
		Queued:      t.Queued,
		Running:     t.Running,
		Finished:    t.Finished,
		Failed:      t.Failed,
		Retried:     t.Retried,
		Refused:     t.Refused,
		Weight:      t.Weight,
		Shares:      t.Shares,
		Policies:    t.Policies,
		Paused:      t.Paused,
		PausedUntil: t.PausedUntil,
		Hold:        (*report.Hold)(t.Hold),
		BacklogEnds: t.BacklogEnds,
	})
	shownKeys := t.Keys[:min(len(t.Keys), maxKeysInTable)]
	for _, below := range slices.Concat(t.Children, shownKeys) {
		below.addRows(table, append(path, below.Name))
	}
	if omitted := t.KeyCount - len(shownKeys); omitted > 0 {
		table.AddOmitted(path, omitted)
	}
}
