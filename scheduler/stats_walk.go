package scheduler

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

// statsWalk is the walk of one call of Stats. It gathers the facts from the tree, and package
// report does the arithmetic.
type statsWalk struct {
	treeWalk
	maxKeys      int
	wantsHistory bool

	ages    map[*node]report.Ages // of the running jobs at and below each node
	weights map[*node]float64     // that one of those jobs gives it

	policyIDs map[*admit.Meter]int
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
	w.policyIDs = map[*admit.Meter]int{}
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
	row.stats.PolicyIDs = w.policyIDsLocked(n)
	row.backlog = w.backlogLocked(n, now)
	if weight := cmp.Or(n.NextWeight(), w.weights[n]); weight != 1 && n.parent != nil {
		row.stats.Weight = weight
	}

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

// policyIDsLocked numbers the policies of n.
func (w *statsWalk) policyIDsLocked(n *node) (ids []int) {
	afterLocalTracker := false
	for _, link := range n.Links() {
		kind := link.Meter.Kind
		isSharedHalf := afterLocalTracker && kind.Tracks && kind.Remote
		afterLocalTracker = kind.Tracks && !kind.Remote
		if isSharedHalf {
			continue // States makes one entry of a shared Tracker's two meters
		}
		if w.policyIDs[link.Meter] == 0 {
			w.policyIDs[link.Meter] = len(w.policyIDs) + 1
		}
		ids = append(ids, w.policyIDs[link.Meter])
	}
	return ids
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
	backlog := w.backlogLocked(n, now)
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
	if unit, shares := n.SharedUnit(); shares {
		stats.Shares = cmp.Or(unit, "starts")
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

// backlogLocked returns the backlog of n, with no children yet.
func (w *statsWalk) backlogLocked(n *node, now quota.Instant) *report.Backlog {
	target := n.Backlog(now, costSampleSize)
	target.Queued = n.queuedLocked()
	target.PausedByUser = n.Suspended()
	if target.Queued == 0 {
		return report.NewBacklog(target)
	}
	members := n.Members(target, now)
	target = n.Describe(target, now)
	target.Members = members
	target.RunTime = w.ages[n].RunTime()
	if n.parent == nil {
		target.Slots = quota.Usage{Capacity: int64(w.s.runningLimit), Used: int64(n.running)}
	}
	return report.NewBacklog(target)
}

// sampleAgesLocked notes how long the running jobs have run, and their weights. If more jobs run than
// one hold of the lock should visit, it takes an even sample of them.
func (w *statsWalk) sampleAgesLocked() {
	s := w.s
	now := s.lock.Now()
	w.ages = map[*node]report.Ages{}
	w.weights = map[*node]float64{}
	attempts := s.running.allLocked()
	every := 1 + len(attempts)/stepsPerHold
	for i := 0; i < len(attempts); i += every {
		attempt := attempts[i]
		age := now.Sub(attempt.permit.Started())
		for n := range attempt.job.siteLocked().path {
			w.ages[n] = w.ages[n].With(age)
		}
		for n := range attempt.job.node.path {
			w.weights[n] = n.WeightOf(attempt.job)
		}
	}
}

// costSampleSize is how many of a queue's jobs stand for the cost of all.
const costSampleSize = 32

// nodeWithLocked returns the node that has a stage, on the path of a waiting job or of a member of its pool.
func (j *job) nodeWithLocked(stage *admit.Stage) *node {
	n := j.node
	if !n.Passes(stage) {
		for m := range j.Pool().Members {
			if m.Node.Passes(stage) {
				n = m.Owner.(*member).node
			}
		}
	}
	for &n.Stage != stage {
		n = n.parent
	}
	return n
}

// holdLocked says what keeps the next job at or below n from starting, or returns nil.
func (n *node) holdLocked(now quota.Instant) *Hold {
	obstacle, found := n.s.queues.Obstacle(&n.Node, now)
	if !found {
		return nil
	}
	namesOf := func(stage *admit.Stage) []string {
		return obstacle.Job.nodeWithLocked(stage).names()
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
