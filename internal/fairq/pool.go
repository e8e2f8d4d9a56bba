package fairq

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file asks a pool's members about a job, and chooses among those that agree.

// Pool is the nodes at which a job may be charged, in place of the one at which it waits. The zero Pool is empty.
type Pool[J Job[J]] struct {
	// tiers has the ordinary members first, and then the fallbacks, in groups by how soon they help.
	tiers [][]*Member[J]

	// ExpectsMember means that another member is about to be added, so no job is hopeless.
	ExpectsMember bool
}

// Member is one node of a pool.
type Member[J Job[J]] struct {
	Node  *Node[J]
	Owner any // the host's own record of it

	// A fallback takes only jobs that would otherwise wait for longer than After.
	Fallback bool
	After    time.Duration

	runTime    time.Duration // of its recent jobs, on average
	lastChosen uint64        // from Tree.NextArrival
}

// tier returns a number that is the same for the members of one tier, and lowest for the ordinary ones.
func (m *Member[J]) tier() time.Duration {
	if !m.Fallback {
		return -1
	}
	return m.After
}

// Ran tells the member how long one of its jobs has taken.
func (m *Member[J]) Ran(d time.Duration) {
	const memory = 8 // about how many jobs make up the average
	m.runTime = cmp.Or(m.runTime, d)
	m.runTime += (d - m.runTime) / memory
}

// Add adds a member. If jobs wait for the pool, call [Tree.PoolChanged] afterwards.
func (p *Pool[J]) Add(m *Member[J]) {
	i, found := slices.BinarySearchFunc(p.tiers, m.tier(), func(tier []*Member[J], wanted time.Duration) int {
		return cmp.Compare(tier[0].tier(), wanted)
	})
	if !found {
		p.tiers = slices.Insert(p.tiers, i, nil)
	}
	p.tiers[i] = append(p.tiers[i], m)
}

// Remove undoes Add.
func (p *Pool[J]) Remove(m *Member[J]) {
	for i, tier := range p.tiers {
		p.tiers[i] = slices.DeleteFunc(tier, func(other *Member[J]) bool { return other == m })
	}
	p.tiers = slices.DeleteFunc(p.tiers, func(tier []*Member[J]) bool { return len(tier) == 0 })
}

// Members yields the members, fallbacks last.
func (p *Pool[J]) Members(yield func(*Member[J]) bool) {
	for _, tier := range p.tiers {
		for _, m := range tier {
			if !yield(m) {
				return
			}
		}
	}
}

// isPooled reports whether a job with these options has a pool.
func isPooled(options *Options) bool { return options != nil && options.QueuedAt != nil }

// anyPath reports whether any of the nodes at which a job could be charged matches.
func anyPath[J Job[J]](j J, match func(*Node[J]) bool) bool {
	if !isPooled(j.Options()) {
		return match(j.Node())
	}
	for m := range j.Pool().Members {
		if match(m.Node) {
			return true
		}
	}
	return false
}

// poll is what members have answered, since one job of a pool was checked. It may go on to the jobs behind that one.
type poll[J Job[J]] struct {
	agreed []*Member[J]

	// almost is the members that have room or may have, where the job has to wait for something else: a policy above
	// the pool, or a server's reply.
	almost []*Member[J]

	// busy is the members that have no room yet. Each is saving up for the job that it refused.
	busy []busyMember[J]

	// hasIdle means that some member has yet to be offered a job that it could ever take.
	hasIdle bool
}

type busyMember[J Job[J]] struct {
	*Member[J]
	job     J
	refusal admit.Refusal
}

func (p *poll[J]) reset() {
	clear(p.busy)
	*p = poll[J]{agreed: p.agreed[:0], almost: p.almost[:0], busy: p.busy[:0]}
}

// refusalBy returns the refusal of a busy member that has n, or nil.
func (p *poll[J]) refusalBy(n *Node[J]) *admit.Refusal {
	for i := range p.busy {
		if p.busy[i].Node == n {
			return &p.busy[i].refusal
		}
	}
	return nil
}

// soonestFor returns the earliest time that is named by the members which are saving up for j.
func (p *poll[J]) soonestFor(j J) (at quota.Instant, savedFor bool) {
	at = quota.Forever
	for _, m := range p.busy {
		if m.job == j {
			at = min(at, m.refusal.At)
			savedFor = true
		}
	}
	return at, savedFor
}

// askMember checks a job at a member, and leaves any refusal in the tree's denial.
func (t *Tree[J]) askMember(j J, m *Member[J], now quota.Instant) (agrees bool) {
	agrees = t.checkAt(j, m.Node, now)
	if at := m.Node.suspendedAt(); at != nil && t.denial.Hold.Answer != quota.Never {
		t.denial.Hold = admit.Refusal{Verdict: untilFurtherNotice, Stage: &at.Stage, Reason: "manual pause"}
		return false
	}
	return agrees
}

var untilFurtherNotice = quota.Verdict{Answer: quota.NotYet, At: quota.Forever}

// record adds to the poll what a member has just answered.
func (t *Tree[J]) record(j J, m *Member[J], agrees bool) {
	p, hold := &t.poll, &t.denial.Hold
	switch {
	case agrees:
		p.agreed = append(p.agreed, m)
	case hold.Answer == quota.Never:
		p.hasIdle = true
	case hold.Answer == quota.Pending, j.Node().Passes(hold.Stage):
		p.almost = append(p.almost, m)
	default:
		p.busy = append(p.busy, busyMember[J]{m, j, *hold})
	}
}

var errEmptyPool = errors.New("the pool has no members")

// checkPool is check for a job that has a pool. Only an ordinary member can agree here, since a fallback's answer
// depends on the queue. But the job is hopeless only if it is so at the fallbacks too.
func (t *Tree[J]) checkPool(j J, now quota.Instant) bool {
	t.poll.reset()
	var never, certain admit.Refusal
	hopeful := 0 // how many members could take the job some day
	for m := range j.Pool().Members {
		agrees := t.askMember(j, m, now)
		if m.Fallback {
			t.poll.hasIdle = true
		} else {
			t.record(j, m, agrees)
		}
		if t.denial.Hold.Answer == quota.Never {
			never = t.denial.Hold
			continue
		}
		if hopeful == 0 || endsSooner(&t.denial.Certain, &certain) {
			certain = t.denial.Certain
		}
		hopeful++
	}
	if j.Pool().ExpectsMember {
		hopeful++
		certain = admit.Refusal{}
	}

	switch {
	case len(t.poll.agreed) > 0:
	case hopeful > 0:
		t.explainPoll(j, now)
	case never.Answer == quota.Never:
		t.denial.Hold = never
	default:
		t.denial.Hold = admit.Refusal{Verdict: untilFurtherNotice, Stage: &j.Node().Stage, Reason: "pool"}
		t.denial.Hold.Err = errEmptyPool
	}
	t.denial.Certain = certain
	return len(t.poll.agreed) > 0
}

// endsSooner compares two certain waits. One whose answer is Yes is no wait at all.
func endsSooner(a, b *admit.Refusal) bool {
	return b.Answer != quota.Yes && (a.Answer == quota.Yes || a.At < b.At)
}

// explainPoll sets the tree's hold to what j must wait for, now that no member has agreed.
func (t *Tree[J]) explainPoll(j J, now quota.Instant) {
	if len(t.poll.almost) > 0 {
		// Only one member's server is asked at a time, since each would set a grant aside for the job.
		t.askMember(j, t.mostSpare(j, t.poll.almost), now)
		return
	}
	t.denial.Hold = admit.Refusal{Verdict: untilFurtherNotice, Stage: &j.Node().Stage, Reason: "pool"}
	for i, busy := range t.poll.busy {
		if i == 0 || busy.refusal.At < t.denial.Hold.At {
			t.denial.Hold = busy.refusal
		}
	}
}

// Choose returns the member at which to charge a job that has just been found free to start.
func (t *Tree[J]) Choose(j J) *Member[J] {
	m := t.mostSpare(j, t.poll.agreed)
	m.lastChosen = t.NextArrival()
	t.poll.reset()
	return m
}

// mostSpare returns the member that has room for the most jobs like j.
func (t *Tree[J]) mostSpare(j J, members []*Member[J]) (best *Member[J]) {
	if len(members) == 1 {
		return members[0]
	}
	var most admit.Spare
	for _, m := range members {
		spare := m.Node.Spare(t.lock.Latest(), j.Options().Costs, &j.Node().Stage)
		order := compareSpare(spare, most)
		if best == nil || order > 0 || order == 0 && m.lastChosen < best.lastChosen { // equals take turns
			best, most = m, spare
		}
	}
	return best
}

// compareSpare orders members by how many jobs they have room for. Equal gates can hide a difference between quotas, so
// the requests that are left break a tie, if both are known.
func compareSpare(a, b admit.Spare) int {
	if a.Jobs != b.Jobs || math.IsInf(max(a.Requests, b.Requests), 1) {
		return cmp.Compare(a.Jobs, b.Jobs)
	}
	return cmp.Compare(a.Requests, b.Requests)
}

// awaitMembers has a queue that is blocked for a pool's job woken when any busy member may have room. It returns
// when to wake it in any case.
//
// The queue may be above the pool. What its policy refused may then be a job from further back, while j, which
// that policy might accept, waits for a member.
func (t *Tree[J]) awaitMembers(q *queue[J], j J, now quota.Instant) (wakeAt quota.Instant) {
	q.hearsArrivals = t.poll.hasIdle && j.Node().queue.isOvertaken()
	wakeAt = quota.Forever
	for waiting := range j.Node().queue.withJobs {
		wakeAt = min(wakeAt, waiting.nextOverdue(j.Pool(), now))
		if filled := waiting.fillsUntil(); filled > now {
			wakeAt = min(wakeAt, filled)
		}
	}
	for _, busy := range t.poll.busy {
		q.waitAside(&busy.refusal)
		wakeAt = min(wakeAt, busy.refusal.At)
		q.onGuess = q.onGuess || isGuess(&busy.refusal)
		OpenAt(&t.permit, busy.job, busy.Node)
		t.permit.Stay(now, &busy.refusal)
		t.host.Blocked(&busy.refusal)
	}
	return wakeAt
}

// recheckIdle is called when the jobs of a pool's queue have changed. If a member stands idle while that queue or one
// above it is blocked, it may now have a job to take.
func (t *Tree[J]) recheckIdle(q *queue[J]) {
	for ; q != nil; q = q.parent {
		if q.hearsArrivals {
			t.Recheck(q.node)
		}
	}
}

// waitAside adds a refusal to those that the queue waits for.
func (q *queue[J]) waitAside(r *admit.Refusal) {
	waiter := &admit.Waiter{Wake: q.wokenByPolicy}
	waiter.WaitAside(*r)
	q.memberWaiters = append(q.memberWaiters, waiter)
}

// PoolChanged must be called when a pool whose jobs wait at or below n has gained or lost a member. The jobs that
// no member could now start in time fail.
func (t *Tree[J]) PoolChanged(n *Node[J]) {
	t.Reconsider()
	if n.queue == nil {
		return
	}
	t.RecheckPath(n)
	t.review(n.queue, t.lock.Now(), func(J) bool { return true })
}

// MembersPaused must be called when every member may have come to be paused, in a pool whose jobs wait at or below n.
// The jobs that cannot outlast the shortest pause fail.
func (t *Tree[J]) MembersPaused(p *Pool[J], n *Node[J]) {
	until := quota.Forever
	for m := range p.Members {
		until = min(until, m.Node.PausedUntil())
	}
	if until != quota.Forever {
		t.reviewPause(n, t.lock.Now(), until)
	}
}

// PoolSwapped must be called when a waiting job has exchanged its pool for another.
func (t *Tree[J]) PoolSwapped(j J) {
	if n := j.Node(); n.Front() == j || n.queue.hearsArrivals {
		t.RecheckPath(n)
	}
}

// Reconsider has the policies asked again for every queue that waits for a pool's members or for a batch to fill. More
// things can change such a wait than could wake the queue, and such queues are few.
func (t *Tree[J]) Reconsider() {
	for q := range t.unsettled {
		t.Recheck(q.node)
	}
}
