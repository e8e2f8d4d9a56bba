package scheduler

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/admit"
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

	// Policies is the state of the target's own policies.
	Policies []quota.State `json:"policies,omitempty"`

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
	// "pause" for one that a server asked for, "manual pause" or "running limit".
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

// Stats returns a snapshot of the scheduler. It lets jobs go on between every few
// hundred targets, so the rows of a large tree are from slightly different moments.
func (s *Scheduler) Stats(opts ...StatsOption) Stats {
	walk := statsWalk{treeWalk: treeWalk{s: s}, maxKeys: defaultMaxKeys}
	for _, opt := range opts {
		opt(&walk)
	}
	stats := Stats{Time: s.clock.Now()}
	stats.TargetStats = walk.readTree().finish(stats.Time)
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

// statsWalk is the walk of one call of Stats. It gathers the facts from the tree, and package
// report does the arithmetic.
type statsWalk struct {
	treeWalk
	maxKeys int
	ages    map[*node]report.Ages // of the running jobs at and below each node
}

// statsRow is a node's stats without its estimate. An estimate depends on the node's
// siblings and ancestors, so it must wait until the whole tree has been read.
type statsRow struct {
	stats   TargetStats
	backlog *report.Backlog
	below   []*statsRow
	isSet   bool // whether the rows below are keys
}

// readTree returns the row of the root, with all the others below it.
func (w *statsWalk) readTree() *statsRow {
	w.s.lock.Lock()
	defer w.s.lock.UnlockOrCrash()
	w.sampleAgesLocked()
	return w.readLocked(&w.s.root.node)
}

// finish returns the stats of r and the rows below it, with their estimates.
func (r *statsRow) finish(now time.Time) TargetStats {
	stats := r.stats
	if wait, known := r.backlog.Estimate(); known {
		stats.BacklogEnds = now.Add(wait).Round(0) // Round(0) drops the monotonic reading
	}
	var below []TargetStats
	for _, row := range r.below {
		below = append(below, row.finish(now))
	}
	if r.isSet {
		stats.Keys = below
	} else {
		slices.SortFunc(below, func(a, b TargetStats) int { return strings.Compare(a.Name, b.Name) })
		stats.Children = below
	}
	return stats
}

// readLocked returns the row of n, with those below it.
func (w *statsWalk) readLocked(n *node) *statsRow {
	now := w.s.lock.Now()
	row := &statsRow{stats: n.statsLocked(now), isSet: n.kind == setNode}
	row.backlog = w.backlogLocked(n, now, row.stats.Policies)

	if row.isSet {
		w.readKeysLocked(n, row)
		return row
	}
	for child := range w.childrenLocked(n) {
		below := w.readLocked(child)
		row.backlog.AddChild(below.backlog)
		row.below = append(row.below, below)
	}
	return row
}

// readKeysLocked fills in the row of a set. Every key counts towards the set's estimate,
// but only the busiest get rows, which cost much more to read.
func (w *statsWalk) readKeysLocked(set *node, row *statsRow) {
	if w.maxKeys == 0 && row.stats.Queued == 0 {
		return
	}
	busiest := report.Busiest[*node]{Size: w.maxKeys}
	for key := range w.childrenLocked(set) {
		resolved := key.totals.succeeded + key.totals.failed
		busiest.Add(report.Key[*node]{Node: key, Name: key.name, Unresolved: int(key.pins), Resolved: resolved})
		w.addBacklogLocked(row.backlog, key)
	}
	var listed []report.Key[*node]
	w.unlocked(func() { listed = busiest.Sorted() })
	for _, key := range listed {
		stillInTree := set.childLocked(key.Name) == key.Node
		if stillInTree {
			below := w.readLocked(key.Node)
			below.backlog.SetParent(row.backlog) // the loop above has already counted it
			row.below = append(row.below, below)
		}
		w.stepLocked()
	}
}

// addBacklogLocked adds to parent the backlog of n, with all that is below n.
func (w *statsWalk) addBacklogLocked(parent *report.Backlog, n *node) {
	if n.queuedLocked() == 0 {
		return
	}
	now := w.s.lock.Latest()
	backlog := w.backlogLocked(n, now, n.States(now))
	for child := range w.childrenLocked(n) {
		w.addBacklogLocked(backlog, child)
	}
	parent.AddChild(backlog)
}

// The functions below read the nodes, their queues and the running jobs.

// queuedLocked counts the jobs at and below n that are queued or in backoff. A job whose key is
// being built counts too.
func (n *node) queuedLocked() int { return int(n.pins - n.running) }

// statsLocked returns n's stats, apart from its estimate and the rows below it.
func (n *node) statsLocked(now quota.Instant) TargetStats {
	stats := TargetStats{
		Name:     n.name,
		Queued:   n.queuedLocked(),
		Running:  int(n.running),
		Finished: n.totals.succeeded,
		Failed:   n.totals.failed,
		Retried:  n.totals.retried,
		Refused:  n.totals.refused,
		Paused:   n.Suspended(),
		Hold:     n.holdLocked(now),
	}
	if n.PausedUntil() > now {
		stats.PausedUntil = n.PausedUntil().Time()
	}
	if len(n.Links()) > 0 {
		stats.Policies = n.States(now)
		report.Detach(stats.Policies, now.Time())
	}
	if n.kind == setNode && n.children != nil {
		stats.KeyCount = n.children.byName.Len()
	}
	return stats
}

// backlogLocked returns the backlog of n, with no children yet. policies is the state of
// n's own policies.
func (w *statsWalk) backlogLocked(n *node, now quota.Instant, policies []quota.State) *report.Backlog {
	target := report.Target{Now: now.Time(), Queued: n.queuedLocked(), PausedByUser: n.Suspended()}
	if target.Queued == 0 {
		return report.NewBacklog(target)
	}
	target.Costs = n.sampleCostsLocked()
	target.Policies = policies
	target.CostRatios = n.CostRatios()
	target.PauseLeft = max(n.PausedUntil().Sub(now), 0)
	target.RunTime = w.ages[n].RunTime()
	if n.parent == nil {
		target.Slots = quota.Usage{Capacity: int64(w.s.runningLimit), Used: int64(n.running)}
	}
	return report.NewBacklog(target)
}

// sampleAgesLocked notes how long the running jobs have run. If more jobs run than one hold
// of the lock should visit, it takes an even sample of them.
func (w *statsWalk) sampleAgesLocked() {
	s := w.s
	now := s.lock.Now()
	w.ages = map[*node]report.Ages{}
	attempts := s.running.allLocked()
	every := 1 + len(attempts)/stepsPerHold
	for i := 0; i < len(attempts); i += every {
		attempt := attempts[i]
		age := now.Sub(attempt.permit.Started())
		for n := range attempt.job.node.path {
			w.ages[n] = w.ages[n].With(age)
		}
	}
}

// costSampleSize is how many of a queue's jobs stand for the cost of all. Reading every
// job would hold the lock for as long as the queue is.
const costSampleSize = 32

// sampleCostsLocked returns the stated costs of a few jobs, from the queue that is next to
// be served at or below n. It returns nil if none of them states a cost.
func (n *node) sampleCostsLocked() [][]quota.Cost {
	var sample [costSampleSize][]quota.Cost
	size, anyStated := 0, false
	for j := range n.Upcoming {
		if j.options != nil && j.options.Costs != nil {
			sample[size] = j.options.Costs
			anyStated = true
		}
		size++
		if size == costSampleSize {
			break
		}
	}
	if !anyStated {
		return nil
	}
	return slices.Clone(sample[:size])
}

// holdLocked says what keeps the next job at or below n from starting, or returns nil.
func (n *node) holdLocked(now quota.Instant) *Hold {
	obstacle, found := n.s.queues.Obstacle(&n.Node, now)
	if !found {
		return nil
	}
	namesOf := func(stage *admit.Stage) []string {
		above := obstacle.Job.node
		for &above.Stage != stage {
			above = above.parent
		}
		return above.names()
	}
	switch {
	case obstacle.Suspended != nil:
		return &Hold{Policy: "manual pause", Path: namesOf(obstacle.Suspended)}
	case obstacle.NoRoom:
		return &Hold{Policy: "running limit"}
	}

	refusal := obstacle.Refusal
	limited := refusal.Limited(now)
	hold := &Hold{Policy: limited.Policy, Path: namesOf(refusal.Stage), Limit: limited.Limit}
	if refusal.Meter != nil && !refusal.Paused {
		hold.Unit = limited.Unit
	}
	if limited.Wait > 0 && refusal.Answer != quota.Never {
		hold.Until = limited.Until
	}
	if limited.Cause != nil {
		hold.Fault = limited.Cause.Error()
	}
	return hold
}
