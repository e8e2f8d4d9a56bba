package fairq

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/list"
)

// queue is the jobs that wait at one node, and the queues below it. This file keeps the order among
// them. Queues come and go with their jobs, and are reused.
type queue[J Job[J]] struct {
	tree   *Tree[J]
	node   *Node[J] // nil while the queue is not in use
	parent *queue[J]

	jobs     list.Line[J]
	ownTurn  uint64                           // when jobs has its turn among the offers
	offers   list.Line[*queue[J]]             // the children that offer a job
	children list.List[queue[J], siblings[J]] // all of them
	tenants  *queue[J]                        // the child that is the set of its node's tenants, or nil

	// These are the queue's place in its parent.
	links    list.Links[queue[J]]
	index    list.Index // among the parent's offers; 0 if it offers nothing
	rank     int64      // of the job that it offers
	turn     uint64     // lower is sooner
	asksAway bool       // it stopped offering only to ask a remote policy, so it keeps its turn

	// These are for a queue that is blocked.
	blockedFor J     // the job that was refused, or nil
	onGuess    bool  // whether a Tracker refused it, and promised no time
	fault      error // what the policy said was wrong with it, if anything
	waiter     admit.Waiter
	alarm      alarm.Alarm

	// These are for a queue whose jobs have a pool.
	memberWaiters []*admit.Waiter // while it is blocked, in place of waiter
	hearsArrivals bool            // it is blocked, but a member might take a job that joins it
	order         *jobOrder[J]    // nil until it is needed

	deadlines deadlines
	shares    *shareState[J] // nil until it is needed
}

// Index implements [list.Element].
func (q *queue[J]) Index() *list.Index { return &q.index }

type siblings[J Job[J]] struct{}

func (siblings[J]) Links(q *queue[J]) *list.Links[queue[J]] { return &q.links }

// queueOf returns the queue of n. It opens that queue, and those above it, if they are not open.
func (t *Tree[J]) queueOf(n *Node[J]) *queue[J] {
	if n.queue != nil {
		return n.queue
	}
	q, ok := t.spareQueues.Get().(*queue[J])
	if !ok {
		q = &queue[J]{tree: t}
	}
	n.queue = q
	q.node = n
	q.asksAway = false
	q.fault = nil
	q.deadlines = noDeadlines
	if n.parent != nil {
		q.parent = t.queueOf(n.parent)
		q.parent.children.Push(q)
	}
	if t.usesLedgers {
		t.openShares(q)
	}
	return q
}

// closeQueue gives up a queue that has no jobs at it or below it.
func (t *Tree[J]) closeQueue(q *queue[J]) {
	q.waiter.Leave()
	if q.parent != nil {
		q.parent.children.Remove(q)
		if q.parent.tenants == q {
			q.parent.tenants = nil
		}
	} else {
		t.subscribe(false) // so that a long-lived policy does not keep an idle tree alive
		t.highestCost = 0
	}
	q.order = nil
	q.node.queue = nil
	q.node = nil
	q.parent = nil
	t.spareQueues.Put(q)
}

func (q *queue[J]) remove(j J) {
	q.jobs.Remove(j)
	if q.hasLookedAhead() || q.tree.hasTenants {
		targetOf(j).queue.order.remove(j)
	}
	for n := q.node; n != nil; n = n.parent {
		n.Waiting--
	}
}

// first returns the queue's own best job or else the child that offers a better one, and that
// job's rank. With neither, the queue has nothing to offer.
//
// This is the one place where the order of siblings is decided.
func (q *queue[J]) first() (own J, child *queue[J], rank int64) {
	var none J
	own, rank = q.jobs.Front()
	if q.offers.Len() == 0 {
		return own, nil, rank
	}
	if l := q.node.ledger; l != nil {
		if a := l.first(); a.child != nil {
			return none, a.child, a.rank
		}
		return own, nil, rank
	}
	child, childRank := q.offers.Front()
	// A line keeps the children that went to the back with rank 0 apart from those that kept their
	// turn, and does not order the one group against the other. So compare the first of each.
	if other := q.offers.OldestPlain(); childRank == 0 && other != nil && other.turn < child.turn {
		child = other
	}
	childsTurn := childRank == rank && child.turn < q.ownTurn
	if own == none || childRank > rank || childsTurn {
		return none, child, childRank
	}
	return own, nil, rank
}

// best returns the job that the queue would offer if it were not stopped, or nil.
func (q *queue[J]) best() J {
	for {
		own, child, _ := q.first()
		if child == nil {
			return own
		}
		q = child
	}
}

func (q *queue[J]) blocked() bool {
	var none J
	return q.blockedFor != none
}

func (q *queue[J]) stopped() bool { return q.blocked() || q.node.suspended }

func (q *queue[J]) offering() bool { return q.index != 0 }

// updateOffers brings every offer from q up to the root into line with the queues' jobs, and closes
// the queues that are empty. If served is true, those queues have just had their turn.
func (t *Tree[J]) updateOffers(q *queue[J], served bool) {
	for q != nil {
		if t.usesLedgers {
			t.updateOwnContender(q)
		}
		if q.blocked() && q.blockedFor != q.best() {
			t.unblock(q)
		}
		if served {
			if q.asksAway {
				t.asking.proved()
			}
			q.asksAway = false
			q.fault = nil
		}
		parent := q.parent
		if parent != nil {
			t.updateOffer(q, served)
		}
		if t.usesLedgers {
			t.updateShares(q, served)
		}
		if q.node.Waiting == 0 {
			t.closeQueue(q)
		}
		q = parent
	}
}

// updateOffer sets q's place among its parent's offers. It goes to the back when it has been served
// or has had nothing to offer, and otherwise keeps its turn.
func (t *Tree[J]) updateOffer(q *queue[J], served bool) {
	var none J
	own, child, rank := q.first()
	hasOffer := (own != none || child != nil) && !q.stopped()
	keepsTurn := (q.offering() || q.asksAway) && !served
	offers := &q.parent.offers

	if q.offering() && (!hasOffer || served || rank != q.rank) {
		offers.Remove(q)
		if !served && !q.blocked() {
			t.mayGoUnasked(q) // it may have kept its place at a policy on the strength of that offer
		}
	}
	if !hasOffer || q.offering() {
		return
	}
	q.rank = rank
	if keepsTurn {
		offers.Restore(q, rank, q.turn)
	} else {
		q.turn = t.NextArrival()
		offers.Push(q, rank, q.turn)
	}
}

// collect returns the jobs at or below q, which may be nil, that match.
func (q *queue[J]) collect(match func(J) bool) (jobs []J) {
	var visit func(q *queue[J])
	visit = func(q *queue[J]) {
		for j := range q.jobs.All {
			if match(j) {
				jobs = append(jobs, j)
			}
		}
		for child := q.children.Front(); child != nil; child = q.children.Next(child) {
			visit(child)
		}
	}
	if q != nil {
		visit(q)
	}
	return jobs
}
