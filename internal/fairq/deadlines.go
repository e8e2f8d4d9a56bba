package fairq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// ErrQueueTimeout is the error of a job whose Options.StartBy has passed. Package scheduler exports
// and documents it.
var ErrQueueTimeout error = admit.TimeoutError("job timed out in the queue")

const noMaxWait time.Duration = math.MaxInt64

// patience is how long a job is willing to wait.
type patience struct {
	deadline quota.Instant // when it must have started
	maxWait  time.Duration // the longest single wait
}

var endlessPatience = patience{quota.Forever, noMaxWait}

// runsOut returns the latest end that the job accepts for a wait that begins now.
func (p patience) runsOut(now quota.Instant) quota.Instant {
	return min(p.deadline, now.Add(p.maxWait))
}

func (t *Tree[J]) patienceOf(j J, options *Options) patience {
	p := endlessPatience
	if options != nil {
		p.deadline = options.StartBy
		if options.MaxWait > 0 {
			p.maxWait = options.MaxWait
		}
	}
	if deadline, ok := j.Deadline(); ok && t.realTime {
		p.deadline = min(p.deadline, admit.InstantOf(deadline))
	}
	return p
}

// Deadline returns when a job must have started, by its context and its queue timeout.
func (t *Tree[J]) Deadline(j J) quota.Instant { return t.patienceOf(j, j.Options()).deadline }

// Hopeless asks the policies of a job, which need not be in the tree. It returns the job's error if
// it is sure not to start in time, and otherwise nil.
func (t *Tree[J]) Hopeless(j J, now quota.Instant) error {
	if t.check(j, now) {
		return nil
	}
	return t.earlyFailure(j, now)
}

// earlyFailure is Hopeless for a job that has just been refused.
func (t *Tree[J]) earlyFailure(j J, now quota.Instant) error {
	hold, certain := &t.denial.Hold, &t.denial.Certain
	options := j.Options()
	switch {
	case hold.Answer == quota.Never:
		return hold.Err
	case options != nil && options.NoWait && hold.Answer != quota.Pending:
		return hold.Limited(now)
	case certain.Answer == quota.Yes:
		return nil
	case options != nil && certain.At > options.StartBy:
		return admit.TooLate(ErrQueueTimeout, certain.Limited(now))
	case certain.At > t.patienceOf(j, options).runsOut(now):
		return admit.TooLate(context.DeadlineExceeded, certain.Limited(now))
	}
	return nil
}

func (t *Tree[J]) failIfHopeless(j J, now quota.Instant) (failed bool) {
	err := t.Hopeless(j, now)
	if err != nil {
		t.host.Fail(j, err)
	}
	return err != nil
}

// deadlines lets a queue tell, without looking through its jobs, that a wait can fail none of them.
type deadlines struct {
	least    patience      // no job at or below the queue has less
	reviewed quota.Instant // the end of the longest wait that the jobs have been checked against
	paused   quota.Instant // likewise, of the longest pause
}

var noDeadlines = deadlines{least: endlessPatience, reviewed: quota.Always, paused: quota.Always}

// add takes in a job that has not been checked against the waits so far.
func (d *deadlines) add(p patience, now quota.Instant) {
	d.least.deadline = min(d.least.deadline, p.deadline)
	d.least.maxWait = min(d.least.maxWait, p.maxWait)
	d.reviewed = min(d.reviewed, p.runsOut(now))
}

// notePause makes sure that the jobs are reviewed against a new pause, even if they have been against
// a longer wait. That wait may have been for a costly job, and a cheap one would have passed the review.
// A pause holds every job, so only an earlier pause counts.
func (d *deadlines) notePause(now, until quota.Instant) {
	if until != d.paused {
		d.reviewed = min(d.reviewed, max(d.paused, now))
		d.paused = until
	}
}

// checkArrival fails a job that has just been pushed, if it is hopeless. To keep a plain job cheap,
// its policies are asked only if it has a cost that they might never admit, or if it has a deadline
// and something on its path is holding jobs up.
func (t *Tree[J]) checkArrival(j J, n *Node[J], options *Options) {
	hasCosts := n.Priced() || options != nil && (options.Costs != nil || anyPath(j, (*Node[J]).Priced))
	p := t.patienceOf(j, options)
	hasDeadline := p != endlessPatience
	if hasCosts || hasDeadline && t.isHeldUp(j, n) {
		if t.failIfHopeless(j, t.lock.Now()) {
			return
		}
	}
	if hasDeadline {
		for q := n.queue; q != nil; q = q.parent {
			q.deadlines.add(p, t.lock.Latest())
		}
	}
}

func (t *Tree[J]) isHeldUp(j J, n *Node[J]) bool {
	for q := n.queue; q != nil; q = q.parent {
		hasWaited := q.deadlines.reviewed != quota.Always
		if q.stopped() || hasWaited || q.node.PausedUntil() > t.lock.Latest() {
			return true
		}
	}
	return t.host.FreePlaces(j) <= 0
}

// waitPerReviewedJob decides when a wait is long enough to look through a queue. Looking at one job
// takes about a thousandth of this, so reviews take a small part of the time that is spent waiting.
// With 10,000 jobs queued, only a wait of a second or more is reviewed.
const waitPerReviewedJob = 100 * time.Microsecond

// reviewWait fails the jobs at or below n that cannot outlast a wait which n is certain to have.
func (t *Tree[J]) reviewWait(n *Node[J], now, until quota.Instant) {
	q := n.queue
	if q == nil || until <= q.deadlines.least.runsOut(now) {
		return
	}
	unreviewed := until.Sub(max(now, q.deadlines.reviewed))
	if unreviewed < time.Duration(n.Waiting)*waitPerReviewedJob {
		return
	}
	q.deadlines.reviewed = until
	soonest := quota.Forever
	t.review(q, now, func(j J) bool {
		p := t.patienceOf(j, j.Options())
		soonest = min(soonest, p.deadline)
		return until > p.runsOut(now)
	})
	q.deadlines.least.deadline = soonest
}

// review fails those of the suspects at or below q that are hopeless.
func (t *Tree[J]) review(q *queue[J], now quota.Instant, suspect func(J) bool) {
	for _, j := range q.collect(suspect) {
		t.failIfHopeless(j, now)
	}
}

// Explain adds to the timeout of a waiting job the fault, if any, of the policy that holds it. It
// returns other errors as they are.
func (t *Tree[J]) Explain(j J, err error) error {
	q := j.Node().queue
	for q != nil && q.fault == nil {
		q = q.parent
	}
	if q == nil || !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", err, q.fault)
}
