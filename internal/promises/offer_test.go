package promises_test

import (
	"math"
	"slices"
)

// This file checks that no job waits while it could run. That is not simply a matter of
// its own limits: a cheap job rightly waits while a policy saves up for a costly one
// ahead of it. So the checker works out, from the leaves up, which job each node puts
// forward. If the root is sure to put one forward, that job should have started.

// An offer is what a node may be putting forward for its parent's capacity. The checker
// does not follow whose turn it is, so it keeps every possibility.
type offer struct {
	jobs         []*job
	maybeNothing bool // it may be putting no job forward

	// doubtful are jobs that the node need not put forward, but that a node above may be
	// saving capacity for. One is a job that a value attached in two places refuses: the
	// other place may have used the value up after the saving began. Another is
	// an awaited job that may jump the line, and so may or may not be in it.
	doubtful []*job
}

// lowestPriority returns the priority that the offer is sure to reach.
func (o offer) lowestPriority() int {
	if o.maybeNothing {
		return math.MinInt
	}
	return slices.MinFunc(o.jobs, func(a, b *job) int { return a.Priority - b.Priority }).Priority
}

// ownOffer returns the jobs that may be first in a node's own queue.
func ownOffer(n *node) (o offer) {
	for _, j := range n.queue {
		if j.mayJumpLine {
			o.doubtful = append(o.doubtful, j)
		} else if !slices.ContainsFunc(o.jobs, func(first *job) bool { return first.precedes(j) }) {
			o.jobs = append(slices.DeleteFunc(o.jobs, j.precedes), j)
		}
	}
	o.maybeNothing = len(o.jobs) == 0
	return o
}

// offerOf returns a node's offer, given a way to ask its meters.
//
// A node chooses a job of the highest priority among its own and its children's. If its
// policies refuse that job, it offers nothing. That saves its capacity for the job, and
// holds up nobody outside it.
func (c *checker) offerOf(n *node, admits func(*meter, *job) answer) offer {
	if n.stopped(c.now) {
		return offer{maybeNothing: true}
	}
	candidates := ownOffer(n)
	priority := candidates.lowestPriority()
	for _, child := range n.children {
		o := c.offerOf(child, admits)
		candidates.jobs = append(candidates.jobs, o.jobs...)
		candidates.doubtful = append(candidates.doubtful, o.doubtful...)
		priority = max(priority, o.lowestPriority())
	}

	// ask returns the worst answer of all the node's meters, and of its unshared ones.
	ask := func(j *job) (all, unshared answer) {
		all, unshared = yes, yes
		for _, m := range n.meters {
			a := admits(m, j)
			all = min(all, a)
			if !m.shared {
				unshared = min(unshared, a)
			}
		}
		return all, unshared
	}
	result := offer{maybeNothing: priority == math.MinInt, doubtful: candidates.doubtful}
	for _, j := range candidates.doubtful {
		if all, _ := ask(j); all != yes {
			result.maybeNothing = true
		}
	}
	for _, j := range candidates.jobs {
		if j.Priority < priority {
			continue
		}
		all, unshared := ask(j)
		if all != yes {
			result.maybeNothing = true
		}
		if all != no {
			result.jobs = append(result.jobs, j)
		} else if unshared != no {
			result.doubtful = append(result.doubtful, j)
		}
	}
	return result
}

// checkNoNeedlessWait checks, at rest, that neither the scheduler nor a Limiter has a
// job that it should have started.
func (c *checker) checkNoNeedlessWait() {
	admits := func(m *meter, j *job) answer {
		a := m.admits(c.now, j)
		if m == c.runningLimit && a == no {
			c.seen["held by the running limit"]++
		}
		if c.mayBeRationed(j) {
			return min(a, maybe)
		}
		return a
	}
	for _, top := range append([]*node{c.root}, c.limiters...) {
		if o := c.offerOf(top, admits); !o.maybeNothing {
			c.must(false, "job %d waits, but could run", o.jobs[0].id)
		}
	}
}

// mayBeRationed reports whether a job, or one of a higher priority, may be waiting so that part of a window is kept for
// another tenant.
func (c *checker) mayBeRationed(j *job) bool {
	meters := slices.Clone(j.meters)
	for _, m := range j.members() {
		meters = append(meters, m.meters...)
	}
	if !slices.ContainsFunc(meters, func(m *meter) bool { return !m.isGate() }) {
		return false
	}
	ofTenants := where(c.jobs, func(other *job) bool { return other.Tenant != "" })
	return slices.ContainsFunc(ofTenants, func(held *job) bool {
		isRival := func(other *job) bool { return other.Tenant != held.Tenant || other.node != held.node }
		return (held == j || held.Priority > j.Priority) && slices.ContainsFunc(ofTenants, isRival)
	})
}

// maySaveFor reports whether a policy on a node's path may be saving up for j. A gate never
// is, since every job takes one slot.
func (c *checker) maySaveFor(j *job, path *node) bool {
	return j.state == queued && slices.ContainsFunc(path.allMeters(), func(m *meter) bool {
		return !m.isGate() && slices.Contains(j.meters, m) && m.admits(c.now, j) != yes
	})
}
