package fairq

import (
	"cmp"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

// This file answers questions about the jobs that wait. It changes no queue.

// head returns the job that is next at or below n, whether or not it may start, or nil.
func (n *Node[J]) head() J {
	var none J
	for q := n.queue; q != nil; q = q.children.Front() {
		if j := q.best(); j != none {
			return j
		}
	}
	return none
}

// WeightOf returns the weight that a job at or below n gives it against its siblings.
func (n *Node[J]) WeightOf(j J) float64 { return costAndWeightAt(j, n).weight }

// NextWeight is WeightOf for the job that is next at or below n, or the weight of n's tenants. It is 0 if no job waits.
func (n *Node[J]) NextWeight() float64 {
	var none J
	if j := n.head(); j != none {
		return cmp.Or(n.queue.tenantsWeight(), n.WeightOf(j))
	}
	return 0
}

// SharedUnit returns the unit that the siblings below n are sharing. shares is false if they simply take turns.
func (n *Node[J]) SharedUnit() (unit string, shares bool) {
	if n.ledger == nil || n.queue == nil {
		return admit.Starts, false
	}
	return n.ledger.scarcity.Unit(), true
}

// Backlog describes the jobs that wait at or below n, but none of the policies. It takes their costs from a sample of its
// own queue, or else of the next to be served, since reading every job would hold the lock for as long as the queue is.
func (n *Node[J]) Backlog(now quota.Instant, sampleSize int) report.Target {
	var none J
	backlog := report.Target{Now: now.Time(), Queued: int(n.Waiting)}
	head := n.head()
	if head == none {
		return backlog
	}
	if options := head.Options(); options != nil && options.Batch != nil {
		backlog.BatchSize = options.Batch.Most
	}
	backlog.Weight = n.NextWeight()
	backlog.SharedUnit, _ = n.SharedUnit()
	if own := n.Front(); own != none {
		head = own
	}
	sampled := 0
	for j := range head.Node().queue.jobs.All {
		if options := j.Options(); options != nil && options.Costs != nil {
			backlog.Costs = append(backlog.Costs, options.Costs)
		}
		sampled++
		if sampled == sampleSize {
			break
		}
	}
	if backlog.Costs != nil {
		backlog.Costs = append(backlog.Costs, make([][]quota.Cost, sampled-len(backlog.Costs))...)
	}
	return backlog
}

// Describe returns a backlog with the policies and the pause of n.
func (n *Node[J]) Describe(backlog report.Target, now quota.Instant) report.Target {
	backlog.Policies = n.States(now)
	backlog.CostRatios = n.CostRatios()
	backlog.PauseLeft = max(n.PausedUntil().Sub(now), 0)
	return backlog
}

// Members describes the pool of the first job whose target is n. It returns nil if there is none.
func (n *Node[J]) Members(backlog report.Target, now quota.Instant) (members report.Members) {
	var none J
	if n.queue == nil {
		return nil
	}
	if first := n.queue.front(); first != none && isPooled(first.Options()) && targetOf(first) == n {
		for _, m := range withOwnQuota(first.Pool().tiers) {
			members = append(members, m.describe(n, backlog, now))
		}
	}
	return members
}

// describe returns what the member would make of a backlog that waits at queuedAt.
func (m *Member[J]) describe(queuedAt *Node[J], backlog report.Target, now quota.Instant) report.Member {
	member := report.Member{After: m.After}
	backlog.RunTime = m.runTime
	for n := m.Node; !queuedAt.Passes(&n.Stage); n = n.parent {
		member.Path = append(member.Path, n.Describe(backlog, now))
	}
	return member
}

// Obstacle is what keeps a job from starting.
type Obstacle[J any] struct {
	// Job is the job that is held. It may be one that goes ahead of the job that was asked about.
	Job J

	// One of these is set: a stage on the job's path whose node is suspended, the longest refusal
	// on that path, or the host's lack of room.
	Suspended *admit.Stage
	Refusal   *admit.Refusal
	NoRoom    bool
}

// Obstacle returns what keeps the next job at or below n from starting, if anything does.
func (t *Tree[J]) Obstacle(n *Node[J], now quota.Instant) (o Obstacle[J], found bool) {
	var none J
	j := n.head()
	if j == none {
		return o, false
	}
	if at := j.Node().suspendedAt(); at != nil {
		return Obstacle[J]{Job: j, Suspended: &at.Stage}, true
	}
	if !t.check(j, now) {
		return Obstacle[J]{Job: j, Refusal: t.longestRefusal()}, true
	}
	// Its own policies agree, but a queue above may be saving capacity for another job.
	for q := j.Node().queue; q != nil; q = q.parent {
		if q.blocked() && !t.check(q.blockedFor, now) {
			return Obstacle[J]{Job: q.blockedFor, Refusal: t.longestRefusal()}, true
		}
	}
	return Obstacle[J]{Job: j, NoRoom: true}, t.host.FreePlaces(j) <= 0
}

// longestRefusal returns a copy of the refusal in the latest denial that says most about the wait.
func (t *Tree[J]) longestRefusal() *admit.Refusal {
	hold, certain := t.denial.Hold, t.denial.Certain
	if certain.Answer != quota.Yes && (certain.At > hold.At || hold.At == quota.Forever) {
		return &certain
	}
	return &hold
}

// LacksSlot reports whether m, which is on the path from n, would admit a job if only it had a slot.
func (t *Tree[J]) LacksSlot(j J, n *Node[J], m *admit.Meter) bool {
	OpenAt(&t.permit, j, n)
	return t.permit.LacksSlot(t.lock.Latest(), m)
}

// ReadyAt returns when the path from n should next be asked about a job, if that needed no slot at the given meters. That is
// the present if they agree, and Forever if they name no time. eased, unless it is nil, is raised when it may be sooner.
func (t *Tree[J]) ReadyAt(j J, n *Node[J], slotless []*admit.Meter) (at quota.Instant, eased *admit.Signal) {
	if n.suspendedAt() != nil {
		return quota.Forever, &t.resumed
	}
	request := admit.NewRequest()
	if options := j.Options(); options != nil {
		request = options.Request
	}
	request.Slotless = slotless
	now := t.lock.Latest()
	t.permit.Open(&n.Stage, &request)
	if t.permit.Check(now, &t.denial) || t.denial.Hold.Answer == quota.Pending {
		return now, nil
	}
	if t.denial.Hold.Answer == quota.Never {
		return quota.Forever, nil
	}
	refusal := t.longestRefusal()
	if refusal.Meter != nil {
		eased = refusal.Meter.Freed()
	}
	return refusal.At, eased
}
