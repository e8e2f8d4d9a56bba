package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/fairq"
)

// Choice is the targets at any of which a request may start, such as one for each of several credentials. It does for a
// transport what a [Pool] does for jobs, by the same rules, but its candidates are any targets and can be replaced. Any
// number of requests may share one. It is safe for concurrent use.
type Choice[V any] struct{ choice choice }

// Candidate is one target of a [Choice].
type Candidate[V any] struct {
	Target Target

	// Value is what [Choice.ChosenFor] returns for a request that starts there.
	Value V

	// Excluded means that it takes no requests for now. Its keys are not dropped meanwhile.
	Excluded bool

	// BackSoon means that the exclusion is about to end, so no request fails early for want of it.
	BackSoon bool
}

// choice is the part of a Choice that does not depend on the type of its values.
type choice struct {
	s *Scheduler

	// The scheduler's lock guards these.
	pool    pool // of the members that have a node and are not excluded
	members []*candidateMember
	inUse   bool // a request may be waiting, so the members' nodes must be kept up to date
}

// candidateMember is a candidate as a member of a pool. It keeps its node, if it has one, in the tree.
type candidateMember struct {
	member
	target             Target
	excluded, backSoon bool
	nodeOf             Target // the target whose node it has: at first, that of the candidate that it replaced
}

// NewChoice returns a choice with no candidates, for targets of the scheduler that parent belongs to.
func NewChoice[V any](parent Parent) *Choice[V] { return &Choice[V]{choice{s: parent.scheduler()}} }

// Set replaces the candidates, also for the requests that are waiting. Each must be an endpoint or a key, and must not
// be or lie above the target at which those wait. If one is a key that cannot be built, the requests that arrive fail,
// and those that are waiting do without it.
// Candidates with equal room take turns, beginning with the first.
//
// The candidates' keys stay in the scheduler until they are replaced, so call Set with none when the choice is no longer
// needed.
func (c *Choice[V]) Set(candidates ...Candidate[V]) {
	members := make([]*candidateMember, len(candidates))
	for i, candidate := range candidates {
		must(candidate.Target != nil, "Set: a candidate has no target")
		must(candidate.Target.scheduler() == c.choice.s, "Set: a candidate belongs to another scheduler")
		m := &candidateMember{target: candidate.Target, excluded: candidate.Excluded, backSoon: candidate.BackSoon}
		m.pool = &c.choice.pool
		m.value = candidate.Value
		m.Owner = &m.member
		members[i] = m
	}
	c.choice.set(members)
}

func (c *choice) set(members []*candidateMember) {
	c.s.lock.Lock()
	defer c.s.lock.UnlockOrCrash()
	for i, old := range c.members {
		if i < len(members) {
			members[i].succeed(old)
		} else if old.node != nil {
			old.node.releaseLocked()
		}
	}
	c.members = members
	if !c.inUse {
		return // the first request builds the keys, on its own goroutine
	}
	_ = c.updateLocked(context.Background()) // the next request reports an error
}

// updateLocked brings the pool into step with the members, and has the waiting requests look at it again.
func (c *choice) updateLocked(ctx context.Context) error {
	err := c.findNodesLocked(ctx)
	c.fillPoolLocked()
	c.s.queues.Reconsider()
	c.s.lock.Later(&c.s.workers)
	return err
}

// succeed gives m the node and the turn of the member that it replaces. That one is left as it is, since requests under
// way still refer to it.
func (m *candidateMember) succeed(old *candidateMember) {
	m.Member = old.Member
	m.Owner = &m.member
	m.node = old.node
	m.nodeOf = old.nodeOf
}

// readyLocked makes the choice, which may be nil, ready for a request. It may release the lock meanwhile.
func (c *choice) readyLocked(ctx context.Context) error {
	if c == nil || c.inUse && c.firstStaleLocked(nil) == nil {
		return nil
	}
	if c.inUse {
		return c.updateLocked(ctx)
	}
	err := c.findNodesLocked(ctx) // no request waits, so none need look again
	c.fillPoolLocked()
	c.inUse = err == nil
	return err
}

// firstStaleLocked returns a member that does not have the node of its candidate, and is not one of skipped, or nil.
func (c *choice) firstStaleLocked(skipped []*candidateMember) *candidateMember {
	for _, m := range c.members {
		if m.nodeOf != m.target && !slices.Contains(skipped, m) {
			return m
		}
	}
	return nil
}

// findNodesLocked gives each member the node of its candidate, and returns the first error of those that it could not.
// Building a key releases the lock, and may let a Set in.
func (c *choice) findNodesLocked(ctx context.Context) (firstErr error) {
	var unbuilt []*candidateMember
	for m := c.firstStaleLocked(unbuilt); m != nil; m = c.firstStaleLocked(unbuilt) {
		n, err := m.target.nodeLocked(ctx)
		if err != nil {
			unbuilt = append(unbuilt, m)
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		if !slices.Contains(c.members, m) {
			continue
		}
		n.keepLocked()
		if m.node != nil {
			m.node.releaseLocked()
		}
		m.node = n
		m.Node = &n.Node
		m.Record = n.recordLocked()
		m.nodeOf = m.target
	}
	return firstErr
}

// recordLocked returns how requests have fared at n as a candidate. The node keeps that, since a transport's choices may
// each last for only one request.
func (n *node) recordLocked() *fairq.Record {
	children := n.ensureChildrenLocked()
	if children.record == nil {
		children.record = new(fairq.Record)
	}
	return children.record
}

func (c *choice) fillPoolLocked() {
	c.pool.Pool = fairq.Pool[*job]{}
	for _, m := range c.members {
		if m.nodeOf == m.target && !m.excluded {
			c.pool.Add(&m.Member)
		}
		if m.excluded && m.backSoon {
			c.pool.ExpectsMember = true
		}
	}
}

// Add makes m's target only the place where its request waits. The request is charged, paused and counted at whichever
// candidate has room for it first. Requests that wait at one target keep their order, and the first holds up the rest.
//
// A request is in one choice at a time. One that is waiting keeps its place when it goes from one to another.
func (c *Choice[V]) Add(m *Movable) {
	must(c.choice.s == m.s, "Add: the request belongs to another scheduler")
	m.setChoice(&c.choice)
}

// LeaveChoice undoes [Choice.Add]. [Move] can then correct where an attempt under way is charged.
func (m *Movable) LeaveChoice() { m.setChoice(nil) }

func (m *Movable) setChoice(c *choice) {
	s := m.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	m.choice = c
	if !m.queuedLocked() {
		return
	}
	err := c.readyLocked(context.Background())
	switch j := m.job; {
	case m.choice != c, !m.queuedLocked(): // while a key was being built
	case err != nil:
		j.failLocked(err)
	case c != nil && j.options.pool != nil:
		j.notePoolLocked(j.targetLocked(), m)
		s.queues.PoolSwapped(j)
	default:
		m.requeueLocked(j.targetLocked())
	}
	s.workers.Dispatch()
}

// ChosenFor returns the Value of the candidate at which a request started, or the zero value if it started at none. That is
// a candidate of its former choice, if it started just before it was added to this one.
func (c *Choice[V]) ChosenFor(r *Reservation) (value V) {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	if m := r.own.options.member; m != nil && m.pool.byName == nil { // a Pool's members have names
		value, _ = m.value.(V)
	}
	return value
}
