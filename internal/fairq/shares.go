package fairq

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// This file gives a node a ledger when its siblings' jobs differ, and keeps that in step with the queues. None of it
// runs until the tree has seen a job with a cost, a weight or a tenant.

// ledgerLife is how long a ledger outlasts its node's queue, which may close between any two jobs.
const ledgerLife = time.Second

// shareState is the part of a queue that only fair shares need.
type shareState[J Job[J]] struct {
	inParent contender[J] // in the ledger of its parent, if there is one
	own      contender[J] // of its own jobs, in its own ledger

	lastOffer costAndWeight // of its children, while it has no ledger

	// shortage is the latest at its node. shortageNumber is from Tree.NextArrival, or 0 if there has been none.
	shortage       admit.Shortage
	shortageNumber uint64
}

func (q *queue[J]) ensureShares() *shareState[J] {
	if q.shares == nil {
		q.shares = new(shareState[J])
	}
	return q.shares
}

// openShares is called when q has just been opened.
func (t *Tree[J]) openShares(q *queue[J]) {
	n := q.node
	if n.ledger != nil && t.lock.Now().Sub(n.ledger.usedAt) > ledgerLife {
		n.ledger = nil
	}
	if n.parent != nil && n.parent.ledger != nil {
		n.parent.ledger.openContender(q)
	}
}

func (l *ledger[J]) openContender(q *queue[J]) {
	l.contenders++
	q.ensureShares().inParent = l.idleContender(q.node)
	q.shares.inParent.child = q
}

// updateShares is called when q's offer may have changed, and before q is closed if it is empty.
func (t *Tree[J]) updateShares(q *queue[J], served bool) {
	if q.parent != nil {
		t.updateContender(q)
	}
	if q.node.Waiting == 0 {
		t.closeShares(q, served)
	}
}

// closeShares is called when q is about to be closed.
func (t *Tree[J]) closeShares(q *queue[J], served bool) {
	n := q.node
	if n.ledger != nil {
		n.ledger.usedAt = t.lock.Latest()
	}
	if q.shares == nil {
		return
	}
	if n.parent != nil && n.parent.ledger != nil {
		l, a := n.parent.ledger, &q.shares.inParent
		a.changeRank(ownRank(a.rank))
		if !served { // what it saved up was for a job that has gone
			a.owed = max(a.owed, 0)
		}
		l.contenders--
		l.keepBalance(n, a)
	}
	*q.shares = shareState[J]{}
}

// updateOwnContender is called when the first of q's own jobs may have changed.
func (t *Tree[J]) updateOwnContender(q *queue[J]) {
	var none J
	own, rank := q.jobs.Front()
	switch l := q.node.ledger; {
	case l != nil && own == none:
		l.withdraw(&q.ensureShares().own)
	case l != nil:
		l.offer(&q.ensureShares().own, costAndWeightAt(own, nil), rank, q.ownTurn)
	case own != none && q.offers.Len() > 0:
		t.compare(q, costAndWeightAt(own, nil), q.ensureShares().lastOffer)
	}
}

// updateContender is called when q's offer to its parent may have changed.
func (t *Tree[J]) updateContender(q *queue[J]) {
	var none J
	parent := q.parent
	switch l := parent.node.ledger; {
	case l != nil && !q.offering():
		l.withdraw(&q.shares.inParent)
	case l != nil:
		l.offer(&q.shares.inParent, q.offer(), q.rank, q.turn)
	case q.offering():
		offer, before := q.offer(), parent.ensureShares().lastOffer
		parent.shares.lastOffer = offer
		if parent.offers.Len() > 1 {
			t.compare(parent, offer, before)
		} else if own, _ := parent.jobs.Front(); own != none {
			t.compare(parent, offer, costAndWeightAt(own, nil))
		}
	}
}

// offer returns the costs of the job that q offers, and the weight with which it does so.
func (q *queue[J]) offer() costAndWeight {
	offer := costAndWeightAt(q.best(), q.node)
	if weight := q.tenantsWeight(); weight > 0 {
		offer.weight = weight
		offer.ofTenants = true
	}
	return offer
}

// compare is given the jobs of two siblings under q, which has no ledger. Until two differ, turns are fair.
func (t *Tree[J]) compare(q *queue[J], a, b costAndWeight) {
	q.node.contested = true
	if a.differs(b) {
		t.openLedger(q.node)
	}
}

func (t *Tree[J]) openLedger(n *Node[J]) {
	n.ledger = &ledger[J]{epoch: t.nextEpoch()}
	q := n.queue
	if q == nil {
		return
	}
	for child := q.children.Front(); child != nil; child = q.children.Next(child) {
		n.ledger.openContender(child)
	}
	t.updateContendersUnder(q)
}

func (t *Tree[J]) updateContendersUnder(q *queue[J]) {
	t.updateOwnContender(q)
	for child := q.children.Front(); child != nil; child = q.children.Next(child) {
		t.updateContender(child)
	}
}
