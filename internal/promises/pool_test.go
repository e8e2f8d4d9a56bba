package promises_test

import (
	"slices"
	"time"
)

// This file checks pools. To the rest of the checker a pool is a node with one meter, which stands in
// for all its members. The checks here are those that concern a single member.

// A pool is the checker's view of one.
type pool struct {
	node    *node
	members []*member
	queues  []*node // its own node, and those of its batchers
	standIn *meter
}

// A member has a node whose parent is its pool's. One that is removed and added again has a new node,
// and so no pause, but the same meters.
type member struct {
	memberSpec
	*node
	failures int
}

// noteEndAtMember gives up on a script once a member may be failing. The scheduler's own tests cover that.
func (c *checker) noteEndAtMember(r *run) {
	const leastEvidence = 5
	for _, m := range c.members {
		switch {
		case m == nil, m.node != r.site, r.batch != nil:
		case r.ends != succeeds:
			m.failures++
			c.lostTrack = c.lostTrack || m.failures >= leastEvidence
		}
	}
}

func (c *checker) addPools() {
	for i, at := range c.script.Places {
		if at.Pool {
			p := &pool{node: c.find(i, nil)}
			p.standIn = &meter{standsIn: p.admits}
			p.serve(p.node)
			c.pools = append(c.pools, p)
		}
	}
	c.members = make([]*member, len(c.script.Members))
	for i, m := range c.script.Members {
		if !m.Absent {
			c.addMember(i)
		}
	}
}

// serve has the members take the jobs that wait at n.
func (p *pool) serve(n *node) {
	n.pool = p
	n.meters = append(n.meters, p.standIn)
	p.queues = append(p.queues, n)
}

func (c *checker) addMember(i int) {
	spec := c.script.Members[i]
	p := c.find(spec.Pool, nil).pool
	m := &member{memberSpec: spec, node: c.newNode(p.node, memberName(i), place{Values: spec.Values})}
	c.members[i] = m
	p.members = append(p.members, m)
	p.standIn.shared = p.standIn.shared || m.sharesValue()
	if len(p.waiting()) > 0 {
		c.seen["member added while jobs wait"]++
	}
}

func (c *checker) removeMember(i int) {
	p := c.find(c.script.Members[i].Pool, nil).pool
	p.members = slices.DeleteFunc(p.members, func(m *member) bool { return m == c.members[i] })
	c.members[i] = nil
	if len(p.waiting()) > 0 {
		c.seen["member removed while jobs wait"]++
	}
}

func (p *pool) waiting() (jobs []*job) {
	for _, n := range p.queues {
		jobs = append(jobs, n.queue...)
	}
	return jobs
}

// admits is the best answer of the members. Whether a fallback is due is judged apart.
func (p *pool) admits(at time.Duration, j *job) answer {
	best := no
	for _, m := range p.members {
		a := m.admits(at, j)
		if m.Fallback {
			a = min(a, maybe)
		}
		best = max(best, a)
	}
	return best
}

func (m *member) admits(at time.Duration, j *job) answer {
	if m.stopped(at) {
		return no
	}
	worst := yes
	for _, own := range m.meters {
		worst = min(worst, own.admits(at, j))
	}
	return worst
}

func (m *member) couldTake(j *job) bool { return j.couldPass(m.meters) }

func (m *member) sharesValue() bool {
	return slices.ContainsFunc(m.meters, func(own *meter) bool { return own.shared })
}

// members returns those of j's pool, if it has one.
func (j *job) members() []*member {
	if j.node.pool == nil {
		return nil
	}
	return j.node.pool.members
}

// takers returns the members that could take j.
func (j *job) takers() []*member {
	return where(j.members(), func(m *member) bool { return m.couldTake(j) })
}

func where[T any](all []T, matches func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !matches(v) })
}

func every[T any](all []T, matches func(T) bool) bool {
	return !slices.ContainsFunc(all, func(v T) bool { return !matches(v) })
}

// siteOf returns where a job that starts at a target is charged, given the member that it was told of.
func (c *checker) siteOf(j *job, target *node, chosen int) *node {
	if target.pool == nil {
		return target
	}
	c.must(chosen != none && slices.Contains(j.members(), c.members[chosen]), "job %d started on no member of its pool", j.id)
	m := c.members[chosen]
	c.seen[string(j.Call)+" started on a member"]++
	if m.Fallback {
		c.seen["started on a fallback"]++
	}
	if slices.ContainsFunc(j.members(), func(other *member) bool { return other.stopped(c.now) }) {
		c.seen["started beside a paused member"]++
	}
	return m.node
}

// metersAt returns the meters that j is charged to if it starts at site.
func (j *job) metersAt(site *node) []*meter {
	meters := where(j.meters, func(m *meter) bool { return m.standsIn == nil })
	if j.node.pool != nil {
		meters = append(meters, site.meters...)
	}
	return meters
}

// markOvertakers takes the jobs of a pool out of the usual order if some member may pass over one of them:
// a fallback, or a member that could never take it. checkOrderAtMembers still holds them to an order.
func (c *checker) markOvertakers() {
	for _, p := range c.pools {
		waiting := p.waiting()
		inOrder := every(p.members, func(m *member) bool { return !m.Fallback && every(waiting, m.couldTake) })
		for _, j := range waiting {
			j.mayJumpLine = j.mayJumpLine || !inOrder
			// A pool that has had to wait for a slot has lost its turn among its siblings.
			heldUp := slices.ContainsFunc(j.gates(), func(g *gate) bool { return g.mayHaveBeenFull(c.now, c.moment) })
			if heldUp || !inOrder {
				j.node.markChanged(c.moment)
			}
		}
	}
}

// checkOrderAtMembers checks that an ordinary member takes the first job that it ever could.
func (c *checker) checkOrderAtMembers(starts []*job) {
	for _, j := range starts {
		i := slices.IndexFunc(j.members(), func(m *member) bool { return m.node == j.lastRun().site })
		if i < 0 || j.members()[i].Fallback || j.mayHaveJumpedAhead() {
			continue
		}
		for _, left := range j.node.queue {
			if c.queuedBeforeStart(left, j) && !left.urgent && left.precedes(j) {
				c.must(!j.members()[i].couldTake(left), "job %d overtook job %d at its member", j.id, left.id)
				c.seen["passed a job that its member could never take"]++
			}
		}
	}
}

// checkMembersNotIdle checks, at rest, that no member has room for a job that it should have taken.
func (c *checker) checkMembersNotIdle() {
	for _, p := range c.pools {
		if len(p.waiting()) == 0 || !c.pathClear(p.node) {
			continue
		}
		for _, m := range p.members {
			takeable := where(p.waiting(), m.couldTake)
			due := where(takeable, func(j *job) bool { return c.isDue(j, m) && !c.mayBeRationed(j) })
			// A fallback may be saving up for any job, and another member only for one that is first in its queue.
			mayWaitFor := func(j *job) bool {
				isBehind := func(other *job) bool { return other.node == j.node && !j.urgent && other.precedes(j) }
				hasRoom := m.admits(c.now, j) == yes && c.filled(j) == yes
				return !hasRoom && (m.Fallback || !slices.ContainsFunc(takeable, isBehind))
			}
			if len(due) > 0 && !slices.ContainsFunc(takeable, mayWaitFor) {
				c.must(false, "job %d waits, but %s could start it", due[0].id, m.name)
			}
		}
	}
}

// isDue reports whether j has waited for long enough that m must take it.
func (c *checker) isDue(j *job, m *member) bool { return c.now >= j.queuedAt+m.After }

// pathClear reports whether nothing on the path from n holds up any job, or is saving for one.
func (c *checker) pathClear(n *node) bool {
	policyHolds := func(m *meter) bool { return m.standsIn == nil && c.holdsUpSome(m) }
	return !n.pathStopped(c.now) && !slices.ContainsFunc(n.allMeters(), policyHolds)
}

// holdsUpSome reports whether m may be refusing some queued job.
func (c *checker) holdsUpSome(m *meter) bool {
	atMember := func(at *member) bool { return slices.Contains(at.meters, m) }
	return slices.ContainsFunc(c.jobs, func(j *job) bool {
		mayPay := slices.Contains(j.meters, m) || slices.ContainsFunc(j.members(), atMember)
		return j.state == queued && mayPay && m.admits(c.now, j) != yes
	})
}

// checkFallbacksNeeded checks that no job which a fallback takes in this moment would surely have started
// on an ordinary member within the fallback's After. It is called before the moment's starts and ends.
func (c *checker) checkFallbacksNeeded(events []event) {
	var starting []*job
	for _, e := range ofKind(events, started) {
		starting = append(append(starting, c.jobs[e.Job]), c.jobs[e.Job].items...)
	}
	for _, e := range ofKind(events, started) {
		if e.Other == none || c.members[e.Other] == nil || !c.members[e.Other].Fallback {
			continue
		}
		j := c.jobs[e.Job]
		if j.Call == batchCall {
			j = j.items[0] // The others only fill the batch.
		}
		// A reservation that is retried at once may come back into the queue within the moment.
		mayComeBack := func(other *job) bool {
			return other.node.pool == j.node.pool && other.state != done && len(other.Attempts) > 1 && other.Backoff == 0
		}
		if j.state != queued || slices.ContainsFunc(c.jobs, mayComeBack) {
			continue
		}
		inLine := where(c.jobs, func(other *job) bool {
			isBehind := other.node == j.node && j.precedes(other) && !other.urgent && !slices.Contains(starting, other)
			return other.node.pool == j.node.pool && other.state == queued && !isBehind
		})
		// The library forecasts from the costs of the first few jobs.
		const sampled = 8
		if len(inLine) > sampled && !every(inLine, func(other *job) bool { return other.requests() == j.requests() && other.Tokens == j.Tokens }) {
			continue
		}
		by := max(c.now, j.queuedAt+c.members[e.Other].After-1)
		for _, m := range j.members() {
			c.must(m.Fallback || !m.startsAllBy(by, inLine), "a fallback took job %d, which %s would have started in time", j.id, m.name)
		}
		if by > c.now {
			c.seen["fallback took a job ahead of time"]++
		}
	}
}

// startsAllBy reports whether the member alone is sure to have room for all the jobs by a given time.
func (m *member) startsAllBy(at time.Duration, jobs []*job) bool {
	if m.stopped(at) || m.sharesValue() || !every(jobs, m.couldTake) {
		return false
	}
	return every(m.meters, func(own *meter) bool {
		if own.isGate() {
			g := own.gate()
			return g.count(func(h *hold) bool { return g.busy(h, at) })+len(jobs) <= g.slots
		}
		var total int64
		for _, j := range jobs {
			total += own.costOf(j)
		}
		// The library's forecast expects later jobs to settle as earlier ones did.
		return !own.chargedExtra && own.fits(at, total) == yes
	})
}
