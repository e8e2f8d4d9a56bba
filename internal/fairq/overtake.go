package fairq

import (
	"iter"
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
// A batcher on a pool has a queue of its own, below the pool's. While the pool's queue is blocked, the batcher's offer
// goes unheard, so its items are looked at here too.

// lookAhead is how many jobs are offered to a member that can take none of them, before it is left idle.
const lookAhead = 64

// overtaker is called when a job has been refused, and every ordinary member of its pool is busy or could never take it.
// It returns a job at or below its queue that another member agrees to, or nil. With nil, the tree's denial says what to wait for.
func (t *Tree[J]) overtaker(refused J, now quota.Instant) J {
	var none J
	certain := t.denial.Certain
	defer func() { t.denial.Certain = certain }()

	for tierIndex, members := range refused.Pool().tiers {
		for q := range targetOf(refused).queue.ofPool(refused.Pool()) {
			if q.fillsUntil() > now {
				continue
			}
			j := t.firstTaken(t.candidates(q, refused, tierIndex, now), members[0].tier(), now)
			if len(t.answers.agreed) > 0 {
				return j
			}
			if len(t.answers.heldElsewhere) > 0 {
				t.explainAnswers(j, now)
				return none
			}
		}
	}
	t.explainAnswers(refused, now)
	return none
}

// firstTaken offers jobs to a tier until some member agrees or is only held elsewhere, and returns that job. It returns nil if none does.
func (t *Tree[J]) firstTaken(jobs iter.Seq[J], tier time.Duration, now quota.Instant) (none J) {
	offered := 0
	for j := range jobs {
		goOn := t.offer(j, tier, now)
		offered++
		if len(t.answers.agreed) > 0 || len(t.answers.heldElsewhere) > 0 {
			return j
		}
		if !goOn || offered == lookAhead {
			break
		}
	}
	return none
}

// ofPool yields those queues at or below q whose first job is for a pool. A choice's requests may wait above other work.
func (q *queue[J]) ofPool(p *Pool[J]) iter.Seq[*queue[J]] {
	return func(yield func(*queue[J]) bool) { q.visitOfPool(p, yield) }
}

func (q *queue[J]) visitOfPool(p *Pool[J], yield func(*queue[J]) bool) (more bool) {
	var none J
	first := q.front()
	isOfPool := first != none && isPooled(first.Options()) && first.Pool() == p
	more = !isOfPool || yield(q)
	for child := q.children.Front(); more && child != nil; child = q.children.Next(child) {
		more = child == q.tenants || child.visitOfPool(p, yield) // its tenants' jobs count as q's
	}
	return more
}

// fillsUntil returns the time before which none of a pool's queue may start, because it is a batch that is filling.
func (q *queue[J]) fillsUntil() quota.Instant {
	if batch := q.front().Options().Batch; batch != nil {
		return batch.FillUntil()
	}
	return quota.Always
}

// offer asks about a job at those members of one tier that are not busy. It reports whether to offer them another.
func (t *Tree[J]) offer(j J, tier time.Duration, now quota.Instant) (goOn bool) {
	if j.Err() != nil {
		return true
	}
	if t.host.FreePlaces(j) <= 0 {
		t.offerLackedPlace = true
		return true
	}
	jd := j.Pool().newJudge(now)
	for m := range j.Pool().Members {
		if m.tier() != tier || t.answers.refusalBy(m.Node) != nil {
			continue
		}
		agrees := t.askMember(j, m, now)
		avoided := t.avoidIfFailing(j, m, jd)
		t.noteAnswer(j, m, agrees && !avoided)
		goOn = goOn || t.denial.Hold.Answer == quota.Never
	}
	return goOn
}

// candidates yields the jobs of q that a tier may take, best first. refused is as for overtaker.
//
// Ordinary members may take any. A fallback is offered these, some of them perhaps twice:
//
//  1. the queue's front job, if no earlier tier can start it in time;
//  2. the jobs that have already waited for After, since a forecast may be wrong;
//  3. the jobs beyond the number that the earlier tiers can start within After.
func (t *Tree[J]) candidates(q *queue[J], refused J, tierIndex int, now quota.Instant) iter.Seq[J] {
	front, order, tiers := q.front(), q.sorted(), refused.Pool().tiers
	if !tiers[tierIndex][0].Fallback {
		return order.byTurn.From(0)
	}
	after := tiers[tierIndex][0].After
	return func(yield func(J) bool) {
		forecast := t.forecast(front, tiers[:tierIndex], now)
		timeLeft := func(j J) time.Duration { return after - now.Sub(j.Options().queuedSince) }
		frontReadyAt, awaitsMember := t.answers.soonestFor(front)
		// The forecast sees only totals, but a member's refusal says just when it has room for the front job.
		startsWithin := func(d time.Duration) int {
			if frontReadyAt <= now.Add(d) {
				return max(forecast.StartsWithin(d), 1)
			}
			return forecast.StartsWithin(d)
		}
		noEarlierTierCanTakeIt := front == refused && !awaitsMember
		if noEarlierTierCanTakeIt || timeLeft(front) <= 0 || startsWithin(timeLeft(front)) == 0 {
			if !yield(front) {
				return
			}
		}
		for j := range order.byAge.From(0) {
			if timeLeft(j) > 0 {
				break
			}
			if !yield(j) {
				return
			}
		}
		order.byTurn.From(startsWithin(after))(yield)
	}
}

// forecast describes some tiers of a pool, which have just been asked, for working out how soon they can start its jobs.
func (t *Tree[J]) forecast(first J, tiers [][]*Member[J], now quota.Instant) (members report.Members) {
	const costSampleSize = 8 // a forecast is made for each job that arrives, so it must be cheap
	n := targetOf(first)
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
	for _, m := range withOwnQuota(tiers) {
		member := m.describe(n, backlog, now)
		member.After = 0 // the jobs in question are overdue for this member too
		if refusal := t.answers.refusalBy(m.Node); refusal != nil && refusal.Answer == quota.NotBefore {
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

// jobOrder is the pooled jobs of one queue and of its tenants, in two orders. A queue's own line shows only its first job, so this is made
// when others are first needed, and then kept for as long as the queue is open. Its methods do nothing if it is nil.
type jobOrder[J Job[J]] struct {
	byTurn, byAge list.Sorted[J]
	turns         list.Map[J, list.Key] // each job's key in byTurn, since its rank may change
}

// hasLookedAhead reports whether jobs behind the first have been offered to idle members, at any time since the queue opened.
func (q *queue[J]) hasLookedAhead() bool { return q.order != nil }

func (q *queue[J]) sorted() *jobOrder[J] {
	if q.order == nil {
		q.order = new(jobOrder[J])
		for j := range q.jobs.All {
			q.order.add(j)
		}
		for _, j := range q.tenants.collect(func(J) bool { return true }) {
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
