package track

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Update follows a job's progress, and reports whether Check may now differ.
func (l *Learner) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	l.landOverdue(now)
	f := l.flights.all[c.Mark]
	switch e.Kind {
	case quota.Unsent, quota.Sent:
		if !f.waiting {
			l.launch(now, f, c) // the job is making another request
		}
		return false
	case quota.Settled:
		return l.settle(f, e.Actual)
	case quota.Observed:
		l.observe(now, f, c, e)
		return true
	}
	unanswered := f.waiting
	if unanswered {
		l.landUnheard(now, f)
		l.flights.stopWaiting(f)
		l.pacer.withdraw(f.sentAt)
	}
	if e.Kind == quota.Ended {
		l.flights.release(f)
	}
	return unanswered
}

// landUnheard lands a request that has brought no counts. The server may have counted it.
func (l *Learner) landUnheard(now quota.Instant, f *flight) {
	if !f.inAir {
		return
	}
	l.flights.land(f)
	for _, q := range l.ledgers {
		q.land(now, f, false)
		q.credit.miss(q.charges[f.id].cost, l.flights.landings)
	}
}

// settle replaces a job's estimated cost, and reports whether that frees credit.
func (l *Learner) settle(f *flight, actual quota.Cost) (freed bool) {
	f.costs = admit.WithCost(f.costs, actual)
	for _, q := range l.ledgers {
		switch {
		case q.reading.Unit != actual.Unit:
		case f.inAir:
			freed = q.reprice(f, actual.N) < 0 || freed
		case actual.N > q.charges[f.id].cost:
			// After the answer, only the server can say whether it gave anything back.
			l.flights.landings++
			q.credit.miss(q.reprice(f, actual.N), l.flights.landings)
		}
	}
	return freed
}

func (l *Learner) observe(now quota.Instant, f *flight, c *quota.Claim, e *quota.Event) {
	r, first := &e.Report, f.waiting
	l.heard = now
	l.flights.stopWaiting(f)
	if !e.Nearest {
		// The readings describe a tracker below this one, which sees to the ramp.
		l.landUnheard(now, f)
		switch {
		case e.Paused:
			l.setBack(now, f, c, e, nil, first)
		case first && (r.Throttled || r.Unavailable):
			l.pacer.withdraw(f.sentAt)
		case first:
			l.accept(f, leastRemaining(r))
		}
		return
	}

	if r.Unmetered && !r.Throttled {
		l.ledgers, l.statedWidth, l.covered = nil, 0, true
	}
	spent := l.read(now, f, e)
	switch {
	case r.Isolated && first:
		l.pacer.withdraw(f.sentAt)
	case r.Isolated:
	case r.Throttled || r.Unavailable:
		l.setBack(now, f, c, e, spent, first)
	case first:
		l.accept(f, l.covers(f))
	}
}

// covers returns how many more requests like f the credit covers, or -1 if nothing is counted.
func (l *Learner) covers(f *flight) int64 {
	least := int64(math.MaxInt64)
	for _, q := range l.ledgers {
		if q.following {
			least = min(least, max(q.credit.left(), 0)/q.drain.each(q.charges[f.id].cost))
		}
	}
	if least == math.MaxInt64 {
		return -1
	}
	return least
}

func leastRemaining(r *quota.Report) int64 {
	least := int64(0)
	for i, q := range r.Readings {
		if q.HasRemaining && (i == 0 || q.Remaining < least) {
			least = amount(q.Remaining)
		}
	}
	return least
}

func (l *Learner) accept(f *flight, covers int64) {
	l.pacer.accept(l.heard, f.sentAt, &l.flights)
	if l.pacer.wall.noticed != quota.Always {
		covers = -1 // there is a limit that neither the counts nor the user have told of
	} else if len(l.Documented) > 0 || l.statedWidth > 0 {
		l.covered = true
	}
	l.ramp.accept(l.flights.waiting+1, covers)
}

// setBack takes in a refusal or a failure. spent is the quota that explains it, if one does.
func (l *Learner) setBack(now quota.Instant, f *flight, c *quota.Claim, e *quota.Event, spent *ledger, first bool) {
	r := &e.Report
	b := setback{sentAt: f.sentAt, now: now, refused: r.Throttled, unavailable: r.Unavailable, pushed: c.Waiting > 0 || now < l.backlog.Add(silence)}
	told := r.Throttled && (r.RetryAfter > 0 || spent == nil && showsReset(r))
	if told {
		b.wait = e.Resume.Sub(now)
		l.pause(now, e.Resume)
	} else if e.Nearest {
		e.Resume = max(now, l.paused) // a wait that rests on a guess is no pause
	}
	if spent != nil && told {
		spent.tell(now, e.Resume)
	}
	if !first {
		l.pacer.count(f.sentAt)
	}
	if spent != nil && spent.knowsRefill() {
		l.pacer.withdraw(f.sentAt)
		l.ramp.width = max(l.ramp.width/2, 1)
		if !told && e.Nearest {
			e.Resume = max(e.Resume, min(l.HeldUntil(now), now.Add(admit.DefaultMaxPause)))
		}
		return
	}
	b.certain = told || spent != nil || !l.pacer.served
	if l.pacer.setBack(&b, &l.flights) {
		l.ramp, l.covered = newRamp(), false
	}
}

// showsReset reports whether a report has an empty quota and says when it resets.
func showsReset(r *quota.Report) bool {
	return slices.ContainsFunc(r.Readings, func(q quota.Reading) bool { return q.HasReset && q.HasRemaining && q.Remaining <= 0 })
}

// pause obeys a wait that the server named. Jitter keeps clients that were refused
// together from coming back together.
func (l *Learner) pause(now, until quota.Instant) {
	if until > l.paused {
		l.paused = until
	}
	if until > l.resume {
		l.resume = until.Add(scale(min(until.Sub(now), overdue), cheap*rand.Float64()))
	}
}

// read gives each reading to its ledger. It returns one that had too little for a
// request that was refused, or nil.
func (l *Learner) read(now quota.Instant, f *flight, e *quota.Event) (spent *ledger) {
	r := &e.Report
	for i := range r.Readings {
		l.ledger(&r.Readings[i], f)
	}
	if r.HasConsumed {
		l.consume(f, r)
	}
	landing := f.inAir
	if landing {
		for _, q := range l.ledgers {
			q.land(now, f, r.Throttled)
		}
	}
	l.flights.land(f)

	for i := range r.Readings {
		reading := &r.Readings[i]
		q := l.ledger(reading, f)
		if l.follow(now, f, q, reading, e) && (spent == nil || q.recovered() > spent.recovered()) {
			spent = q
		}
		q.listed = l.flights.landings
	}
	l.ledgers = slices.DeleteFunc(l.ledgers, func(q *ledger) bool {
		if q.listed == l.flights.landings || r.Throttled {
			return false
		}
		if landing {
			q.credit.miss(q.charges[f.id].cost, l.flights.landings)
		}
		// A quota that should have refilled, and is no longer reported, has gone.
		return !r.Unavailable && f.sentAt >= q.recovered()
	})
	return spent
}

// follow takes in one reading, and reports whether it explains a refusal.
func (l *Learner) follow(now quota.Instant, f *flight, q *ledger, r *quota.Reading, e *quota.Event) (spent bool) {
	unit := q.reading.Unit
	a := answer{charge: q.charges[f.id], order: f.order, came: l.flights.landings, sentAt: f.sentAt, now: now, refused: e.Report.Throttled}
	a.overlap = q.credit.sent - a.before
	if f.adopted {
		a.order = 0
	}
	counted := a.readCounts(r, l.Documented)
	a.readReset(r, e.Time)

	usable := counted
	switch {
	case e.Report.Unmetered, r.HasLimit && r.Limit <= 0:
		usable = false
	case strings.HasPrefix(unit, "priority-"):
		usable = false // work that this allowance cannot cover is served at the standard tier
	case strings.HasPrefix(unit, "concurrent"):
		usable = false
		if r.HasLimit {
			l.statedWidth = r.Limit
		} else if counted {
			l.statedWidth = max(l.statedWidth, a.left+1)
		}
	case !counted && a.limit > 0 && a.period > 0:
		// Only the policy is stated, so the count is of our own requests.
		usable, a.hasReset = true, false
		a.left = amount(a.limit - q.spent.since(now.Add(-a.period)))
	}
	latest := !q.following
	if usable {
		q.following = true
		latest = q.learn(&a)
	}
	if latest {
		q.reading = *r
		q.reading.Unit = unit
	}
	return usable && counted && a.refused && a.left < q.drain.need(a.cost, a.stated)
}

// consume replaces a request's estimated cost with the one that the server states.
func (l *Learner) consume(f *flight, r *quota.Report) {
	l.consumed, l.hasConsumed = r.Consumed, true
	for _, q := range l.ledgers {
		if r.ConsumedUnit == "" || unitOf(r.ConsumedUnit) == q.reading.Unit {
			q.usual = max(amount(r.Consumed), 1) // a free request is no reason to think that the next will be
			q.reprice(f, r.Consumed)
		}
	}
}

// ledger finds the ledger of a reading that f has brought, or opens one.
func (l *Learner) ledger(r *quota.Reading, f *flight) *ledger {
	unit := unitOf(r.Unit)
	for _, q := range l.ledgers {
		if q.reading.Name == r.Name && q.reading.Unit == unit {
			return q
		}
	}
	if len(l.ledgers) == maxQuotas {
		stalest := slices.MinFunc(l.ledgers, func(a, b *ledger) int { return cmp.Compare(a.listed, b.listed) })
		l.ledgers = slices.DeleteFunc(l.ledgers, func(q *ledger) bool { return q == stalest })
	}
	q := &ledger{
		reading: quota.Reading{Name: r.Name, Unit: unit}, usual: 1, listed: l.flights.landings,
		charges: make([]charge, len(l.flights.all)), heard: quota.Always, lastSent: quota.Always, retry: quota.Forever,
	}
	for _, other := range l.flights.all {
		if other.waiting || other == f {
			q.launch(other)
			if !other.inAir {
				q.land(other.sentAt, other, false)
			}
		}
	}
	q.trusted = quota.Forever
	l.ledgers = append(l.ledgers, q)
	return q
}

func unitOf(unit string) string {
	if unit == "" || unit == quota.Requests {
		return quota.Requests
	}
	return admit.UnitName(unit)
}
