package redispolicy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// refusalLife is how long a refusal stays valid if the member has no ticket, and so would not
	// be notified of a change.
	refusalLife = 50 * time.Millisecond

	// maxAskSpacing is how long a member with a ticket may put off asking, so that one grant
	// covers several jobs.
	maxAskSpacing = 5 * time.Millisecond
)

// refusal is a reply that said that a job must wait. The counter that holds the job keeps it, so
// that the member can refuse such jobs without calling again.
type refusal struct {
	valid      bool
	withTicket bool // the member has a ticket, so it will be notified if its turn comes sooner
	receivedAt quota.Instant

	cost  int64       // what the job costs the counter
	limit quota.Limit // to name in errors

	// creditCosts has the job's cost in every credit counter, if a credit counter refused it. Its
	// wait is then the time until a probe, which depends on all of those costs.
	creditCosts map[*counter]int64

	askAgainAt quota.Instant // Forever if only a notification or a renewal can tell
	notBefore  quota.Instant // the job cannot start sooner, whatever other members do
}

// checkRefusals returns the verdict of some counters on the job that was just checked, which the
// grant does not cover. Unless an earlier refusal applies to the job, the verdict is Pending, which
// has the member ask the server.
func checkRefusals(now quota.Instant, c *quota.Claim, counters []*counter) quota.Verdict {
	for _, k := range counters {
		r := &k.refusal
		// Without a ticket, a refusal is only for the jobs that were waiting for its reply.
		stale := c.Waiting == 0 || now >= r.receivedAt.Add(refusalLife)
		if stale && !r.withTicket {
			r.valid = false
		}
		if !r.valid || now >= r.askAgainAt || !r.appliesTo(k.jobCost) {
			continue
		}
		if now < r.notBefore {
			return quota.Verdict{Answer: quota.NotBefore, At: r.notBefore, Limit: r.limit}
		}
		return quota.Verdict{Answer: quota.NotYet, At: r.askAgainAt, Limit: r.limit}
	}
	return quota.Verdict{Answer: quota.Pending}
}

// appliesTo reports whether the refusal also holds for the job that was just checked, which costs
// the counter so much.
//
// A cheaper job than the refused one may fit, so it has to ask. A costlier job cannot fit, so it
// waits behind the ticket. If there is no ticket it asks too, because a caller that will not wait
// must be told the wait for its own cost.
func (r *refusal) appliesTo(cost int64) bool {
	for credit, refusedCost := range r.creditCosts {
		if credit.jobCost < refusedCost {
			return false
		}
	}
	if r.withTicket {
		return cost >= r.cost
	}
	return cost == r.cost
}

// noteRefusal gives the refusal in a reply to the counter that holds the job.
func (m *member) noteRefusal(now quota.Instant, c *call, r *reply) {
	blocker := r.blocker
	if blocker < 0 {
		// A pause or a quiet period holds the whole key, so any counter that the job needs will do.
		blocker = max(slices.IndexFunc(c.Counters, func(args counterArgs) bool { return args.Cost > 0 }), 0)
	}
	k := c.counters[blocker]
	k.refusal = refusal{
		valid:      true,
		withTicket: m.waitlist.hasTicket,
		receivedAt: now,
		cost:       c.Counters[blocker].Cost,
		limit:      k.limit,
		askAgainAt: m.whenToAskAgain(now, r),
		notBefore:  quota.Always,
	}
	if k.Kind == kindCredit {
		k.refusal.limit = m.tracker.journal.limitOn(m.calls.serverTime(now), quota.Cost{Unit: k.unit, N: k.refusal.cost})
		k.refusal.creditCosts = c.creditCosts()
	}

	// The script allows for what other members may give back, but not for what this one may.
	mayGiveBack := m.schedule.mustCall || c.heldGrant
	if r.certainWait != unknownWait && !mayGiveBack {
		k.refusal.notBefore = m.calls.sentAt.Add(r.certainWait)
	}
	// A notification comes on another connection, so it can overtake the reply that it corrects.
	k.refusal.bringForward(m.waitlist.notifiedTurn)
}

// creditCosts returns what the job that a call asked about costs each credit counter.
func (c *call) creditCosts() map[*counter]int64 {
	costs := map[*counter]int64{}
	for i, k := range c.counters {
		if k.Kind == kindCredit {
			costs[k] = c.Counters[i].Cost
		}
	}
	return costs
}

// whenToAskAgain returns when the member should next ask for the job that a reply has refused.
func (m *member) whenToAskAgain(now quota.Instant, r *reply) quota.Instant {
	sentAt := m.calls.sentAt
	if r.wait == unknownWait {
		return quota.Forever
	}
	if !m.waitlist.hasTicket {
		// The refusal lasts for at least a round trip, so that a caller who will not wait gets to
		// see it, and does not ask again.
		return now.Add(max(r.wait, now.Sub(sentAt)))
	}

	// Counting the wait from when the call was made has the next call arrive just on time.
	due := sentAt.Add(r.wait)

	// Under a fast limit, calls are spaced out. If the wait is certain then the next call will get a
	// grant, so it need only be spaced from the previous grant.
	spacedFrom := sentAt
	if r.wait == r.certainWait {
		spacedFrom = m.grant.lastStart
	}
	return max(due, spacedFrom.Add(min(m.reportDelay, maxAskSpacing)))
}

// bringForward ends the refusal at turn, unless it ends sooner.
func (r *refusal) bringForward(turn quota.Instant) {
	r.askAgainAt = min(r.askAgainAt, turn)
	r.notBefore = min(r.notBefore, turn)
}

// forgetRefusals has the next check of any job ask the server.
func (m *member) forgetRefusals() {
	for _, k := range m.counters {
		k.refusal.valid = false
	}
}
