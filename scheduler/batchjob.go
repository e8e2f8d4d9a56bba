package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/filling"
	"github.com/sluice/sluice/quota"
)

// batch is the job that runs some items of a batcher. It is made when it starts, so it never waits. Statistics count it
// as one running job, in place of its items. It has no result of its own, and observers do not hear of it.
type batch struct {
	job     job
	options jobOptions
	batcher *batcher
	call    call

	attempt *attempt
	started quota.Instant

	seats     []seat
	remaining int // how many items have not left
}

// seat is one item's place in a batch.
type seat struct {
	item *job // nil once it has left; the scheduler's lock guards this

	// These let the batch decide on a retry without the lock.
	retry    *RetryPolicy
	attempts int32

	wantsRetry bool
	panicked   error // of the retry's test
}

// startBatchLocked starts a batch, of an item that the queues have just found free to start and of those that fit behind it.
// It returns nil if a user's rule panicked.
func startBatchLocked(first *job) *attempt {
	n, s := first.node, first.node.s
	b := &batch{batcher: first.options.batcher, started: s.lock.Latest()}
	j, o := &b.job, &b.options
	o.Options = fairq.NewOptions()
	o.Request = first.options.Request // with any slots that the item has borrowed
	o.Costs = slices.Clone(o.Costs)
	o.Rank = first.options.Rank
	o.Weight = first.options.Weight
	o.SharesPlace = first.options.SharesPlace
	o.runTimeout = first.options.runTimeout
	o.asBatch = b
	j.options = o
	j.task = b
	j.ctx.Init(context.Background(), j)
	j.node = n
	n.keepLocked() // for items that come back to be retried
	n.pinLocked()
	if first.options.pool != nil {
		j.moveToMemberLocked(first.chooseMemberLocked())
	} else {
		j.moveToSiteLocked(n.parent.parent)
	}

	b.seats = make([]seat, 0, min(b.batcher.terms.Most, int(n.Waiting)))
	s.queues.Served(first)
	b.seatLocked(first)
	ended := b.gatherLocked()
	items := make([]*job, len(b.seats))
	for i := range b.seats {
		items[i] = b.seats[i].item
	}
	b.call = b.batcher.newCall(items)
	j.listenLocked(b)
	b.attempt = j.startLocked()
	if b.attempt != nil { // its share has been charged for the first item alone
		b.attempt.hadTurn = true
		s.queues.Corrected(j, first.options.Costs, o.Costs)
	}
	// Failing a job can let its parent take a slot, so it must not come between the batch's check and its charge.
	for _, item := range ended {
		item.giveUpLocked(item.Err())
	}
	b.batcher.pacer.Started(b.started, len(items), int(n.Waiting), b.windowsLocked())
	return b.attempt
}

// gatherLocked seats the waiting items, in order, until the batch is full or its policies would refuse the next. It
// returns the items that it took out of the queue because their contexts had ended.
func (b *batch) gatherLocked() (ended []*job) {
	n := b.job.node
	var permit admit.Permit
	var denial admit.Denial
	fits := func(costs []quota.Cost) bool {
		request := b.options.Request
		request.Costs = costs
		permit.Open(&b.options.site.Stage, &request)
		return permit.Check(b.started, &denial)
	}
	for next := n.Front(); next != nil && len(b.seats) < b.batcher.terms.Most; next = n.Front() {
		if next.Err() != nil {
			n.s.queues.Remove(next)
			ended = append(ended, next)
			continue
		}
		own := next.options.Costs
		if len(own) > 0 || b.options.site.Priced() {
			total := admit.Sum(slices.Clone(b.options.Costs), own)
			// An item that lacks a cost for this member must not ride on those of the others.
			mayLackCost := len(own) < len(total) && !fits(own)
			if mayLackCost || !fits(total) {
				break
			}
			b.options.Costs = total
		}
		n.s.queues.Remove(next)
		b.seatLocked(next)
	}
	fits(b.options.Costs) // a rule may count on its latest Check being for the job that it is charged
	return ended
}

// seatLocked puts into the batch an item that has just left its queue.
func (b *batch) seatLocked(j *job) {
	s, o := j.node.s, j.options
	j.stopWaitingLocked()
	j.phase = carried
	o.attempts++
	o.carriedBy = b
	o.seat = int32(len(b.seats))
	b.seats = append(b.seats, seat{item: j, retry: o.retry, attempts: o.attempts})
	b.remaining++

	s.contexts.Add(&j.ctx, false)
	if o.runTimeout == 0 || b.options.runTimeout == 0 {
		b.options.runTimeout = 0
	} else {
		b.options.runTimeout = max(b.options.runTimeout, o.runTimeout)
	}
	j.emitLocked(Started, nil)
	if party := j.partyLocked(); party != nil {
		party.CarriedBy(lendJob{&b.job}.Party(), o.seat == 0)
	}
	j.node.unpinLocked()
}

// windowsLocked returns the windows that the batcher's requests count against.
func (b *batch) windowsLocked() (windows []admit.Room) {
	n := b.job.node
	if p := n.poolLocked(); p != nil {
		first := true
		for m := range p.Members {
			own := filling.Windows(b.started, &m.Node.Stage, &p.node.Stage)
			if first {
				windows = own
			} else if !m.Fallback {
				windows = filling.Together(windows, own)
			}
			first = false
		}
	}
	return append(filling.Windows(b.started, &n.Stage, nil), windows...)
}

// run implements task.
func (b *batch) run(ctx context.Context) error {
	err := b.call.run(ctx)
	throttled := b.attempt.throttled.Load()
	for i := range b.seats {
		if seat := &b.seats[i]; seat.retry != nil {
			seat.panicked = admit.Try(func() { seat.wantsRetry = seat.retry.wants(seat.attempts, b.errOf(i, err), throttled) })
		}
	}
	return err
}

func (b *batch) discardValue() {}
func (b *batch) discardFunc()  {}

// errOf returns the error of one item, given that of the whole batch.
func (b *batch) errOf(i int, batchErr error) error {
	if batchErr != nil {
		return batchErr
	}
	return b.call.errOf(i)
}

// jobChanged implements listener. When the batch ends, it gives the items that are left their results.
func (b *batch) jobChanged(j *job) {
	if !j.Finished() {
		return
	}
	n := j.node
	now := n.s.lock.Latest()
	b.batcher.pacer.Ran(now.Sub(b.started))
	for i := range b.seats {
		seat := &b.seats[i]
		item := seat.item
		if item == nil {
			continue
		}
		if j.err() == nil {
			b.call.deliverLocked(i, item)
		}
		item.unseatLocked()
		item.endAttemptLocked(now, cmp.Or(seat.panicked, b.errOf(i, j.err())), seat.wantsRetry)
	}
	b.call = nil // the batch's context may outlive it
	b.seats = nil
	n.releaseLocked()
}

// unseatLocked takes an item out of its batch. The caller must move it on to its next phase.
func (j *job) unseatLocked() {
	s, b := j.node.s, j.options.carriedBy
	b.seats[j.options.seat].item = nil
	b.remaining--
	j.options.carriedBy = nil
	j.node.pinLocked()
	s.contexts.Remove(&j.ctx)
}

// leaveBatchLocked fails an item whose batch is still running. The last to leave cancels the batch.
func (j *job) leaveBatchLocked(err error) {
	b := j.options.carriedBy
	j.unseatLocked()
	if b.remaining == 0 {
		b.job.ctx.Cancel(err)
	}
	j.resolveLocked(err)
}

// emitLocked tells the observers of a step in the life of each item.
func (b *batch) emitLocked(kind EventKind) {
	for i := range b.seats {
		if item := b.seats[i].item; item != nil {
			item.emitLocked(kind, nil)
		}
	}
}
