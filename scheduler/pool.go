package scheduler

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// Pool is a [Target] with one queue over several quotas, such as those of several API keys. Each member has a
// name, policies and a value. A job starts on whichever member has room for it first, and finds that
// member's value with [Pool.Chosen]. If several have room, it gets the one with room for the most jobs like it.
//
// A refusal pauses only its member, and a retry chooses again. A member whose jobs keep failing while another's
// succeed gets only one now and then, until it mends. A job fails ahead of its deadline only if
// no member could start it in time. While the pool has no members, its jobs wait.
//
// A Pool is safe for concurrent use.
type Pool[V any] struct{ pool pool }

// pool is the part of a Pool that does not depend on the type of its values.
type pool struct {
	fairq.Pool[*job]
	node   node // a Choice has none
	byName map[string]*member

	waitsAt *node // where its jobs wait. For a Choice, that is where the latest does
}

// member is one member of a pool.
type member struct {
	fairq.Member[*job]
	pool  *pool
	node  *node
	value any // a V
}

// Parent is where a pool can be made: a [*Scheduler] or an [*Endpoint].
type Parent interface {
	Target
	endpoint() *Endpoint
}

func (s *Scheduler) endpoint() *Endpoint { return &s.root }
func (e *Endpoint) endpoint() *Endpoint  { return e }

// NewPool returns an empty pool under parent, whose policies apply to its jobs too. It panics if parent
// has a child of that name.
func NewPool[V any](parent Parent, name string) *Pool[V] {
	above := &parent.endpoint().node
	p := &Pool[V]{pool{byName: map[string]*member{}}}
	above.s.lock.Lock()
	defer above.s.lock.Unlock() // the panic below is the caller's, and changes nothing
	must(above.childLocked(name) == nil, "NewPool %q: the name is taken", name)
	_ = above.prepare(&p.pool.node, name, endpointNode, nil) // only a policy can make it fail
	p.pool.node.ensureChildrenLocked().pool = &p.pool
	p.pool.waitsAt = &p.pool.node
	above.adoptLocked(&p.pool.node)
	return p
}

func (p *Pool[V]) scheduler() *Scheduler                     { return p.pool.node.s }
func (p *Pool[V]) nodeLocked(context.Context) (*node, error) { return &p.pool.node, nil }

// Add adds a member, which may take the jobs that are waiting. Members that share a policy value share that
// quota. The name appears in statistics, logs and saved state, and the value in none of them. Add panics
// if the pool has a member of that name.
func (p *Pool[V]) Add(name string, value V, ps ...policy.Policy) {
	p.pool.add(name, &member{value: value}, ps)
}

// AddFallback is [Pool.Add] for a member that takes only jobs which would otherwise wait for longer than
// after, counting the time that they have waited and the queue ahead of them. It panics if after is negative.
func (p *Pool[V]) AddFallback(name string, value V, after time.Duration, ps ...policy.Policy) {
	must(after >= 0, "AddFallback %q: after is %v: it must not be negative", name, after)
	p.pool.add(name, &member{Member: fairq.Member[*job]{Fallback: true, After: after}, value: value}, ps)
}

func (p *pool) add(name string, m *member, ps []policy.Policy) {
	m.pool = p
	m.node = new(node)
	m.Node = &m.node.Node
	m.Owner = m
	m.Record = new(fairq.Record)
	// The boundary keeps a refusal that is global for one credential from pausing the others.
	err := p.node.prepare(m.node, name, endpointNode, policy.Chain(policy.Boundary(), policy.Chain(ps...)))
	must(err == nil, "adding %q to a pool: %v", name, err)

	s := p.node.s
	s.lock.Lock()
	defer s.lock.Unlock() // the panic below is the caller's, and changes nothing
	must(p.node.childLocked(name) == nil, "adding %q to a pool: the name is taken", name)
	p.node.adoptLocked(m.node)
	p.byName[name] = m
	p.Add(&m.Member)
	p.changedLocked()
}

// Remove takes a member out of the pool, if there is one of that name. Its running jobs go on. Waiting jobs
// that cost too much for every other member fail, so to replace a member, add the new one first.
func (p *Pool[V]) Remove(name string) { p.pool.remove(name) }

func (p *pool) remove(name string) {
	s := p.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	m := p.byName[name]
	if m == nil {
		return
	}
	delete(p.byName, name)
	p.Remove(&m.Member)
	p.node.children.byName.Delete(name)
	m.node.Leave()
	p.changedLocked()
}

// changedLocked has the waiting jobs, and the parents that await them, look at the members again.
func (p *pool) changedLocked() {
	s := p.node.s
	s.queues.PoolChanged(&p.node.Node)
	for _, j := range p.node.Jobs() {
		j.partyLocked().Queued()
	}
	s.workers.Dispatch()
}

// Chosen returns the value of the member that a job is running on. ctx must be that job's context, or
// descend from it. Otherwise Chosen returns the zero value.
func (p *Pool[V]) Chosen(ctx context.Context) (value V) {
	s := p.scheduler()
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	// The innermost job counts even if it has finished, since its context outlives it.
	jobs := slices.AppendSeq([]*job{jobctx.JobOf[*job](ctx)}, jobctx.Unfinished[*job](ctx))
	for _, j := range jobs {
		if m := p.pool.memberOfLocked(j); m != nil {
			value, _ = m.value.(V) // which fails only for a nil interface
			break
		}
	}
	return value
}

// ChosenFor is [Pool.Chosen] for a reservation.
func (p *Pool[V]) ChosenFor(r *Reservation) (value V) {
	s := p.scheduler()
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if m := p.pool.memberOfLocked(&r.own.job); m != nil {
		value, _ = m.value.(V)
	}
	return value
}

// memberOfLocked returns the member of this pool on which a job last started, or nil. j may be nil.
func (p *pool) memberOfLocked(j *job) *member {
	if j == nil || j.node.s != p.node.s || j.options == nil {
		return nil
	}
	if m := j.options.member; m != nil && m.pool == p {
		return m
	}
	return nil
}

// Pool implements [fairq.Job].
func (j *job) Pool() *fairq.Pool[*job] { return &j.options.pool.Pool }

// notePoolLocked gives a job that is about to wait at n, the node of to, its pool. That is the choice of a Movable, or the
// pool of that node, or none.
func (j *job) notePoolLocked(n *node, to Target) {
	p := n.poolLocked()
	if m, ok := to.(*Movable); ok && m.choice != nil {
		p = &m.choice.pool
		p.waitsAt = n
	}
	if p != nil {
		o := j.ensureOptionsLocked(n.s)
		o.pool = p
		o.QueuedAt = &n.Stage
	} else if o := j.options; o != nil {
		o.pool = nil
		o.QueuedAt = nil
	}
}

// poolLocked returns the pool whose members run the jobs that wait at n, or nil.
func (n *node) poolLocked() *pool {
	if n.children == nil {
		return nil
	}
	return n.children.pool
}

// chooseMemberLocked picks the member for a pool's job that the queues have just found free to start.
func (j *job) chooseMemberLocked() *member { return j.node.s.queues.Choose(j).Owner.(*member) }

// outcomeAtMember returns what an attempt that has ended with err shows of its member.
func (a *attempt) outcomeAtMember(err error) fairq.Outcome {
	switch {
	case admit.Matches(err, context.Canceled), a.throttled.Load():
		return fairq.Inconclusive
	case err != nil, a.blamesMember:
		return fairq.Failed
	}
	return fairq.Succeeded
}

// lendingSiteLocked returns the member at whose gates a pool's waiting job is to borrow slots, or nil if there is no
// member. lenders is nearest first. Any other member may still start the job first. In order of preference, it is:
//
//   - one that has room, if the job lacks only a slot above the pool, which a lender has;
//   - that of its nearest lender, since one further up may be at work, or have lent its slot already;
//   - the one that could start it soonest.
func (j *job) lendingSiteLocked(lenders iter.Seq[*admit.Stage]) (best *node) {
	var bestAt quota.Instant
	var bestDistance int
	stages := slices.Collect(lenders)
	for m := range j.Pool().Members {
		if !m.Fallback && j.needsOnlyLoanAboveLocked(m.Node, stages) {
			return m.Owner.(*member).node
		}
		at, _ := j.node.s.queues.ReadyAt(j, m.Node, slices.Collect(m.Node.SlotMeters))
		distance := slices.IndexFunc(stages, func(s *admit.Stage) bool { return s.Passes(&m.Node.Stage) })
		if distance < 0 || at == quota.Forever {
			distance = len(stages)
		}
		if best == nil || distance < bestDistance || distance == bestDistance && at < bestAt {
			best, bestAt, bestDistance = m.Owner.(*member).node, at, distance
		}
	}
	return best
}

// needsOnlyLoanAboveLocked reports whether a member has room for the job, which lacks only slots that its lenders have above the pool.
func (j *job) needsOnlyLoanAboveLocked(member *fairq.Node[*job], lenders []*admit.Stage) bool {
	s := j.node.s
	isReady := func(slotless []*admit.Meter) bool {
		at, _ := s.queues.ReadyAt(j, member, slotless)
		return at <= s.lock.Latest()
	}
	lendable := slices.DeleteFunc(slices.Collect(j.node.SlotMeters), func(m *admit.Meter) bool {
		return !slices.ContainsFunc(lenders, func(lender *admit.Stage) bool { return lender.Has(m) })
	})
	if !isReady(lendable) {
		return false
	}
	lacksPlace := s.lending.Limit.Free() <= 0
	return lacksPlace || !isReady(nil) // or it needs no loan at all
}
