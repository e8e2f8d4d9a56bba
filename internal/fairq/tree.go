package fairq

import (
	"sync"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/list"
)

// Host is the owner of a tree. Its methods are called with the lock held.
type Host[J any] interface {
	// FreePlaces returns how many more jobs like j the host could start, if their policies agreed. If
	// that is none, the host may act on it later, as for Blocked.
	FreePlaces(j J) int

	// Dispatch means that a policy has woken a queue, so [Tree.Next] may now have a job.
	Dispatch()

	// Blocked tells of the refusal that has just blocked a queue. It must not call the tree.
	Blocked(hold *admit.Refusal)

	// Fail must remove a job that cannot start in time, or at all.
	Fail(j J, err error)
}

// Node is a place in a tree. Its size is part of what an idle key costs.
type Node[J Job[J]] struct {
	admit.Stage

	parent    *Node[J]
	queue     *queue[J]  // nil unless jobs wait here or below
	ledger    *ledger[J] // nil while the siblings below it simply take turns
	suspended bool
	contested bool // whether siblings below it have competed, since the tree saw its first cost or weight

	// These are what it owes in its parent's ledger while it has no queue; see idleContender.
	balanceRate  shortFloat
	balanceEpoch uint32
	balanceEnds  float64
}

// Attach puts a new node under parent, which is nil for a root, and gives it its policy. The lock
// must not be held, unless p is nil.
func (n *Node[J]) Attach(lock *admit.Lock, parent *Node[J], p admit.Policy) error {
	if parent == nil {
		return n.Stage.Attach(lock, nil, p)
	}
	n.parent = parent
	return n.Stage.Attach(lock, &parent.Stage, p)
}

// Suspended reports whether the node itself is suspended.
func (n *Node[J]) Suspended() bool { return n.suspended }

// suspendedAt returns the lowest suspended node on the path from n, or nil.
func (n *Node[J]) suspendedAt() *Node[J] {
	for n != nil && !n.suspended {
		n = n.parent
	}
	return n
}

// above returns the node on the path from n that has the given stage. For a member's stage, which is not on the
// path of its pool's jobs, it returns n.
func (n *Node[J]) above(stage *admit.Stage) *Node[J] {
	for at := n; at != nil; at = at.parent {
		if &at.Stage == stage {
			return at
		}
	}
	return n
}

// Tree is the queues of a root node and of all the nodes below it.
type Tree[J Job[J]] struct {
	host     Host[J]
	lock     *admit.Lock
	alarms   *alarm.Set
	root     *Node[J]
	realTime bool // whether contexts' deadlines are on the lock's clock

	sequence    uint64 // rises with every arrival and every turn
	spareQueues sync.Pool

	// permit is for questions only. denial is from the latest that it asked.
	permit  admit.Permit
	denial  admit.Denial
	answers answers[J] // what a pool's members said, if that question was for a job that has one

	woken     []*Node[J]             // see releaseUnasked
	saving    map[*queue[J]]struct{} // the queues that are blocked for a job from further down
	unsettled map[*queue[J]]struct{} // see Reconsider
	asking    askBudget

	resumed admit.Signal // raised when a node ceases to be suspended

	usesLedgers bool         // whether any job has had a cost, a weight or a tenant
	hasTenants  bool         // whether any job has had a tenant
	epoch       uint32       // the latest of any ledger
	refund      admit.Refund // the zero value, except during Settle

	rationings list.Map[*Node[J], *rationing[J]] // by the node whose queue a window has blocked

	offerLackedPlace bool // whether an idle member went without a job because the host had no place for it

	dispatchDue bool  // whether the host is about to be told to dispatch
	subscribed  bool  // whether the tree hears of new settings
	highestCost int64 // no waiting job states a higher cost
}

// New returns a tree with no jobs. The lock must be held.
func New[J Job[J]](host Host[J], lock *admit.Lock, alarms *alarm.Set, root *Node[J]) *Tree[J] {
	return &Tree[J]{
		host: host, lock: lock, alarms: alarms, root: root,
		realTime:  lock.RealTime(),
		saving:    map[*queue[J]]struct{}{},
		unsettled: map[*queue[J]]struct{}{},
	}
}

// NextArrival returns a number that is higher than any before it.
func (t *Tree[J]) NextArrival() uint64 {
	t.sequence++
	return t.sequence
}

// Push adds a job at its node. If the job is sure not to start in time, the host is told to fail
// it before Push returns.
func (t *Tree[J]) Push(j J) {
	n, options := j.Node(), j.Options()
	if options != nil {
		t.NoteCosts(options)
		t.noteTenant(j)
	}
	q := t.queueOf(n)
	for above := n; above != nil; above = above.parent {
		above.Waiting++
	}
	if q.jobs.Len() == 0 {
		q.ownTurn = t.NextArrival()
	}
	switch {
	case options == nil:
		q.jobs.Push(j, 0, 0)
	case options.KeepsAge:
		q.jobs.Restore(j, options.Rank, options.age())
	case isPooled(options): // a job from further back may start first, and its retry must find its place among these
		options.joinedPool = t.NextArrival()
		q.jobs.Restore(j, options.Rank, options.age())
	default:
		q.jobs.Push(j, options.Rank, t.NextArrival())
	}
	if isPooled(options) {
		options.queuedSince = t.lock.Now()
		targetOf(j).queue.order.add(j)
	}
	if front, _ := q.jobs.Front(); front == j {
		t.updateOffers(q, false)
	}
	if isPooled(options) {
		t.recheckIdle(q)
	}
	t.checkArrival(j, n, options)
}

// Requeue moves a waiting job to the position that its options now give it, ahead of newer jobs of
// its rank, and has its policies asked again.
func (t *Tree[J]) Requeue(j J) {
	n, options := j.Node(), j.Options()
	n.queue.jobs.Remove(j)
	n.queue.jobs.Restore(j, options.Rank, options.age())
	order := targetOf(j).queue.order
	order.remove(j)
	order.add(j)
	for q := n.queue; q != nil; q = q.parent {
		if q.blockedFor == j {
			t.unblock(q)
		}
	}
	t.updateOffers(n.queue, false)
}

// Remove takes out a job that is not going to start.
func (t *Tree[J]) Remove(j J) {
	q := j.Node().queue
	front, _ := q.jobs.Front()
	q.remove(j)
	switch {
	case targetOf(j).queue.hasLookedAhead(): // a member, or a policy above, may have been saving up for j
		t.RecheckPath(j.Node())
	case front == j:
		t.updateOffers(q, false)
	}
}

// Served takes out a job that has been charged. The queues on its path have had their turn.
func (t *Tree[J]) Served(j J) {
	if t.usesLedgers {
		t.chargeShares(j)
	}
	q := j.Node().queue
	q.remove(j)
	q.ownTurn = t.NextArrival()
	for above := q; above != nil; above = above.parent {
		above.waiter.Leave()
	}
	t.updateOffers(q, true)
}

// Suspend stops the jobs at and below n from starting, or lets them start again.
func (t *Tree[J]) Suspend(n *Node[J], on bool) {
	n.suspended = on
	t.noteShortage(n.queue, admit.Shortage{})
	if !on {
		t.resumed.Raise(t.lock)
	}
	t.Recheck(n)
	t.Reconsider()
}

// Jobs returns every job that waits at or below n.
func (n *Node[J]) Jobs() []J { return n.queue.collect(func(J) bool { return true }) }

// Front returns the first of the jobs that wait at n itself, or nil.
func (n *Node[J]) Front() (j J) {
	if n.queue != nil {
		j, _ = n.queue.jobs.Front()
	}
	return j
}
