package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/quota"
)

// ticket is how a reservation waits its turn: as a job with no task, whose caller stays to hear that
// it has started. All else that sets it apart from other jobs is stated in its options.
//
// A ticket's last call comes when half of the time to its deadline has gone. From then on a Tracker must
// not hold it on a guess.
type ticket struct {
	job     job
	options jobOptions

	ownRank   int64 // from its priority; inside a job it queues with an urgent rank instead
	startedAt quota.Instant

	// pinned is the node that a retry has pinned until the ticket's job is accepted, or nil.
	pinned *node

	decided  chan struct{} // closed when it leaves the queue; nil unless it is queued
	lastCall alarm.Alarm
}

// prepare readies a ticket whose options have been set.
func (t *ticket) prepare(ctx context.Context) {
	t.job.ctx.InitAsGiven(ctx, &t.job)
	t.job.options = &t.options
	t.ownRank = t.options.Rank
}

// copyFrom readies a new ticket with the options that another was given.
func (t *ticket) copyFrom(ctx context.Context, other *ticket) {
	t.options = other.options
	t.options.Rank = other.ownRank
	t.options.StartBy = quota.Forever
	t.options.Slotless = nil
	t.options.SharesPlace = false
	t.options.OfTenant = false
	t.options.site = nil
	t.options.member = nil
	t.prepare(ctx)
}

// shareWith makes the ticket part of a running job, so that it takes no slots on that job's path. If
// prepaid is true, it is not charged there at all.
func (t *ticket) shareWith(parent *job, prepaid bool) {
	t.shareSlotsOn(&parent.siteLocked().Stage)
	t.options.Prepaid = prepaid
	t.options.SharesPlace = true
}

// hideLocked keeps from observers a ticket that the user never asked for.
func (t *ticket) hideLocked(s *Scheduler) {
	t.options.history = nil
	if t.options.Arrival == 0 { // or acceptLocked would take it for a new job, and give it a history
		t.options.Arrival = s.queues.NextArrival()
	}
}

// awaitAdmissionLocked queues the ticket, and releases the lock until it has started or failed.
func (t *ticket) awaitAdmissionLocked(ctx context.Context, to Target) error {
	j, s := &t.job, to.scheduler()
	if m, ok := to.(*Movable); ok {
		m.job = j
		t.options.Costs = admit.WithMissing(t.options.Costs, m.estimates)
	}
	accepted := j.acceptLocked(ctx, to, nil)
	t.unpinLocked() // the job has a pin of its own now, and Stats would count both
	if !accepted {
		return j.err()
	}
	if t.options.SharesPlace {
		t.followParentLocked() // its key may have been rebuilt while the lock was released
	}
	j.startOrEnqueueLocked(nil)
	if j.phase == queued {
		t.awaitTurnLocked(ctx, s)
	}
	if j.phase == running {
		t.startedAt = j.attemptLocked().permit.Started()
	}
	return j.err()
}

func (t *ticket) unpinLocked() {
	if t.pinned != nil {
		t.pinned.unpinLocked()
		t.pinned = nil
	}
}

func (t *ticket) urgency() fairq.Urgency {
	u := fairq.Urgency{Prepaid: t.options.Prepaid, Rank: t.ownRank}
	for m := range t.job.node.SlotMeters {
		if !slices.Contains(t.options.Slotless, m) {
			u.Lacks = append(u.Lacks, m)
		}
	}
	return u
}

func (t *ticket) awaitTurnLocked(ctx context.Context, s *Scheduler) {
	t.decided = make(chan struct{})
	t.job.listenLocked(t)
	if at := t.options.LastCall; at != quota.Forever {
		s.alarms.Set(t, at)
	}
	s.lock.Await(t.decided, ctx.Done())
	if t.job.phase == queued {
		t.job.withdrawLocked(ctx.Err())
	}
}

// jobChanged implements listener.
func (t *ticket) jobChanged(j *job) {
	if t.decided != nil && j.phase != queued {
		close(t.decided)
		t.decided = nil
		j.node.s.alarms.Clear(t)
	}
}

// Alarm implements [alarm.Owner].
func (t *ticket) Alarm() *alarm.Alarm { return &t.lastCall }

// Wake implements [alarm.Owner]. The ticket's last call has come.
func (t *ticket) Wake(quota.Instant) { t.job.node.s.lock.Later(t) }

// leastLastCallGap ends the halving of a ticket's remaining time. Timers are no more exact than this.
const leastLastCallGap = time.Millisecond

// Notify implements [admit.Listener]. It starts the ticket out of turn if it can, since the queues ask
// only about their first job, which may have more time. If something else holds the ticket, it tries
// again whenever half of the remaining time has gone.
func (t *ticket) Notify() {
	j := &t.job
	if j.phase != queued {
		return
	}
	s := j.node.s
	now := s.lock.Now()
	if s.queues.MayOvertakeGuess(j) {
		j.startLocked()
		s.queues.RecheckPath(j.Node()) // serving it took those queues out of their policies' lines
		s.workers.Dispatch()
		return
	}
	deadline := s.queues.Deadline(j)
	if next := halfway(now, deadline); deadline != quota.Forever && next.Sub(now) > leastLastCallGap {
		s.alarms.Set(t, next)
	}
}

func halfway(from, to quota.Instant) quota.Instant { return from.Add(to.Sub(from) / 2) }
