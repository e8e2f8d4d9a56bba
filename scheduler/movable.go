package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/quota"
)

// Movable is a [Target] that stands for another, for a request whose quota is a guess
// until the server has answered. It serves one request at a time: give it to [Reserve]
// and to each [Reservation.Retry]. [Move] then corrects the guess at any point.
type Movable struct {
	s *Scheduler

	// The scheduler's lock guards these.
	to     Target
	choice *Choice // set by Choose
	job    *job    // the latest attempt, or nil
	err    error   // set by Cancel

	estimates []quota.Cost

	// interrupt ends a wait that comes before an attempt is queued: its backoff, the wait
	// for room, or the wait to be charged to the job that it is inside. It may be nil.
	interrupt func(error)
}

// NewMovable returns a target that stands for to until it is moved.
func NewMovable(to Target) *Movable { return &Movable{s: to.scheduler(), to: to} }

func (m *Movable) scheduler() *Scheduler { return m.s }

func (m *Movable) nodeLocked(ctx context.Context) (*node, error) {
	for {
		if err := m.choice.readyLocked(ctx); err != nil {
			return nil, err
		}
		to, choice := m.to, m.choice
		n, err := to.nodeLocked(ctx)
		// Finding a node may have released the lock, and let a Move or a Choose in.
		if err != nil || m.to == to && m.choice == choice && (choice == nil || choice.inUse) {
			return n, cmp.Or(err, m.err)
		}
	}
}

// Cancel fails the request with err if it is waiting, and any later attempt at it.
// An attempt that is under way goes on.
func (m *Movable) Cancel(err error) {
	must(err != nil, "Cancel: err is nil")
	m.s.lock.Lock()
	defer m.s.lock.UnlockOrCrash()
	m.err = err
	if m.interrupt != nil {
		m.interrupt(err)
	}
	if m.atNodeLocked() {
		m.job.withdrawLocked(err)
	}
}

// Estimate gives the request costs that the transport has worked out, in the units for which it
// has none yet. They are marked as [quota.Cost.Estimated]. An attempt that is under way has been
// charged already, so they count for it only at the policies that a later [Move] has it join.
// A negative cost or an empty unit panics.
func (m *Movable) Estimate(costs ...quota.Cost) {
	if len(costs) == 0 {
		return
	}
	estimates := make([]quota.Cost, len(costs))
	for i, cost := range costs {
		var err error
		estimates[i], err = admit.NewCost(cost.Unit, cost.N)
		must(err == nil, "Estimate: %v", err)
		estimates[i].Estimated = true
	}
	s := m.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	m.estimates = admit.WithMissing(m.estimates, estimates)
	j := m.job
	if j == nil {
		return
	}
	j.options.Costs = admit.WithMissing(j.options.Costs, estimates)
	switch j.phase {
	case queued:
		s.queues.NoteCosts(j.Options())
	case running:
		j.attemptLocked().permit.AddCosts(estimates)
	}
}

// onCancelLocked has interrupt called, under the lock, if to is a Movable that is cancelled
// from now on. It returns the error of one that has been already.
func onCancelLocked(to Target, interrupt func(error)) error {
	m, ok := to.(*Movable)
	if !ok {
		return nil
	}
	if m.err == nil {
		m.interrupt = interrupt
	}
	return m.err
}

// Move makes each of ms stand for to, which must belong to their scheduler, in one step.
//
// Requests that are waiting join the back of the queue there, in the order in which they
// came, except that a retry keeps its age. Those that are under way are refunded by the
// policies that they leave and charged to the ones that they join, whether or not those
// have room; their answers go there. If to is a key that cannot be built, they all stay
// where they are for this attempt. If it is a pool, those that are under way do, and so does
// any request under way that has a [Choice].
func Move(to Target, ms ...*Movable) {
	s := to.scheduler()
	for _, m := range ms {
		must(m.s == s, "Move: the target belongs to another scheduler")
	}
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	for _, m := range ms {
		m.to = to
	}
	if !slices.ContainsFunc(ms, (*Movable).atNodeLocked) {
		return // there is nothing to move yet, so no key need be built
	}
	n, err := to.nodeLocked(context.Background())
	if err != nil {
		return
	}
	n.pinLocked()
	defer n.unpinLocked()

	var waiting []*Movable
	for _, m := range ms {
		movedAgain := m.to != to // while the key was being built
		switch j := m.job; {
		case movedAgain, !m.atNodeLocked(), j.siteLocked() == n:
		case j.phase == running && (n.poolLocked() != nil || m.choice != nil): // n is only a place to wait
		case j.phase == running:
			j.moveRunningLocked(n)
		default:
			waiting = append(waiting, m)
		}
	}
	slices.SortFunc(waiting, func(a, b *Movable) int { return cmp.Compare(a.job.options.Arrival, b.job.options.Arrival) })
	for _, m := range waiting {
		if m.queuedLocked() { // it may have been given twice, and have failed on arriving
			m.requeueLocked(n)
		}
	}
	s.workers.Dispatch()
}

func (m *Movable) queuedLocked() bool { return m.job != nil && m.job.phase == queued }

// requeueLocked takes a waiting request to the back of the queue at n.
func (m *Movable) requeueLocked(n *node) {
	m.s.queues.Remove(m.job)
	m.job.repinLocked(n)
	m.job.notePoolLocked(n, m)
	m.s.queues.Push(m.job)
}

// atNodeLocked reports whether the request is at an endpoint or key, waiting or under way.
func (m *Movable) atNodeLocked() bool {
	return m.job != nil && (m.job.phase == queued || m.job.phase == running)
}

func (j *job) moveRunningLocked(to *node) {
	j.attemptLocked().permit.Move(to.s.lock.Now(), &to.Stage)
	for n := range j.siteLocked().path {
		n.running--
	}
	j.repinLocked(to)
	for n := range to.path {
		n.running++
	}
}

// repinLocked makes another node the job's.
func (j *job) repinLocked(to *node) {
	j.moveToSiteLocked(to)
	j.node = to
}

// Choice is the targets at any of which a request may start, such as one for each of several credentials. It does for a
// transport what a [Pool] does for jobs, by the same rules, but its candidates are any targets and can be replaced. Any
// number of requests may share one: see [Movable.Choose]. It is safe for concurrent use.
type Choice struct {
	s *Scheduler

	// The scheduler's lock guards these.
	pool    pool // of the members that have a node and are not excluded
	members []*candidateMember
	inUse   bool // a request may be waiting, so the members' nodes must be kept up to date
}

// Candidate is one target of a [Choice].
type Candidate struct {
	Target Target

	// Value is what [Reservation.Chosen] returns for a request that starts there.
	Value any

	// Excluded means that it takes no requests for now. Its keys are not dropped meanwhile.
	Excluded bool

	// BackSoon means that the exclusion is about to end, so no request fails early for want of it.
	BackSoon bool
}

// candidateMember is a candidate as a member of a pool. It keeps its node, if it has one, in the tree.
type candidateMember struct {
	member
	Candidate
	nodeOf Target // the target whose node it has. That of the candidate before it, until its own has been found
}

// NewChoice returns a choice with no candidates, for targets of the scheduler that parent belongs to.
func NewChoice(parent Parent) *Choice { return &Choice{s: parent.scheduler()} }

// Set replaces the candidates, also for the requests that are waiting. Each must be an endpoint or a key, and must not
// be or lie above the target at which those wait. If one is a key that cannot be built, the requests that arrive fail.
// Candidates with equal room take turns, beginning with the first.
//
// The candidates' keys stay in the scheduler until they are replaced, so call Set with none when the choice is no longer
// needed.
func (c *Choice) Set(candidates ...Candidate) {
	members := make([]*candidateMember, len(candidates))
	for i, candidate := range candidates {
		must(candidate.Target != nil, "Set: a candidate has no target")
		must(candidate.Target.scheduler() == c.s, "Set: a candidate belongs to another scheduler")
		members[i] = &candidateMember{Candidate: candidate}
	}
	c.s.lock.Lock()
	defer c.s.lock.UnlockOrCrash()
	for i, old := range c.members {
		if i < len(members) {
			members[i].member = old.member // a copy, since requests under way still refer to the old one
			members[i].nodeOf = old.nodeOf
		} else if old.node != nil {
			old.node.releaseLocked()
		}
	}
	for _, m := range members {
		m.Owner = &m.member
		m.value = m.Value
	}
	c.members = members
	if !c.inUse {
		return // the first request builds the keys, on its own goroutine
	}
	_ = c.findNodesLocked(context.Background()) // the next request reports an error
	c.fillPoolLocked()
	c.s.queues.Reconsider()
	c.s.workers.Dispatch()
}

// readyLocked makes the choice, which may be nil, ready for a request. It may release the lock meanwhile.
func (c *Choice) readyLocked(ctx context.Context) error {
	if c == nil || c.inUse && c.firstStaleLocked() == nil {
		return nil
	}
	if err := c.findNodesLocked(ctx); err != nil {
		return err
	}
	c.inUse = true
	c.fillPoolLocked()
	return nil
}

// firstStaleLocked returns a member that does not have the node of its candidate, or nil.
func (c *Choice) firstStaleLocked() *candidateMember {
	for _, m := range c.members {
		if m.nodeOf != m.Target {
			return m
		}
	}
	return nil
}

// findNodesLocked gives each member the node of its candidate. Building a key releases the lock, and may let a Set in.
func (c *Choice) findNodesLocked(ctx context.Context) error {
	for m := c.firstStaleLocked(); m != nil; m = c.firstStaleLocked() {
		n, err := m.Target.nodeLocked(ctx)
		if err != nil {
			return err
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
		m.nodeOf = m.Target
	}
	return nil
}

func (c *Choice) fillPoolLocked() {
	c.pool.Pool = fairq.Pool[*job]{}
	for _, m := range c.members {
		if m.nodeOf == m.Target && !m.Excluded {
			c.pool.Add(&m.Member)
		}
		if m.Excluded && m.BackSoon {
			c.pool.ExpectsMember = true
		}
	}
}

// Choose makes m's target only the place where the request waits. It is charged, paused and counted at whichever
// candidate of c has room for it first, which [Reservation.Chosen] then names. Requests that wait at one target keep
// their order, and the first of them holds up the rest.
//
// A waiting request keeps its place if it goes from one choice to another. A nil c ends the choosing, so that [Move]
// can correct where an attempt under way is charged.
func (m *Movable) Choose(c *Choice) {
	s := m.s
	must(c == nil || c.s == s, "Choose: the choice belongs to another scheduler")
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
		j.options.pool = &c.pool
		s.queues.PoolSwapped(j)
	default:
		m.requeueLocked(j.node)
	}
	s.workers.Dispatch()
}

// Chosen returns the Value of the [Candidate] at which the request started, or that of the member if its target was a
// [Pool]. Otherwise it returns nil.
func (r *Reservation) Chosen() any {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	if m := r.own.options.member; m != nil {
		return m.value
	}
	return nil
}
