package admit

import "github.com/sluice/sluice/quota"

// Remote is the rule of a meter whose quota is kept on a server. It answers Pending until it has
// asked for a grant, which it does on another goroutine, so no network call happens under the lock.
type Remote interface {
	Rule

	// Ask has the rule ask its server about the job that it has just checked. It is called once
	// only Pending answers hold that job.
	Ask(now quota.Instant, c *quota.Claim, d Demand)

	// Stayed means that a job which the rule has refused is going to wait.
	Stayed(now quota.Instant)

	// Deserted means that the last waiter has left. It may be back in a moment.
	Deserted()

	// Withdraw gives back what the rule took for a job that has given up, unless other jobs want
	// it. It tries once.
	Withdraw(now quota.Instant) Delivery

	// PausedUntil returns the end of the latest pause that the rule knows of.
	PausedUntil() quota.Instant
}

// Demand is the work that waits for a [Remote]. It keeps the rule from taking more than can be used.
type Demand struct {
	// Startable is how many jobs are known to be able to start at once, if the rule agrees.
	Startable int64

	// Patient means that the job will wait if it is refused.
	Patient bool

	// Instant means that the job takes no time, and so is never in flight.
	Instant bool
}

// Prepare tells the path that only Pending answers hold the job, so that its remote rules can all
// ask at once. most is the caller's own bound on the jobs that could start.
func (p *Permit) Prepare(now quota.Instant, most int64, patient bool) {
	demand := Demand{Startable: p.startable(now, most), Patient: patient, Instant: p.timing == Immediate}
	for c := range p.charges {
		switch rule := c.Meter.Rule.(type) {
		case Remote:
			rule.Ask(now, &p.claim, demand)
		case *Guard:
			rule.Prepare(now, &p.claim)
		}
	}
}

// Stay is called when the job begins to wait for hold. If that is a remote rule's refusal, Stay
// tells every remote rule that refuses the job, so that the job queues for them all at once.
func (p *Permit) Stay(now quota.Instant, hold *Refusal) {
	if hold.Meter == nil || !hold.Meter.Kind.Remote || hold.Answer == quota.Pending {
		return
	}
	for c := range p.charges {
		rule, remote := c.Meter.Rule.(Remote)
		if !remote {
			continue
		}
		if answer := rule.Check(now, &p.claim).Answer; answer == quota.NotBefore || answer == quota.NotYet {
			rule.Stayed(now)
		}
	}
}

// startable returns how many jobs like this one its path has room for: at least 1, and no more
// than most. Jobs in other queues do not count, since their own policies may hold them.
func (p *Permit) startable(now quota.Instant, most int64) int64 {
	jobs := min(most, int64(p.waitingAt(p.stage)))
	for c := range p.charges {
		if jobs <= 1 {
			break
		}
		jobs = c.Meter.room(now, p.claim.Cost, jobs)
	}
	return max(jobs, 1)
}

// room returns how many jobs of one cost the meter is known to have room for, up to most.
func (m *Meter) room(now quota.Instant, cost, most int64) int64 {
	switch {
	case m.Kind.Tracks, m.Kind.Foreign:
		return 1 // their state does not say
	case m.Kind.Flat:
		cost = 1
	case cost == 0:
		return most
	}
	for _, u := range m.Rule.State(now).Usage {
		free := u.Capacity - u.Used
		if m.Kind.Remote {
			free = u.Capacity // what it knows of the use is out of date, and it is about to ask
		}
		most = min(most, free/cost)
	}
	return most
}
