package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Movable is a [Target] that stands for another, for a request whose quota is a guess
// until the server has answered. It serves one request at a time: give it to [Reserve]
// and to each [Reservation.Retry]. [Move] then corrects the guess at any point.
type Movable struct {
	s *Scheduler

	// The scheduler's lock guards these.
	to     Target
	choice *choice // nil unless it has been given to a Choice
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
		// Finding a node may have released the lock, and let a Move or a change of choice in.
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
// any request under way that is in a [Choice].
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
	j.addRunningLocked(-1)
	j.repinLocked(to)
	j.addRunningLocked(1)
}

// repinLocked makes another node the job's target.
func (j *job) repinLocked(to *node) {
	j.moveToSiteLocked(to)
	if j.atTenant() {
		j.leaveTenantLocked()
	}
	j.node = to
	if j.options.hasTenant {
		j.joinTenantLocked()
	}
}
