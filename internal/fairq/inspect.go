package fairq

import (
	"github.com/sluice/sluice/internal/admit"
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

// Upcoming yields the job that is next at or below n, and the others that wait at the same node.
func (n *Node[J]) Upcoming(yield func(J) bool) {
	var none J
	if head := n.head(); head != none {
		head.Node().queue.jobs.All(yield)
	}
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

// LacksSlot reports whether m, which is on a job's path, would admit the job if only it had a slot.
func (t *Tree[J]) LacksSlot(j J, m *admit.Meter) bool {
	Open(&t.permit, j)
	return t.permit.LacksSlot(t.lock.Latest(), m)
}

// ReadyAt returns when a job's policies should next be asked, if it needed no slot at the given meters. That is
// the present if they agree, and Forever if they name no time. eased, unless it is nil, is raised when it may be sooner.
func (t *Tree[J]) ReadyAt(j J, slotless []*admit.Meter) (at quota.Instant, eased *admit.Signal) {
	if j.Node().suspendedAt() != nil {
		return quota.Forever, &t.resumed
	}
	request := admit.NewRequest()
	if options := j.Options(); options != nil {
		request = options.Request
	}
	request.Slotless = slotless
	now := t.lock.Latest()
	t.permit.Open(&j.Node().Stage, &request)
	if t.permit.Check(now, &t.denial) || t.denial.Hold.Answer == quota.Pending {
		return now, nil
	}
	refusal := t.longestRefusal()
	if refusal.Meter != nil {
		eased = refusal.Meter.Freed()
	}
	return refusal.At, eased
}
