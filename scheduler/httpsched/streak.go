package httpsched

import "time"

// longStreak is how many setbacks in a row are taken to be no accident. One may be noise, and
// two may be requests that were in flight together.
const longStreak = 3

// streak is a run of setbacks in one scope or bucket, with no good outcome among them. The
// zero value is a streak that has not begun.
type streak struct {
	count  int // its setbacks
	rounds int // the same, but setbacks of requests that were in flight together count once

	began        time.Time // when the first setback was received
	failingSince time.Time // from when the time to give up is counted; a sign of progress resets it
	mayBeLimit   bool      // some setback was not isolated by the server, so a limit may have caused it

	// These describe the latest setback.
	sent, received       time.Time
	waitEnds             time.Time // the end of its named wait; equal to received if it named none
	refused, unavailable bool

	firstURL, firstRoute uint64 // the hashes of the first setback's request
	manyURLs, manyRoutes bool   // a later setback was at another URL, or another route

	// overtaken counts the times that other requests were served between two of the setbacks.
	// Under a limit that can be bad luck. strikes counts only the times that no limit accounts
	// for, which show that the fault lies with this scope and not with a wider one.
	overtaken, strikes int

	failedProbes int // for a bucket: the routes that were probed during the streak, and failed too
}

// add extends the streak with a setback. A streak that had been idle for long before the
// request began is stale, and starts again.
func (s *streak) add(r *requestState, o *outcome) {
	if s.count == 0 || r.began.Sub(s.waitEnds) > giveUpAfter {
		*s = streak{began: o.received, failingSince: o.received, firstURL: r.url.hash, firstRoute: r.route.hash}
	}
	if o.sent.After(s.received) {
		s.rounds++
		if s.count > 0 && s.othersServed(r, o) {
			s.noteOvertaken(r, o)
		}
	}
	s.count++
	s.mayBeLimit = s.mayBeLimit || !o.report.Isolated
	s.sent, s.received = o.sent, o.received
	s.waitEnds = o.received.Add(o.wait())
	s.refused = o.report.Throttled
	s.unavailable = o.report.Unavailable
	s.manyURLs = s.manyURLs || s.firstURL != r.url.hash
	s.manyRoutes = s.manyRoutes || s.firstRoute != r.route.hash
}

// othersServed reports whether the account has had a request served since the latest setback.
//
// A quota runs out between one request and the next, so a request that was in flight alongside
// a refusal proves nothing by being served. It must have been sent after the refusal came back.
// For a failure in a bucket that is otherwise well, it is enough that it was sent later.
func (s *streak) othersServed(r *requestState, o *outcome) bool {
	loneFailure := o.report.Unavailable && r.routeBucket().streak.count < longStreak-1
	if loneFailure {
		return r.account.lastServedSent.After(s.sent)
	}
	return r.account.lastServedSent.After(s.received)
}

// noteOvertaken records that other requests were served between the latest setback and o.
func (s *streak) noteOvertaken(r *requestState, o *outcome) {
	if o.bareRefusal() && r.account.lastRecovery.excuses(s) {
		s.overtaken = 0
		s.strikes = 0
		s.failingSince = o.received
		return
	}
	s.overtaken++
	switch {
	case o.queuedFor >= shortWait:
		s.failingSince = o.received // the time went on waiting for its turn, not on failing
	case r.routeBucket().recoveredAt.After(s.received):
		// The whole bucket was failing at the time, so this scope was not alone.
	default:
		s.strikes++
	}
}

// end ends the streak with a good outcome, and reports whether it did. An outcome whose request
// was sent before the latest setback's says nothing of what has happened since. It leaves the
// streak running, and only puts off the time to give up.
func (s *streak) end(o *outcome) (ended bool) {
	if s.count == 0 || o.sent.Before(s.sent) {
		s.failingSince = o.received
		return false
	}
	*s = streak{}
	return true
}

// namedWait reports whether the latest setback named a wait.
func (s *streak) namedWait() bool { return s.waitEnds.After(s.received) }

// stillWaiting reports whether the latest setback's named wait is clearly not over yet.
func (s *streak) stillWaiting(now time.Time) bool { return s.waitEnds.Sub(now) > shortWait }

// recovery is the good outcome of a request that had been refused several times.
type recovery struct {
	received time.Time
	setbacks int // how many that request had had
}

// excuses reports whether the recovery cancels the evidence that a streak is its scope's own
// fault. Requests that compete for a scarce quota are served one by one, so each is overtaken by
// others that looked just as broken. The excuse holds only while the scope has fared about as
// badly as they did. A URL that really is broken is soon refused more than twice as often as
// any request that recovers.
func (r recovery) excuses(s *streak) bool {
	return r.received.After(s.received) && s.count <= 2*r.setbacks
}
