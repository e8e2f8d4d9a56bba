package fairq

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file has pools, and how their queues wait. choose.go finds a member for a job.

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

	*Record // must not be nil
}

// tier returns a number that is the same for the members of one tier, and lowest for the ordinary ones.
func (m *Member[J]) tier() time.Duration {
	if !m.Fallback {
		return -1
	}
	return m.After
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

// withOwnQuota returns the members of some tiers, without those whose every policy an earlier one has. A forecast adds up
// its members, and must not count one quota twice.
func withOwnQuota[J Job[J]](tiers [][]*Member[J]) []*Member[J] {
	seen := map[*admit.Meter]bool{}
	return slices.DeleteFunc(slices.Concat(tiers...), func(m *Member[J]) bool {
		addsNothing := len(m.Node.Links()) > 0
		for _, l := range m.Node.Links() {
			addsNothing = addsNothing && seen[l.Meter]
			seen[l.Meter] = true
		}
		return addsNothing
	})
}

// ordinaryStages returns the stages of the members that are not fallbacks, for adding up their quotas.
func (p *Pool[J]) ordinaryStages() (stages []*admit.Stage) {
	for _, m := range withOwnQuota(p.tiers) {
		if !m.Fallback {
			stages = append(stages, &m.Node.Stage)
		}
	}
	return stages
}

// isPooled reports whether a job with these options has a pool.
func isPooled(options *Options) bool { return options != nil && options.QueuedAt != nil }

// anyPath reports whether any of the nodes at which a job could be charged matches.
func anyPath[J Job[J]](j J, match func(*Node[J]) bool) bool {
	if !isPooled(j.Options()) {
		return match(targetOf(j))
	}
	for m := range j.Pool().Members {
		if match(m.Node) {
			return true
		}
	}
	return false
}

// awaitMembers has a queue that is blocked for a pool's job woken when any busy member may have room. It returns
// when to wake it in any case. The queue may be the pool's own, or one above it.
func (t *Tree[J]) awaitMembers(q *queue[J], j J, now quota.Instant) (wakeAt quota.Instant) {
	poolsQueue := targetOf(j).queue
	q.hearsArrivals = t.answers.worthLookingFurther && poolsQueue.hasLookedAhead()
	wakeAt = t.answers.lookAgainAt
	for waiting := range poolsQueue.ofPool(j.Pool()) {
		wakeAt = min(wakeAt, waiting.nextOverdue(j.Pool(), now))
		if filled := waiting.fillsUntil(); filled > now {
			wakeAt = min(wakeAt, filled)
		}
	}
	for _, busy := range t.answers.busy {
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
	t.rationings.Delete(n)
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
	if n := j.Node(); n.Front() == j || targetOf(j).queue.hearsArrivals {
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
