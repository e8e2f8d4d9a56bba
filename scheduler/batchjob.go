package scheduler

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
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

	entries   []batchEntry
	size      int // how many items it started with
	remaining int // how many have not left
}

// batchEntry is one item of a batch.
type batchEntry struct {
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
		target := n.parent.parent // above the set of its batchers
		j.moveToSiteLocked(target)
	}

	b.entries = make([]batchEntry, 0, min(b.batcher.forQueue.Most, int(n.Waiting)))
	s.queues.Served(first)
	b.addLocked(first)
	ended := b.gatherLocked()
	b.size = len(b.entries)
	items := make([]*job, b.size)
	for i := range b.entries {
		items[i] = b.entries[i].item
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
	b.batcher.startedLocked(b.started, n, b.size)
	return b.attempt
}

// gatherLocked adds the waiting items, in order, until the batch is full or its policies would refuse the next. It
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
	// A Tracker whose counts are old lets any cost through, to see whether the limit has risen. A batch need not risk that.
	limits := b.options.site.ReportedLimits(b.started)
	m := b.options.member
	takesLastRetries := m == nil || m.pool.TakesLastRetries(&m.Member, b.started)
	for next := n.Front(); next != nil && len(b.entries) < b.batcher.forQueue.Most; next = n.Front() {
		if next.Err() != nil {
			n.s.queues.Remove(next)
			ended = append(ended, next)
			continue
		}
		if next.options.LastRetry && !takesLastRetries {
			break
		}
		own := next.options.Costs
		if len(own) > 0 || b.options.site.Priced() {
			total := admit.Sum(slices.Clone(b.options.Costs), own)
			// If the item omits a unit that the batch states, it is checked alone. A policy that requires that unit would
			// refuse it, and the sum would hide this.
			mayLackCost := len(own) < len(total) && !fits(own)
			if mayLackCost || exceeds(total, limits) || !fits(total) {
				break
			}
			b.options.Costs = total
		}
		n.s.queues.Remove(next)
		b.addLocked(next)
	}
	fits(b.options.Costs) // a rule may count on its latest Check being for the job that it is charged
	return ended
}

// exceeds reports whether any of some costs is above the limit in its unit.
func exceeds(costs, limits []quota.Cost) bool {
	claim := quota.Claim{Costs: costs}
	return slices.ContainsFunc(limits, func(limit quota.Cost) bool {
		cost, stated := claim.CostIn(limit.Unit)
		return stated && cost > limit.N
	})
}

// addLocked puts into the batch an item that has just left its queue.
func (b *batch) addLocked(j *job) {
	s, o := j.node.s, j.options
	j.stopWaitingLocked()
	j.phase = carried
	o.attempts++
	o.carriedBy = b
	o.entry = int32(len(b.entries))
	b.entries = append(b.entries, batchEntry{item: j, retry: o.retry, attempts: o.attempts})
	b.remaining++

	s.contexts.Add(&j.ctx, false)
	if o.runTimeout == 0 || b.options.runTimeout == 0 {
		b.options.runTimeout = 0
	} else {
		b.options.runTimeout = max(b.options.runTimeout, o.runTimeout)
	}
	j.emitLocked(Started, nil)
	if party := j.partyLocked(); party != nil {
		isFirst := o.entry == 0
		party.CarriedBy(lendJob{&b.job}.Party(), isFirst)
	}
	j.node.unpinLocked()
}

// reserve is Reserve for a request that the batch's func makes. More batches would only queue behind it, so the next
// goes on filling meanwhile. The request may be for another scheduler, and no lock may be held.
func (b *batch) reserve(reserve func() (*Reservation, error)) (*Reservation, error) {
	s, pacer := b.batcher.scheduler(), &b.batcher.pacer
	s.lock.Lock()
	pacer.RequestWaits()
	s.lock.Unlock()

	var windows []admit.Room
	defer func() { // also if the caller's arguments make it panic
		s.lock.Lock()
		defer s.lock.UnlockOrCrash()
		pacer.RequestStarted(s.lock.Now(), b.size, windows)
		s.queues.Recheck(&b.batcher.node.Node)
		s.workers.Dispatch()
	}()
	r, err := reserve()
	if err == nil {
		windows = r.windows()
	}
	return r, err
}

// windows returns the windows on requests that the reservation counts against.
func (r *Reservation) windows() []admit.Room {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	return windowsLocked(r.s.lock.Latest(), r.own.job.node, r.own.options.pool)
}

// run implements task.
func (b *batch) run(ctx context.Context) error {
	err := b.call.run(ctx)
	throttled := b.attempt.throttled.Load()
	for i := range b.entries {
		if entry := &b.entries[i]; entry.retry != nil {
			entry.panicked = admit.Try(func() { entry.wantsRetry = entry.retry.wants(entry.attempts, b.errOf(i, err), throttled) })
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
	b.batcher.pacer.Ended(now, now.Sub(b.started))
	for i := range b.entries {
		entry := &b.entries[i]
		item := entry.item
		if item == nil {
			continue
		}
		if j.err() == nil {
			b.call.deliverLocked(i, item)
		}
		item.exitBatchLocked()
		item.endAttemptLocked(now, cmp.Or(entry.panicked, b.errOf(i, j.err())), entry.wantsRetry)
	}
	b.call = nil // the batch's context may outlive it
	b.entries = nil
	n.releaseLocked()
}

// exitBatchLocked takes an item out of its batch. The caller must move it on to its next phase.
func (j *job) exitBatchLocked() {
	s, b := j.node.s, j.options.carriedBy
	b.entries[j.options.entry].item = nil
	b.remaining--
	j.options.carriedBy = nil
	j.node.pinLocked()
	s.contexts.Remove(&j.ctx)
}

// leaveBatchLocked fails an item whose batch is still running. The last to leave cancels the batch.
func (j *job) leaveBatchLocked(err error) {
	b := j.options.carriedBy
	j.exitBatchLocked()
	if b.remaining == 0 {
		b.job.ctx.Cancel(err)
	}
	j.resolveLocked(err)
}

// emitLocked tells the observers of a step in the life of each item.
func (b *batch) emitLocked(kind EventKind) {
	for i := range b.entries {
		if item := b.entries[i].item; item != nil {
			item.emitLocked(kind, nil)
		}
	}
}
