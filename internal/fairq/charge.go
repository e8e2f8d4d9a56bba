package fairq

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file charges a job to the ledgers on its path when it starts, and corrects that when it settles.

const (
	// A review of the scarce unit reads every limit. One is due after so many jobs, or after so long.
	reviewEvery    = 16
	reviewInterval = 10 * time.Millisecond

	// visitsPerStart bounds the work of visiting all of a ledger's contenders, for each job that starts.
	visitsPerStart = 8
)

// contenderOf returns the contender of a child in n's ledger, or that of n's own jobs if child is nil. It returns nil if
// there is no queue to have one.
func (n *Node[J]) contenderOf(child *Node[J]) *contender[J] {
	switch {
	case child == nil && n.queue != nil:
		return &n.queue.ensureShares().own
	case child != nil && child.queue != nil:
		return &child.queue.shares.inParent
	}
	return nil
}

// chargeShares charges a job that is starting to each ledger on its path.
func (t *Tree[J]) chargeShares(j J) {
	options := optionsOf(j)
	rank, costs := options.Rank, options.Costs
	t.chargeRations(j, func(unit string) float64 { return costIn(costs, unit) })
	var child *Node[J]
	for n := j.Node(); n != nil; child, n = n, n.parent {
		l := n.ledger
		if l == nil {
			continue
		}
		t.noteStart(n, j, costs)
		a, price := n.contenderOf(child), l.priceOf(costs)
		l.charge(a, price, rank)
		// A job that a running one is blocked on goes ahead, at a rank above its own. It is charged at its own
		// rank too, or a tenant could have more than its share by awaiting its work.
		if rank != ownRank(rank) && !options.Prepaid {
			l.add(a, price, ownRank(rank))
		}
	}
}

// noteStart tells the ledger of n about a job, and has it look at the scarce unit again if that is due.
func (t *Tree[J]) noteStart(n *Node[J], j J, costs []quota.Cost) {
	l, now := n.ledger, t.lock.Latest()
	l.scarcity.Started(now, costs, n.latestShortage())
	l.starts++
	reviewDue := l.starts < reviewEvery || l.starts%reviewEvery == 0 || now.Sub(l.reviewedAt) >= reviewInterval
	wantsPass := reviewDue || l.imprecise // either may end in a visit to every contender
	canAffordPass := l.starts >= l.nextPass
	if !wantsPass || !canAffordPass {
		return
	}
	l.reviewedAt = now
	var members []*admit.Stage
	if sharesPool(n, j) {
		members = j.Pool().ordinaryStages()
	}
	changed := l.scarcity.Review(now, &n.Stage, members)
	if changed || l.imprecise {
		t.restartClocks(n, changed)
	}
}

// restartClocks sets the clocks of n's ledger back to 0, and keeps what each contender owes.
func (t *Tree[J]) restartClocks(n *Node[J], unitChanged bool) {
	l, q := n.ledger, n.queue
	restart := func(a *contender[J]) {
		l.withdraw(a)
		a.asOf = 0
		if unitChanged {
			l.reprice(a)
		}
	}
	if q != nil {
		restart(&q.ensureShares().own)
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
	l.nextPass = l.starts + int64(l.contenders/visitsPerStart)
	if q != nil {
		t.updateContendersUnder(q)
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
	options := optionsOf(j)
	if options.Prepaid || sameCosts(before, after) {
		return
	}
	t.usesLedgers = true
	t.chargeRations(j, func(unit string) float64 { return costIn(after, unit) - costIn(before, unit) })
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
			t.noteStart(n, j, after)
		}
		l.usedAt = t.lock.Latest()
		limits := &n.Stage
		if sharesPool(n, j) {
			limits = t.refund.Site()
		}
		lost := l.scarcity.Lost(t.lock.Latest(), limits, &t.refund)
		change := l.priceOf(after) - l.priceOf(before) + lost
		if a := n.contenderOf(child); a != nil {
			l.add(a, change, ownRank(options.Rank))
		} else if child != nil {
			idle := l.idleContender(child)
			idle.price = max(l.priceOf(before), l.priceOf(after))
			l.add(&idle, change, idle.rank)
			l.keepBalance(child, &idle)
		}
	}
	t.updateOffers(lowest, false)
}

// costIn returns what a job with some costs counts for in a unit.
func costIn(costs []quota.Cost, unit string) float64 {
	claim := quota.Claim{Costs: costs}
	cost, _ := claim.CostIn(unit)
	return float64(cost)
}
