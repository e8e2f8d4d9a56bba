package fairq

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// block stops the queue whose policy has just refused j, until that policy may answer differently
// or the queue has a better job.
func (t *Tree[J]) block(j J, now quota.Instant) {
	hold := &t.denial.Hold
	from := targetOf(j)
	if from != j.Node() && hold.Stage == &j.Node().Stage {
		t.blockTenant(j, hold.At)
		return
	}
	pending := hold.Answer == quota.Pending
	if pending {
		t.askRemotes(j, now)
	}
	n := from.above(hold.Stage)
	q := n.queue
	if !pending {
		t.noteRefusal(from, n)
	}
	for onPath := from.queue; onPath != nil; onPath = onPath.parent {
		onPath.asksAway = pending
		if onPath != q {
			onPath.waiter.Leave() // whatever it was waiting for is no longer what holds j
		}
	}

	if t.usesLedgers {
		t.noteBlock(q, hold, now)
	}
	if from != j.Node() {
		t.startRationing(n, j, now)
	}
	q.blockedFor = j
	q.fault = hold.Err
	q.onGuess = isGuess(hold)
	if n != from {
		t.saving[q] = struct{}{}
		t.subscribe(true)
	}
	if options := j.Options(); n == from && options != nil && (isPooled(options) || options.Batch != nil) {
		t.unsettled[q] = struct{}{}
		t.subscribe(true)
	}
	wakeAt := hold.At
	if n == from && isPooled(j.Options()) {
		q.waiter.Leave()
		q.waitAside(hold)
	} else {
		wakeAt = q.awaitChange(hold)
		t.permit.Stay(now, hold)
	}
	if isPooled(j.Options()) {
		wakeAt = min(wakeAt, t.awaitMembers(q, j, now))
	}
	t.setAlarm(q, wakeAt)
	t.updateOffers(q, false)
	t.host.Blocked(hold)

	if certain := &t.denial.Certain; certain.Answer != quota.Yes {
		t.reviewWait(from.above(certain.Stage), now, certain.At)
	}
}

func isGuess(r *admit.Refusal) bool {
	return r.Answer == quota.NotYet && r.Meter != nil && r.Meter.Kind.Tracks
}

// awaitChange has a blocked queue woken by the policy that refused. It returns when to wake it in any case.
func (q *queue[J]) awaitChange(hold *admit.Refusal) (wakeAt quota.Instant) {
	if q.waiter.Wake == nil {
		q.waiter.Wake = q.wokenByPolicy
	}
	_, _, rank := q.first()
	watchesTime := q.waiter.Wait(hold, rank)
	if watchesTime {
		return hold.At
	}
	return quota.Forever
}

func (t *Tree[J]) setAlarm(q *queue[J], at quota.Instant) {
	if at != quota.Forever {
		t.alarms.Set(q, at)
	} else {
		t.alarms.Clear(q)
	}
}

// Alarm implements [alarm.Owner].
func (q *queue[J]) Alarm() *alarm.Alarm { return &q.alarm }

// Wake implements [alarm.Owner]. Whoever fires alarms goes on to call Next.
func (q *queue[J]) Wake(quota.Instant) { q.tree.Recheck(q.node) }

func (q *queue[J]) wokenByPolicy() {
	if q.node == nil { // it closed while others were being woken
		return
	}
	t := q.tree
	if !q.blocked() && q.waiter.HasCompany() {
		t.woken = append(t.woken, q.node)
	}
	t.Recheck(q.node)
	// Other queues may be about to wake too, and one of them may have a better job.
	if !t.dispatchDue {
		t.dispatchDue = true
		t.lock.Later(t)
	}
}

// Notify implements [admit.Listener].
func (t *Tree[J]) Notify() {
	t.dispatchDue = false
	t.host.Dispatch()
}

// Recheck has the next call of Next ask n's policies again, if they have blocked its queue.
func (t *Tree[J]) Recheck(n *Node[J]) {
	q := n.queue
	if q == nil {
		return
	}
	if q.blocked() {
		t.unblock(q)
	}
	t.updateOffers(q, false)
}

// RecheckPath is Recheck for n and every node above it.
func (t *Tree[J]) RecheckPath(n *Node[J]) {
	for ; n != nil; n = n.parent {
		t.Recheck(n)
	}
}

// unblock lets a queue offer a job again. It keeps its place in the policy's line.
func (t *Tree[J]) unblock(q *queue[J]) {
	var none J
	q.blockedFor = none
	delete(t.saving, q)
	delete(t.unsettled, q)
	for _, waiter := range q.memberWaiters {
		waiter.Leave()
	}
	q.memberWaiters = nil
	q.hearsArrivals = false
	t.alarms.Clear(q)
	t.mayGoUnasked(q)
	if t.rationings.Len() > 0 {
		t.releaseLowerRanks(q)
	}
}

// mayGoUnasked notes a queue that is not blocked, but may still have a place in a policy's line.
func (t *Tree[J]) mayGoUnasked(q *queue[J]) {
	if q.waiter.HasCompany() {
		t.woken = append(t.woken, q.node)
	} else {
		q.waiter.Leave()
	}
}

// releaseUnasked is called when no job can start.
//
// A policy that several queues share wakes only the first in its line. If Next never came to that
// queue, because something above it is stopped, the queue must leave the line, or those behind it
// would never wake. It stays if all of them are its siblings and of its rank: they are held by the
// same thing, and waking each in turn would be wasted.
func (t *Tree[J]) releaseUnasked() {
	for _, n := range t.woken {
		q := n.queue
		if q == nil || q.blocked() {
			continue
		}
		if !q.offering() || !q.waiter.AmongEquals(q.rank) {
			q.waiter.Leave()
		}
	}
	clear(t.woken)
	t.woken = t.woken[:0]
}
