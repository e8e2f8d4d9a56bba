package promises_test

import (
	"cmp"
	"slices"
)

// This file checks the order in which jobs start. A job that may jump the line, because
// it can borrow a slot, has no place in that order.

// checkQueueOrder checks the promise that, within a queue, the highest priority starts
// first and then the oldest.
func (c *checker) checkQueueOrder(starts []*job) {
	for _, j := range starts {
		for _, left := range j.node.queue {
			if c.queuedBeforeStart(left, j) && !left.mayJumpLine {
				c.must(!left.precedes(j), "job %d overtook job %d", j.id, left.id)
				c.seen["order in a queue"]++
			}
		}
	}
}

// queuedBeforeStart reports whether left, which is queued, is sure to have been so
// already when j started in this moment.
func (c *checker) queuedBeforeStart(left, j *job) bool {
	// A reservation's caller puts it back in the queue, and races with the start of j.
	if len(left.runs) > 0 && left.Call == reserveCall {
		return left.movedIn < c.moment
	}
	return left.joinedIn < c.moment || left.olderThan(j)
}

// A source competes for a node's capacity. It is one of the node's children with all
// that is below it, or else the node's own queue.
type source struct {
	*node
	own bool
}

func (s source) holds(j *job) bool {
	if s.own {
		return j.node == s.node
	}
	return slices.Contains(slices.Collect(j.node.path), s.node)
}

// A turn is an unbroken wait of one source at one priority. It lists the siblings that
// have been served during the wait, none of which may be served again.
type turn struct {
	priority int
	served   map[source]bool
}

// checkSiblingOrder checks, at n and below it, the promise that siblings go by priority,
// and then take turns if their jobs cost the same. shares_test.go checks other costs.
func (c *checker) checkSiblingOrder(n *node, starts []*job) {
	sources := []source{{n, true}}
	for _, child := range n.children {
		sources = append(sources, source{child, false})
		c.checkSiblingOrder(child, starts)
	}
	takeTurns := len(starts) > 0 && c.costsAreEqual(source{node: n})
	for _, waiting := range sources {
		t := c.turnOf(waiting)
		if t == nil {
			continue
		}
		for _, j := range starts {
			i := slices.IndexFunc(sources, func(s source) bool { return s.holds(j) })
			if i < 0 {
				continue
			}
			c.must(j.Priority >= t.priority, "job %d overtook a higher priority at %s", j.id, waiting.name)
			c.seen["order among siblings"]++
			if j.Priority == t.priority && takeTurns {
				c.seen["turns among siblings"]++
				c.must(!t.served[sources[i]], "job %d took a second turn ahead of %s", j.id, waiting.name)
				t.served[sources[i]] = true
			}
		}
	}
}

// costsAreEqual reports whether all the jobs that s has ever had state the same costs, and
// none of them can have settled.
func (c *checker) costsAreEqual(s source) bool {
	var first *job
	for _, j := range c.jobs {
		if !s.holds(j) {
			continue
		}
		first = cmp.Or(first, j)
		if j.requests() != first.requests() || j.Tokens != first.Tokens || j.Tenant != "" || j.Weight != 0 {
			return false
		}
	}
	return !slices.ContainsFunc(c.script.Steps, func(st step) bool { return st.Kind == settleStep })
}

// turnOf returns the wait that s is in. It returns nil unless s is sure to have offered
// a job, of one known priority, all through this moment.
func (c *checker) turnOf(s source) *turn {
	o, changedIn := ownOffer(s.node), s.ownChangedIn
	if !s.own {
		o, changedIn = c.offerOf(s.node, c.admittedThroughout), s.changedIn
	}
	priority := o.lowestPriority()
	mixed := slices.ContainsFunc(o.jobs, func(j *job) bool { return j.Priority > priority })
	if o.maybeNothing || changedIn == c.moment || mixed {
		delete(c.turns, s)
		return nil
	}
	t := c.turns[s]
	if t == nil || t.priority != priority {
		t = &turn{priority, map[source]bool{}}
		c.turns[s] = t
	}
	return t
}

// admittedThroughout is yes if m cannot have refused j at any time in this moment. It is
// never yes for a value that is attached in two places, where no order is promised.
func (c *checker) admittedThroughout(m *meter, j *job) answer {
	if m.shared || m.isGate() && m.gate().mayHaveBeenFull(c.now, c.moment) {
		return maybe
	}
	return m.admits(c.now, j)
}
