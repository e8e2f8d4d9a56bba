package track

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Learner learns what one server allows. Its methods Check, Take, Update and State are those of
// a policy's rule. The exported fields are settings, which may be changed between calls.
type Learner struct {
	// Documented is the limits that the user has stated. The caller enforces them. The learner
	// uses them only to fill in what readings leave out, such as the length of the window.
	Documented []quota.Limit

	// Share is the part of each quota that may be spent.
	Share float64

	// Reserves is how much of each unit must be left for others.
	Reserves map[string]int64

	// InFleet means that a fleet's shared credit decides how much of a quota may be spent. This
	// learner sees too few of the fleet's answers to decide, so its quota models hold no job.
	InFleet bool

	// Peers is how many other processes are known to call the same server. The ramp grows more
	// slowly to leave each of them an equal part.
	Peers int64

	requests requestTable
	models   []*quotaModel
	ramp     ramp
	pacer    pacer
	promises promises

	// rampBeforeBlockage is the ramp as it was when the last blockage restarted it. It is
	// restored if the blockage proves to be a false alarm.
	rampBeforeBlockage ramp

	// pacedQuota is the quota that caused the last blockage by running out, if one did. Such a
	// quota gives counts but no reset, so the pacer's only task is to find when it refills.
	pacedQuota *quotaModel

	// statedConcurrency is the cap on concurrent requests that the server has stated, or 0.
	statedConcurrency int64

	lastBacklog quota.Instant // when a request last left while others stayed in the queue
	lastAnswer  quota.Instant
	pauseEnd    quota.Instant // the end of the wait that the server asked for
	resumeAt    quota.Instant // pauseEnd plus a little jitter or, if it is later, the end of the gap after a promise

	// consumed is the cost that the server last stated for a request. It is kept for State.
	consumed    int64
	hasConsumed bool
}

// New returns a learner that knows nothing yet.
func New() Learner {
	return Learner{
		Share: 1, ramp: newRamp(), pacer: newPacer(),
		lastBacklog: quota.Always, lastAnswer: quota.Always, pauseEnd: quota.Always, resumeAt: quota.Always,
	}
}

// Reserve returns how much of a unit must be left for others.
func (l *Learner) Reserve(unit string) int64 {
	for name, n := range l.Reserves {
		if quota.SameUnit(name, unit) {
			return n
		}
	}
	return 0
}

// Check says whether a job may start.
func (l *Learner) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	l.advance(now)
	h := hold{certain: l.pauseEnd, firm: l.resumeAt, guess: quota.Always}
	usePacer := true
	for _, q := range l.models {
		d := demand{price: q.priceOf(c.Costs), claim: c}
		if !q.hasCounts || d.cost == 0 || q.hasLapsed(now) {
			continue
		}
		if d.stated && q.reading.HasLimit && d.cost > q.limit {
			err := fmt.Errorf("%w: %d %s is more than the server's limit of %d", admit.ErrCostTooHigh, d.cost, q.reading.Unit, q.limit)
			return quota.Verdict{Answer: quota.Never, Limit: q.asLimit(), Err: err}
		}
		if l.InFleet {
			if q == l.pacedQuota {
				usePacer = false // the fleet finds this quota's refill
			}
			continue
		}

		d.reserve = clampAmount(l.Reserve(q.reading.Unit))
		if l.Share < 1 {
			forOthers := q.holdForShare(&h, l.shareOf(q.limit), d.cost)
			d.reserve = max(d.reserve, forOthers)
		}
		q.holdJob(&h, &d, l.requests.unanswered)
		if q == l.pacedQuota && q.hasCreditFor(&d) && !l.pacer.blockage.active {
			usePacer = false // the schedule only stands in for this quota's reset, and credit is better evidence
		}
	}
	if usePacer {
		l.pacer.holdJob(&h, c, &l.requests)
	}
	if !c.Slotless {
		l.holdForUnanswered(&h, c)
	}
	return l.verdict(now, &h, c)
}

// verdict turns the hold on a job into the answer to Check.
func (l *Learner) verdict(now quota.Instant, h *hold, c *quota.Claim) quota.Verdict {
	if h.certain > now {
		return quota.Verdict{Answer: quota.NotBefore, At: h.certain, Limit: h.limit}
	}
	until := max(h.firm, min(h.guess, c.LastCall))
	if until <= now {
		return quota.Verdict{}
	}
	if oldest := l.requests.inFlight.Front(); oldest != nil {
		// No event marks the moment when this request is taken to have arrived, which may free
		// the job. So the job must ask again then.
		until = min(until, oldest.sentAt.Add(maxTransit))
	}
	return quota.Verdict{Answer: quota.NotYet, At: until}
}

// shareOf returns how much of a limit may be spent.
func (l *Learner) shareOf(limit int64) int64 {
	const floatError = 1e-9 // without it, 0.29 of 100 would be 28
	return int64(l.Share*float64(limit) + floatError)
}

// holdForUnanswered holds a job while as many requests are unanswered as the server's stated cap
// or the ramp allows.
func (l *Learner) holdForUnanswered(h *hold, c *quota.Claim) {
	unanswered := l.requests.unanswered
	if l.statedConcurrency > 0 && unanswered >= l.statedConcurrency {
		h.firmUntil(l.requests.lastSent().Add(maxTransit))
	}
	if !l.ramp.isOff && l.ramp.isFull(unanswered) {
		h.guessUntil(l.ramp.nextWidening(c, l.Peers))
	}
}

// Take charges a job that is starting.
func (l *Learner) Take(now quota.Instant, c *quota.Claim) {
	req := l.requests.acquire()
	c.Mark = int64(req.id)
	req.adopted = c.Start < now
	l.send(now, req, c)
}

// send tells every part of the learner that a request is leaving.
func (l *Learner) send(now quota.Instant, req *request, c *quota.Claim) {
	var idle time.Duration // for how long there has been nothing to send
	if l.requests.unanswered == 0 && l.lastAnswer != quota.Always {
		idle = clampWait(now.Sub(max(l.lastAnswer, l.resumeAt)))
		if idle >= lapseTime && l.isStale(now) {
			l.ramp = newRamp()
		}
	}
	if c.Waiting >= minBacklog {
		l.lastBacklog = now
	}
	if !req.adopted {
		l.ramp.send(now, c, l.requests.unanswered, l.Peers)
	}
	req.costs = append(req.costs[:0], c.Costs...)
	l.pacer.send(now, req, idle)
	l.requests.send(now, req)
	for _, q := range l.models {
		q.send(req)
	}
}

// minBacklog is the least Claim.Waiting that shows a backlog: the job itself and one behind it.
const minBacklog = 2

// isStale reports whether what was learned is too old to justify a burst.
func (l *Learner) isStale(now quota.Instant) bool {
	for _, q := range l.models {
		if q.hasCounts && q.hasLapsed(now) {
			return true
		}
	}
	return now >= l.lapsesAt()
}

// advance draws the conclusions that follow from the passing of time alone.
func (l *Learner) advance(now quota.Instant) {
	// A request that hangs is taken to have arrived. Otherwise it would be charged to every later window.
	for {
		oldest := l.requests.inFlight.Front()
		if oldest == nil || now < oldest.sentAt.Add(maxTransit) {
			break
		}
		l.arriveWithoutCounts(now, oldest)
	}
	l.pacer.advance(now)
}

// lapsesAt returns when the learner, if it is left alone, will know nothing that is still of use.
func (l *Learner) lapsesAt() quota.Instant {
	end := max(l.lastAnswer, l.resumeAt).Add(l.pacer.schedule.safePeriod)
	if l.pacer.blockage.active {
		end = max(end, l.pacer.blockage.probeDue)
	}
	end = end.Add(lapseTime)
	for _, q := range l.models {
		if q.hasCounts {
			end = max(end, q.lapsesAt())
		}
	}
	return end
}

// State describes what is known.
func (l *Learner) State(now quota.Instant) quota.State {
	state := quota.State{Consumed: l.consumed, HasConsumed: l.hasConsumed, Recovery: max(l.lapsesAt().Sub(now), 0)}
	for _, q := range l.models {
		state.Readings = append(state.Readings, q.shown)
	}
	state.Pace = l.pacer.usage(now)
	return state
}

// HeldUntil returns the moment before which a job with no stated cost is sure not to start. That
// is the end of a pause, or the refill of a quota that is used up. If there is neither, it is now.
func (l *Learner) HeldUntil(now quota.Instant) quota.Instant {
	claim := quota.Claim{Cost: 1, LastCall: quota.Forever}
	if v := l.Check(now, &claim); v.Answer == quota.NotBefore {
		return v.At
	}
	return now
}

// HoldUntil holds every job until t, as a pause does.
func (l *Learner) HoldUntil(now, t quota.Instant) {
	l.pauseEnd = max(l.pauseEnd, min(t, now.Add(maxWait)))
	l.resumeAt = max(l.resumeAt, l.pauseEnd)
}
