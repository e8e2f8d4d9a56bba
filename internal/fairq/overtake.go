package fairq

import (
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

// This file finds work for a pool's members that would otherwise stand idle while its first job waits.
//
//   - A member that could never take the first job takes the next one that it can.
//   - A fallback takes the first job that is overdue, which means that it would otherwise wait for longer than the
//     fallback's After. If the other members can start 50 jobs in that time, that is the 51st.
//
// A pool's queue that is blocked for one of its own jobs offers nothing from its batchers. So their items count as
// further back in it.

// lookAhead is how many jobs are offered to a member that can take none of them, before it is left idle.
const lookAhead = 64

// overtaker is called when first has been checked, and every ordinary member of its pool is busy or could never take it.
// It returns a job at or below its queue that another member agrees to, or nil. The tree's hold then says what to wait for.
func (t *Tree[J]) overtaker(first J, now quota.Instant) J {
	var none J
	certain := t.denial.Certain
	defer func() { t.denial.Certain = certain }()

	for tier, members := range first.Pool().tiers {
		for q := range first.Node().queue.withJobs {
			if q.fillsUntil() > now {
				continue
			}
			j := t.firstTaken(t.candidates(q, first, tier, now), members[0].tier(), now)
			if len(t.poll.agreed) > 0 {
				return j
			}
			if len(t.poll.almost) > 0 {
				t.explainPoll(j, now)
				return none
			}
		}
	}
	t.explainPoll(first, now)
	return none
}

// firstTaken offers jobs to a tier until some member agrees or almost does, and returns that job. It returns nil if none does.
func (t *Tree[J]) firstTaken(jobs iter.Seq[J], tier time.Duration, now quota.Instant) (none J) {
	offered := 0
	for j := range jobs {
		hasIdle := t.offer(j, tier, now)
		offered++
		if len(t.poll.agreed) > 0 || len(t.poll.almost) > 0 {
			return j
		}
		if !hasIdle || offered == lookAhead {
			break
		}
	}
	return none
}

// withJobs yields the queues at or below q that have jobs of their own.
func (q *queue[J]) withJobs(yield func(*queue[J]) bool) { q.visitWithJobs(yield) }

func (q *queue[J]) visitWithJobs(yield func(*queue[J]) bool) (more bool) {
	more = q.jobs.Len() == 0 || yield(q)
	for child := q.children.Front(); more && child != nil; child = q.children.Next(child) {
		more = child.visitWithJobs(yield)
	}
	return more
}

// fillsUntil returns the time before which none of a pool's queue may start, because it is a batch that is filling.
func (q *queue[J]) fillsUntil() quota.Instant {
	if batch := q.node.Front().Options().Batch; batch != nil {
		return batch.FillUntil()
	}
	return quota.Always
}

// offer asks about a job at those members of one tier that are not busy. It reports whether any is still idle.
func (t *Tree[J]) offer(j J, tier time.Duration, now quota.Instant) (hasIdle bool) {
	if j.Err() != nil || t.host.FreePlaces(j) <= 0 {
		return true
	}
	for m := range j.Pool().Members {
		if m.tier() == tier && t.poll.refusalBy(m.Node) == nil {
			t.record(j, m, t.askMember(j, m, now))
			hasIdle = hasIdle || t.denial.Hold.Answer == quota.Never
		}
	}
	return hasIdle
}

// candidates yields the jobs of q that a tier may take, best first. polled is the job that the pool has just been asked about.
func (t *Tree[J]) candidates(q *queue[J], polled J, tier int, now quota.Instant) iter.Seq[J] {
	first := q.node.Front()
	order, sample := q.sorted(), first.Pool().tiers[tier][0]
	if !sample.Fallback {
		return order.byTurn.From(0)
	}
	return func(yield func(J) bool) {
		forecast := t.forecast(first, first.Pool().tiers[:tier], now)
		patience := func(j J) time.Duration { return sample.After - now.Sub(j.Options().queuedSince) }
		firstReadyAt, savedFor := t.poll.soonestFor(first)
		// The forecast sees only totals, but a member's refusal says just when it has room for the first job.
		startsWithin := func(d time.Duration) int {
			if firstReadyAt <= now.Add(d) {
				return max(forecast.StartsWithin(d), 1)
			}
			return forecast.StartsWithin(d)
		}
		hasNoOther := first == polled && !savedFor
		if hasNoOther || patience(first) <= 0 || startsWithin(patience(first)) == 0 {
			if !yield(first) {
				return
			}
		}
		// The forecast may be wrong, and it leaves out the jobs that will come in ahead.
		for j := range order.byAge.From(0) {
			if patience(j) > 0 {
				break
			}
			if !yield(j) {
				return
			}
		}
		order.byTurn.From(startsWithin(sample.After))(yield)
	}
}

// forecast describes some tiers of a pool, which have just been polled, for working out how soon they can start its jobs.
func (t *Tree[J]) forecast(first J, tiers [][]*Member[J], now quota.Instant) (members report.Members) {
	const costSampleSize = 8 // a forecast is made for each job that arrives, so it must be cheap
	n := first.Node()
	backlog := report.Target{Now: now.Time(), Queued: int(n.Waiting), CostsInOrder: true}
	if batch := first.Options().Batch; batch != nil {
		backlog.BatchSize = batch.Most
	}
	for j := range n.queue.sorted().byTurn.From(0) {
		backlog.Costs = append(backlog.Costs, j.Options().Costs)
		if len(backlog.Costs) == costSampleSize {
			break
		}
	}
	for _, m := range slices.Concat(tiers...) {
		member := m.describe(n, backlog, now)
		member.After = 0 // the jobs in question are overdue for this member too
		if refusal := t.poll.refusalBy(m.Node); refusal != nil && refusal.Answer == quota.NotBefore {
			member.After = refusal.At.Sub(now)
		}
		members = append(members, member)
	}
	return members
}

// nextOverdue returns when the oldest job of a pool's queue will next have waited for a fallback's After.
func (q *queue[J]) nextOverdue(pool *Pool[J], now quota.Instant) quota.Instant {
	next := quota.Forever
	if q.order == nil {
		return next
	}
	for m := range pool.Members {
		if !m.Fallback {
			continue
		}
		passed := 0
		for j := range q.order.byAge.From(0) {
			due := j.Options().queuedSince.Add(m.After)
			if due > now {
				next = min(next, due)
			}
			passed++
			if due > now || passed == lookAhead {
				break
			}
		}
	}
	return next
}

// jobOrder is the pooled jobs of one queue, in two orders. A queue's own line shows only its first job, so this is made
// when others are first needed, and then kept for as long as the queue is open. Its methods do nothing if it is nil.
type jobOrder[J Job[J]] struct {
	byTurn, byAge list.Sorted[J]
	turns         list.Map[J, list.Key] // each job's key in byTurn, since its rank may change
}

// isOvertaken reports whether the queue's first job has been held, since it opened, while others were offered to idle members.
func (q *queue[J]) isOvertaken() bool { return q.order != nil }

func (q *queue[J]) sorted() *jobOrder[J] {
	if q.order == nil {
		q.order = new(jobOrder[J])
		for j := range q.jobs.All {
			q.order.add(j)
		}
	}
	return q.order
}

func ageOf(options *Options) list.Key {
	return list.Key{First: int64(options.queuedSince), Second: options.Arrival}
}

func (o *jobOrder[J]) add(j J) {
	if o == nil || !isPooled(j.Options()) {
		return
	}
	options := j.Options()
	turn := list.Key{First: ^options.Rank, Second: options.age()}
	o.turns.Set(j, turn)
	o.byTurn.Insert(turn, j)
	o.byAge.Insert(ageOf(options), j)
}

func (o *jobOrder[J]) remove(j J) {
	if o == nil || !isPooled(j.Options()) {
		return
	}
	o.byTurn.Delete(o.turns.Get(j))
	o.byAge.Delete(ageOf(j.Options()))
	o.turns.Delete(j)
}
