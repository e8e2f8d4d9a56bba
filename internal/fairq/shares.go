package fairq

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file gives a node a ledger when its siblings' jobs differ, and keeps that in step with the queues. None of it
// runs until the tree has seen a job with a cost or a weight.

// Weighted is a [Job] that may have a weight. It is asked only if its options have one.
type Weighted[J Job[J]] interface {
	// WeighsAt reports whether the weight is that of n, a node on the job's path, against its siblings.
	WeighsAt(n *Node[J]) bool
}

const (
	// Weights beyond these count as these, which keeps every sum finite.
	leastWeight, mostWeight = 1e-30, 1e30

	// A review of the scarce unit reads every limit. One is due after so many jobs, or after so long.
	reviewEvery    = 16
	reviewInterval = 10 * time.Millisecond

	// visitsPerStart bounds the work of visiting all of a ledger's accounts, for each job that starts.
	visitsPerStart = 8

	// ledgerLife is how long a ledger outlasts its node's queue, which may close between any two jobs.
	ledgerLife = time.Second

	// debtorLife is how long an idle node that owes its siblings is kept, before it is looked at again.
	debtorLife = time.Minute
)

// sharing is the part of a queue that only fair shares need.
type sharing[J Job[J]] struct {
	inParent account[J] // in the ledger of its parent, if there is one
	own      account[J] // of its own jobs, in its own ledger

	lastOffer terms // of its children, while it has no ledger

	// hold is the latest at its node. holdNumber is from Tree.NextArrival, or 0 if there has been none.
	hold       admit.Hold
	holdNumber uint64
}

func (q *queue[J]) sharing() *sharing[J] {
	if q.shares == nil {
		q.shares = new(sharing[J])
	}
	return q.shares
}

// termsAt returns a job's terms as an offer of n. A nil n stands for the own jobs of the job's node.
func termsAt[J Job[J]](j J, n *Node[J]) terms {
	options := j.Options()
	if options == nil {
		return terms{weight: 1}
	}
	job := terms{costs: options.Costs, weight: 1}
	if options.Weight != 0 && (n == nil || any(j).(Weighted[J]).WeighsAt(n)) {
		job.weight = min(max(options.Weight, leastWeight), mostWeight)
	}
	return job
}

// differs reports whether two jobs might deserve different shares. The zero terms are those of a plain job.
func (a terms) differs(b terms) bool {
	return a.weight != cmp.Or(b.weight, 1) || !sameCosts(a.costs, b.costs)
}

// sameCosts reports whether two jobs cost the same in every unit, however they state it.
func sameCosts(a, b []quota.Cost) bool { return includes(a, b) && includes(b, a) }

func includes(all, some []quota.Cost) bool {
	claim := quota.Claim{Costs: all}
	return !slices.ContainsFunc(some, func(cost quota.Cost) bool {
		n, stated := claim.CostIn(cost.Unit)
		return !stated || n != cost.N
	})
}

// openShares is called when q has just been opened.
func (t *Tree[J]) openShares(q *queue[J]) {
	n := q.node
	if n.ledger != nil && t.lock.Now().Sub(n.ledger.usedAt) > ledgerLife {
		n.ledger = nil
	}
	if n.parent != nil && n.parent.ledger != nil {
		n.parent.ledger.openAccount(q)
	}
}

func (l *ledger[J]) openAccount(q *queue[J]) {
	l.accounts++
	q.sharing().inParent = l.idleAccount(q.node)
	q.shares.inParent.child = q
}

// updateShares is called when q's offer may have changed, and before q is closed if it is empty.
func (t *Tree[J]) updateShares(q *queue[J], served bool) {
	if q.parent != nil {
		t.updateAccount(q)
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
		l.accounts--
		l.keepIdleAccount(n, a)
	}
	*q.shares = sharing[J]{}
}

// Recovery is that of the node's stage, except that a node which owes its waiting siblings has yet to recover.
func (n *Node[J]) Recovery(now quota.Instant) time.Duration {
	wait := n.Stage.Recovery(now)
	if p := n.parent; p != nil && p.ledger != nil && p.queue != nil && p.ledger.idleAccount(n).owed > 0 {
		return max(wait, debtorLife)
	}
	return wait
}

// updateOwnAccount is called when the first of q's own jobs may have changed.
func (t *Tree[J]) updateOwnAccount(q *queue[J]) {
	var none J
	own, rank := q.jobs.Front()
	switch l := q.node.ledger; {
	case l != nil && own == none:
		l.withdraw(&q.sharing().own)
	case l != nil:
		l.offer(&q.sharing().own, termsAt(own, nil), rank, q.ownTurn)
	case own != none && q.offers.Len() > 0:
		t.compare(q, termsAt(own, nil), q.sharing().lastOffer)
	}
}

// updateAccount is called when q's offer to its parent may have changed.
func (t *Tree[J]) updateAccount(q *queue[J]) {
	var none J
	parent := q.parent
	switch l := parent.node.ledger; {
	case l != nil && !q.offering():
		l.withdraw(&q.shares.inParent)
	case l != nil:
		l.offer(&q.shares.inParent, termsAt(q.best(), q.node), q.rank, q.turn)
	case q.offering():
		offer, before := termsAt(q.best(), q.node), parent.sharing().lastOffer
		parent.shares.lastOffer = offer
		if parent.offers.Len() > 1 {
			t.compare(parent, offer, before)
		} else if own, _ := parent.jobs.Front(); own != none {
			t.compare(parent, offer, termsAt(own, nil))
		}
	}
}

// compare is given the jobs of two siblings under q, which has no ledger. Until two differ, turns are fair.
func (t *Tree[J]) compare(q *queue[J], a, b terms) {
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
		n.ledger.openAccount(child)
	}
	t.updateAccountsUnder(q)
}

func (t *Tree[J]) nextEpoch() uint16 {
	t.epoch = max(t.epoch+1, 1) // 0 is that of a node with no balance
	return t.epoch
}

func (t *Tree[J]) updateAccountsUnder(q *queue[J]) {
	t.updateOwnAccount(q)
	for child := q.children.Front(); child != nil; child = q.children.Next(child) {
		t.updateAccount(child)
	}
}

// noteBlock is noteHold for a refusal that has just blocked q. A wait for a server's reply is no shortage.
func (t *Tree[J]) noteBlock(q *queue[J], r *admit.Refusal, now quota.Instant) {
	mayMatter := q.children.Front() != nil || q.node.ledger != nil
	if mayMatter && r.Answer != quota.Pending {
		t.noteHold(q, r.Hold(now))
	}
}

// noteHold records what q has to wait for, for the ledgers at and below it.
func (t *Tree[J]) noteHold(q *queue[J], hold admit.Hold) {
	if t.sharing && q != nil {
		q.sharing().hold = hold
		q.shares.holdNumber = t.NextArrival()
	}
}

// latestHold returns the latest hold on the path from n.
func (n *Node[J]) latestHold() (latest admit.Hold) {
	var number uint64
	for ; n != nil; n = n.parent {
		if q := n.queue; q != nil && q.shares != nil && q.shares.holdNumber > number {
			latest, number = q.shares.hold, q.shares.holdNumber
		}
	}
	return latest
}

// accountOf returns the account of a child in n's ledger, or that of n's own jobs if child is nil. It returns nil if
// there is no queue to have one.
func (n *Node[J]) accountOf(child *Node[J]) *account[J] {
	switch {
	case child == nil && n.queue != nil:
		return &n.queue.sharing().own
	case child != nil && child.queue != nil:
		return &child.queue.shares.inParent
	}
	return nil
}

// chargeShares charges a job that is starting to each ledger on its path.
func (t *Tree[J]) chargeShares(j J) {
	var rank int64
	var costs []quota.Cost
	prepaid := false
	if options := j.Options(); options != nil {
		rank = options.Rank
		costs = options.Costs
		prepaid = options.Prepaid
	}
	var child *Node[J]
	for n := j.Node(); n != nil; child, n = n, n.parent {
		l := n.ledger
		if l == nil {
			continue
		}
		t.noteStart(n, costs)
		a, price := n.accountOf(child), l.priceOf(costs)
		l.charge(a, price, rank)
		if rank != ownRank(rank) && !prepaid { // going ahead of the others does not make it free
			l.add(a, price, ownRank(rank))
		}
	}
}

// noteStart tells the ledger of n about a job, and has it look at the scarce unit again if that is due.
func (t *Tree[J]) noteStart(n *Node[J], costs []quota.Cost) {
	l, now := n.ledger, t.lock.Latest()
	l.scarcity.Started(now, costs, n.latestHold())
	l.starts++
	reviewDue := l.starts < reviewEvery || l.starts%reviewEvery == 0 || now.Sub(l.reviewedAt) >= reviewInterval
	if !reviewDue && !l.imprecise || l.starts < l.nextPass {
		return
	}
	l.reviewedAt = now
	changed := l.scarcity.Review(now, &n.Stage)
	if changed || l.imprecise {
		t.restartClocks(n, changed)
	}
}

// restartClocks sets the clocks of n's ledger back to 0, and keeps what each account owes.
func (t *Tree[J]) restartClocks(n *Node[J], unitChanged bool) {
	l, q := n.ledger, n.queue
	restart := func(a *account[J]) {
		l.withdraw(a)
		a.asOf = 0
		if unitChanged {
			l.reprice(a)
		}
	}
	if q != nil {
		restart(&q.sharing().own)
		for child := q.children.Front(); child != nil; child = q.children.Next(child) {
			restart(&child.shares.inParent)
		}
	}
	if unitChanged {
		l.lastStep = math.Inf(1) // it was in the old unit
	}
	l.progress = 0
	l.imprecise = false
	l.epoch = t.nextEpoch()
	l.nextPass = l.starts + int64(l.accounts/visitsPerStart)
	if q != nil {
		t.updateAccountsUnder(q)
	}
}

// Settle settles the permit of a job that was Served, and corrects the job's share. The share still pays for any part of
// a refund that came too late to be of use. Otherwise a tenant whose jobs settle at nothing would always be behind,
// and would come to hold the whole quota in estimates. The host must then dispatch.
func (t *Tree[J]) Settle(now quota.Instant, j J, p *admit.Permit, actual quota.Cost) {
	before := p.Costs()
	if j.Node().hasLedgerOnPath() {
		t.refund.Expect(now, p, actual)
	}
	p.Settle(now, actual)
	t.Corrected(j, before, p.Costs())
	t.refund.Reset()
}

func (n *Node[J]) hasLedgerOnPath() bool {
	for n != nil && n.ledger == nil {
		n = n.parent
	}
	return n != nil
}

// Corrected tells the tree that a job which was Served costs other than it was thought to. The difference is
// charged or refunded to the job's share, on each level of its path. The host must then dispatch.
func (t *Tree[J]) Corrected(j J, before, after []quota.Cost) {
	var rank int64
	options := j.Options()
	if options != nil {
		rank = ownRank(options.Rank)
	}
	if options != nil && options.Prepaid || sameCosts(before, after) {
		return
	}
	t.sharing = true
	var child *Node[J]
	var lowest *queue[J]
	for n := j.Node(); n != nil; child, n = n, n.parent {
		if lowest == nil {
			lowest = n.queue
		}
		if n.ledger == nil && n.contested {
			t.openLedger(n)
		}
		l := n.ledger
		if l == nil {
			continue
		}
		if l.starts == 0 { // it has yet to choose a unit
			t.noteStart(n, after)
		}
		l.usedAt = t.lock.Latest()
		change := l.priceOf(after) - l.priceOf(before) + l.scarcity.Lost(l.usedAt, &n.Stage, &t.refund)
		if a := n.accountOf(child); a != nil {
			l.add(a, change, rank)
		} else if child != nil {
			idle := l.idleAccount(child)
			idle.price = max(l.priceOf(before), l.priceOf(after))
			l.add(&idle, change, idle.rank)
			l.keepIdleAccount(child, &idle)
		}
	}
	t.updateOffers(lowest, false)
}
