package fairq

import (
	"math"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// This file is the arithmetic of fair shares, which doc.go explains. shares.go and charge.go apply it to the tree.

// ledger orders the siblings under one node.
type ledger[J Job[J]] struct {
	scarcity admit.Scarcity

	ranks    list.Heap[*contest[J]] // the highest is on top
	contests list.Map[int64, *contest[J]]
	spare    *contest[J]

	// progress is how far the clocks of all its contests have moved. It wears down what absent siblings owe.
	progress float64

	lastStep float64 // of the latest job to start in its turn

	// epoch changes whenever progress starts again from 0, and so voids what idle nodes remember.
	epoch uint32

	// imprecise means that progress has grown so large that some job's step is lost in rounding.
	imprecise bool

	contenders int           // how many children have queues
	starts     int64         // how many jobs it has charged
	nextPass   int64         // what starts must reach before every contender may be visited again
	reviewedAt quota.Instant // when it last looked at the scarce unit
	usedAt     quota.Instant // when its node's queue last closed, or a job last settled
}

// contest is the siblings that offer jobs of one rank. Each rank is shared out by itself, so that jobs of a
// high one do not move the clock of those below.
type contest[J Job[J]] struct {
	rank   int64
	clock  float64
	offers list.Heap[*contender[J]] // by tag, and then by turn
	index  list.Index

	weight      float64 // of all the offers together
	tenantCount int     // how many of them have the weight of tenants
}

// Index implements [list.Element].
func (c *contest[J]) Index() *list.Index { return &c.index }

// count adds an offer to the contest's totals, or takes it away if sign is -1.
func (c *contest[J]) count(offer costAndWeight, sign int) {
	c.weight += float64(sign) * offer.weight
	if offer.ofTenants {
		c.tenantCount += sign
	}
}

// contender is one sibling, as a ledger knows it.
type contender[J Job[J]] struct {
	child   *queue[J]   // nil for the node's own jobs
	contest *contest[J] // nil unless it offers a job
	index   list.Index

	// These are of the job that it offers, or last offered.
	costAndWeight
	rank  int64
	price float64

	// owed is how much of the scarce unit it has had beyond its share. It is negative while a job waits, as the
	// contender saves up for its price. asOf is when that was so: by its contest's clock, or else by the ledger's progress.
	owed, asOf float64

	owedAtOtherRanks map[int64]float64
	isNew            bool // it has yet to offer a job, so owed is for whichever rank that has
}

// Index implements [list.Element].
func (a *contender[J]) Index() *list.Index { return &a.index }

const (
	// leastPrice is what a job is charged if it is free. It moves the clock, so that free jobs cannot starve others.
	leastPrice = 1.0 / 1024

	// mostSteps is how many of a job's steps a clock may count. It leaves a step 12 of a float64's 52 bits.
	mostSteps = 1 << 40

	// mostOtherRanks bounds a contender's memory, since every job may have a priority of its own.
	mostOtherRanks = 8
)

func (l *ledger[J]) priceOf(costs []quota.Cost) float64 {
	return max(l.scarcity.Price(costs), leastPrice)
}

// first returns the contender whose job is next, or nil.
func (l *ledger[J]) first() *contender[J] {
	top := l.ranks.Top()
	if top == nil {
		return nil
	}
	return top.Item.offers.Top().Item
}

// tag returns what the clock will show when the contender has saved up for its job.
func (a *contender[J]) tag() float64 { return a.asOf + (a.owed+a.price)/a.weight }

// sortKey returns an integer that sorts as f does.
func sortKey(f float64) int64 {
	key := int64(math.Float64bits(math.Abs(f)))
	if f < 0 {
		return -key
	}
	return key
}

// catchUp brings what a contender owes up to the present.
//
// One that offers no job saves up too, or a tenant with one job at a time would lose its share for as long as
// each job runs. But it saves at most its job's price, less what it earns during one step of the clock. So on its
// return it is at least a step away from starting, behind those whose turn has come. A refund may give it more.
func (l *ledger[J]) catchUp(a *contender[J]) {
	if c := a.contest; c != nil {
		a.owed -= (c.clock - a.asOf) * a.weight
		a.asOf = c.clock
		return
	}
	earned := (l.progress - a.asOf) * a.weight
	mostCredit := max(a.price-l.lastStep*a.weight, -a.owed, 0)
	a.owed = max(a.owed-earned, -mostCredit)
	a.asOf = l.progress
}

// offer puts a contender in its place for a job.
func (l *ledger[J]) offer(a *contender[J], job costAndWeight, rank int64, turn uint64) {
	a.price = l.priceOf(job.costs)
	if a.contest == nil || a.rank != rank {
		l.withdraw(a)
		a.changeRank(rank)
		a.contest = l.contestOf(rank)
		a.asOf = a.contest.clock
	} else {
		a.contest.count(a.costAndWeight, -1)
	}
	a.contest.count(job, 1)
	if a.weight != job.weight {
		l.catchUp(a)
	}
	a.costAndWeight = job
	a.contest.offers.Set(a, sortKey(a.tag()), turn)
	l.imprecise = l.imprecise || l.progress > a.price/a.weight*mostSteps
}

func (l *ledger[J]) contestOf(rank int64) *contest[J] {
	c := l.contests.Get(rank)
	if c != nil {
		return c
	}
	c, l.spare = l.spare, nil
	if c == nil {
		c = new(contest[J])
	}
	c.rank = rank
	c.clock = 0
	c.weight = 0
	l.contests.Set(rank, c)
	l.ranks.Set(c, ^rank, 0)
	return c
}

// withdraw takes back a contender's offer, if it has one, and brings the contender up to the present.
func (l *ledger[J]) withdraw(a *contender[J]) {
	l.catchUp(a)
	c := a.contest
	if c == nil {
		return
	}
	c.offers.Remove(a)
	c.count(a.costAndWeight, -1)
	a.contest = nil
	a.asOf = l.progress
	if c.offers.Len() == 0 {
		l.ranks.Remove(c)
		l.contests.Delete(c.rank)
		l.spare = c
	}
}

// changeRank sets aside what the contender owes at its present rank, and takes up what it owes at another. So a
// costly job keeps what has been saved for it while a more urgent one goes ahead.
func (a *contender[J]) changeRank(rank int64) {
	if a.isNew {
		a.isNew = false
		a.rank = ownRank(rank)
	}
	if a.rank == rank {
		return
	}
	owed := a.owedAtOtherRanks[rank]
	delete(a.owedAtOtherRanks, rank)
	a.oweAtOtherRank(a.rank, a.owed)
	a.rank = rank
	a.owed = owed
}

func (a *contender[J]) oweAtOtherRank(rank int64, amount float64) {
	if amount == 0 {
		return
	}
	if a.owedAtOtherRanks == nil {
		a.owedAtOtherRanks = map[int64]float64{}
	}
	a.owedAtOtherRanks[rank] += amount
	if len(a.owedAtOtherRanks) > mostOtherRanks {
		highest := int64(math.MinInt64) // its jobs wait least, so it has the least to lose
		for other := range a.owedAtOtherRanks {
			highest = max(highest, other)
		}
		delete(a.owedAtOtherRanks, highest)
	}
}

// charge makes a contender pay for a job that has started. If it was that job's turn, the clock moves on to its tag.
// The contender must then be given its next offer, or be withdrawn.
func (l *ledger[J]) charge(a *contender[J], price float64, rank int64) {
	c := a.contest
	inTurn := c != nil && a.rank == rank && a.price == price && c.offers.Top().Item == a
	if inTurn {
		l.lastStep = price / a.weight
	}
	if !inTurn || a.tag() < c.clock {
		l.add(a, price, rank)
		return
	}
	l.progress += a.tag() - c.clock
	c.clock = a.tag()
	a.owed = 0
	a.asOf = c.clock
}

// add adds to what a contender owes at a rank. The contender must then be given its offer again.
func (l *ledger[J]) add(a *contender[J], amount float64, rank int64) {
	if a.rank != rank {
		a.oweAtOtherRank(rank, amount)
		return
	}
	l.catchUp(a)
	a.owed += amount
}

// reprice restates a withdrawn contender in a new scarce unit, as the same number of its own jobs.
func (l *ledger[J]) reprice(a *contender[J]) {
	const mostJobs = 64 // a debt is a vast number of jobs that were free

	price := l.priceOf(a.costs)
	restate := func(owed float64) float64 {
		return min(max(owed/max(a.price, leastPrice), -mostJobs), mostJobs) * price
	}
	a.owed = restate(a.owed)
	for rank, owed := range a.owedAtOtherRanks {
		a.owedAtOtherRanks[rank] = restate(owed)
	}
	a.price = price
}
