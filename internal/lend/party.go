package lend

import (
	container "container/list"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// Party is this package's record of a job. The scheduler tells it of each step in the job's life. Those methods
// do nothing on a nil Party, which is what most jobs have.
type Party struct {
	job   Job
	phase phase

	awaitedBy   list.List[link, linksOf] // oldest first
	waiterCount int
	shares      []*share // the slots that it has borrowed, and those of its own that someone has wanted

	// lendersAdded is raised when the job starts or gains one of its first waiters. Either gives it, or the
	// candidates below it, a new lender.
	lendersAdded admit.Signal

	loan    *loan  // nil unless it is queued, and has been moved ahead
	carrier *Party // the job that does its work, if it is an item whose batch has started

	// These are for a running job.
	waits         []*Wait              // its calls that are blocked; it is awaiting as long as there is one
	awaitingSince quota.Instant        // when the first of them blocked
	listings      []*container.Element // its entry among the awaiting jobs of each of its gates
	gaveUp        bool                 // it is returning from a wait whose context has ended
	returned      chan struct{}        // closed when it ceases to be returning; nil unless a call waits for that

	firstWait     [1]*Wait // these spare most parties two allocations
	firstListings [2]*container.Element
}

// phase is a step in a job's life:
//
//	unqueued -> queued -> working -> awaiting -> returning -> working -> ... -> finished
//
// Do can skip the queue, another goroutine can take a job from returning to awaiting, and a job can fail while it
// is queued. A running job goes back to unqueued when its attempt ends, and stays so through any backoff.
type phase uint8

const (
	unqueued phase = iota
	queued
	working
	awaiting
	returning
	finished
)

// NewParty returns the party of a job that has not finished.
func NewParty(j Job) *Party {
	p := &Party{job: j}
	p.waits = p.firstWait[:0]
	p.listings = p.firstListings[:0]
	switch {
	case j.Queued():
		p.phase = queued
	case j.Running():
		p.phase = working
	}
	return p
}

func (p *Party) running() bool {
	return p.phase == working || p.phase == awaiting || p.phase == returning
}

// Queued tells the party that its job is joining a queue.
func (p *Party) Queued() {
	if p != nil {
		p.phase = queued
		p.carrier = nil
		p.tellWaiters()
	}
}

// Started tells the party that its job has been charged, and is about to run.
func (p *Party) Started() {
	if p == nil {
		return
	}
	p.phase = working
	for sh := p.strayShare(); sh != nil; sh = p.strayShare() {
		p.leaveSlot(sh)
	}
	for _, sh := range p.shares {
		sh.use()
	}
	p.dropLoanTerms()
	p.tellWaiters()
	p.lendersAdded.Raise(p.job.Scheduler().Lock)
}

// CarriedBy tells the party that its job has left its queue, and that another job does its work along with that of others.
// Those who await it then await that carrier too. If handOver is true, the carrier is about to start in the
// slots that this job has borrowed.
func (p *Party) CarriedBy(carrier *Party, handOver bool) {
	p.phase = unqueued
	p.carrier = carrier
	if handOver {
		carrier.shares, p.shares = p.shares, nil
		for _, sh := range carrier.shares {
			sh.party = carrier
		}
	}
	p.leaveSlots()
	p.dropLoanTerms()
	for w := range p.waiters {
		w.add(carrier)
	}
	p.tellWaiters()
}

// AttemptEnded tells the party that its job has stopped running, and has given its own slots back.
func (p *Party) AttemptEnded() {
	if p == nil {
		return
	}
	if p.phase == awaiting { // on goroutines that outlive the attempt
		p.stopAwaiting()
		for _, w := range p.waits {
			w.blockedCaller = nil
		}
		p.waits = nil
	}
	p.enter(unqueued)
	for _, sh := range p.shares { // it was at work until now, even if it counted as awaiting
		sh.slot.idleSince = p.job.Scheduler().Lock.Latest()
	}
	p.leaveSlots()
}

// Finished tells the party that its job has its result.
func (p *Party) Finished() {
	if p == nil {
		return
	}
	p.phase = finished
	p.carrier = nil
	p.leaveSlots() // which it has only if it failed in the queue
	p.dropLoanTerms()
	p.tellWaiters()
}

func (p *Party) tellWaiters() {
	for l := p.awaitedBy.Front(); l != nil; l = p.awaitedBy.Next(l) {
		l.jobChanged()
	}
}

// waiters yields the waits that await the job, oldest first.
func (p *Party) waiters(yield func(*Wait) bool) {
	l := p.awaitedBy.Front()
	for l != nil && yield(l.wait) {
		l = p.awaitedBy.Next(l)
	}
}

// enter moves a running party to another phase, and lets go any of its calls that were held.
func (p *Party) enter(next phase) {
	p.phase = next
	p.gaveUp = false
	if p.returned != nil {
		close(p.returned)
		p.returned = nil
	}
}

// beginWait is called when one of a running job's calls blocks.
func (p *Party) beginWait(w *Wait) {
	w.position = len(p.waits)
	p.waits = append(p.waits, w)
	if p.phase == awaiting {
		return
	}
	p.enter(awaiting)
	p.startAwaiting()
	for _, sh := range p.shares {
		sh.stopUsing()
	}
}

// endWait is called when one of a running job's calls is no longer blocked.
func (p *Party) endWait(w *Wait) {
	// A job may have thousands of goroutines that wait, so the last takes this one's position.
	last := p.waits[len(p.waits)-1]
	last.position = w.position
	p.waits[w.position] = last
	p.waits = slices.Delete(p.waits, len(p.waits)-1, len(p.waits))
	if len(p.waits) > 0 {
		return
	}
	p.enter(returning)
	p.stopAwaiting()
	for _, sh := range p.shares {
		sh.use()
	}
	p.returnIfClear()
}

// returnIfClear puts a returning party back to work, unless another job is working in one of its slots.
func (p *Party) returnIfClear() {
	if p.phase == returning && !slices.ContainsFunc(p.shares, (*share).usedByAnother) {
		p.enter(working)
	}
}

// holdWhileReturning releases the lock for as long as the party is returning from a wait that has ctx.
func (p *Party) holdWhileReturning(ctx context.Context) {
	for p.phase == returning {
		if !p.gaveUp && ctx.Err() != nil {
			p.gaveUp = true
			p.returnIfClear()
			continue
		}
		var ended <-chan struct{}
		if !p.gaveUp {
			ended = ctx.Done()
		}
		if p.returned == nil {
			p.returned = make(chan struct{})
		}
		p.job.Scheduler().Lock.Await(p.returned, ended)
	}
}

// startAwaiting tells the job's gates and its waiters, and notes when the cooldown of its slots begins.
func (p *Party) startAwaiting() {
	p.awaitingSince = p.job.Scheduler().Lock.Now()
	for g := range gatesOf(p.job) {
		record := g.record()
		p.listings = append(p.listings, record.awaiting.PushBack(p))
		if record.recordsEverySlot {
			p.shareAt(g)
		}
	}
	for w := range p.waiters {
		w.noteAwaiting(p, true)
	}
}

// stopAwaiting undoes startAwaiting.
func (p *Party) stopAwaiting() {
	i := 0
	for g := range gatesOf(p.job) {
		g.record().awaiting.Remove(p.listings[i])
		i++
	}
	p.listings = p.listings[:0]
	for w := range p.waiters {
		w.noteAwaiting(p, false)
	}
}

// findShare returns the party's share at a gate, or nil if there is no record of one.
func (p *Party) findShare(g gate) *share {
	for _, sh := range p.shares {
		if sh.slot.gate == g {
			return sh
		}
	}
	return nil
}

// strayShare returns a share that the party has at a gate which no longer covers it, or nil. A pool's job may borrow at
// one member and go to another.
func (p *Party) strayShare() *share {
	for _, sh := range p.shares {
		if !sh.slot.gate.covers(p.job) {
			return sh
		}
	}
	return nil
}

// shareAt returns the share of a running party at a gate that covers it.
func (p *Party) shareAt(g gate) *share {
	if sh := p.findShare(g); sh != nil {
		return sh
	}
	own := &share{party: p, tookSlot: true}
	own.kin = own
	newSlot(p.job.Scheduler(), g).push(own)
	p.shares = append(p.shares, own)
	if p.phase != awaiting {
		own.use()
	}
	return own
}

func (p *Party) leaveSlots() {
	for len(p.shares) > 0 {
		p.leaveSlot(p.shares[0])
	}
}

func (p *Party) leaveSlot(sh *share) {
	p.shares = slices.DeleteFunc(p.shares, func(other *share) bool { return other == sh })
	sh.end()
}
