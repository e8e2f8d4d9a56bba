package httpsched

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/policy"
)

// This file decides how long a streak of setbacks is waited out, and what happens after that.

const (
	// giveUpAfter is how long a streak is waited out if there is no sign that it will end. It
	// outlasts a limit of one minute. With the last attempt's backoff it stays under two minutes.
	giveUpAfter = 105 * time.Second

	// giveUpIfNeverUp replaces giveUpAfter for a host that has only ever failed, as a mistyped
	// one does.
	giveUpIfNeverUp = 10 * time.Second

	// minClosure is the least time for which a closed bucket fails its requests unsent.
	minClosure = 10 * time.Second

	// maxOvertaken is how often a request may be overtaken before a limit is no longer
	// believed to be the cause.
	maxOvertaken = 10

	// maxLostRefills is how many refills of a counted quota in a row may go to other clients
	// before the maximum wait applies to the streak as a whole, and not to each wait in it.
	maxLostRefills = 24
)

// likelyToPass reports whether there is a sign that a setback will pass. If so, it is waited
// out for up to the maximum wait.
func (r *requestState) likelyToPass(o *outcome) bool {
	account, b := r.account, r.routeBucket()
	switch {
	case o.exhausted(), o.report.Global && o.wait() > 0:
		return true // the server has said that it is a limit
	case r.url.streak.overtaken >= maxOvertaken:
		return false
	case r.singledOut(o), r.url.quarantined && r.url.streak.overtaken > 0:
		return r.mayBeLimitedThoughOvertaken(o)
	case !account.host.served, o.plainRefusal() && !account.all.served:
		return false // nothing shows that the host, or the credential, ever works
	case o.unsent, b.streak.manyRoutes && b.streak.manyURLs, b.justServed(r):
		return true // the URL is not to blame
	case o.report.Isolated && r.tooEarlyToBlameOthers(o):
		return true // these few repeats prove nothing, however long they had to queue
	case o.report.Throttled && account.hasKnownLimit(o.received):
		return true
	}
	// A group that has never been served, where others have, may simply be broken.
	groupIsSound := r.group.served || !account.all.served
	return groupIsSound && (o.plainRefusal() || b.streak.manyURLs)
}

// mayBeLimitedThoughOvertaken reports whether a limit may be refusing a request, although other
// requests have been served meanwhile.
func (r *requestState) mayBeLimitedThoughOvertaken(o *outcome) bool {
	bucketStreak := &r.routeBucket().streak
	othersRefusedToo := o.report.Throttled && bucketStreak.count >= longStreak && bucketStreak.manyURLs
	toldToWait := o.wait() > 0 && r.account.waitsHoldBucket(o.received)
	routeHasOwnLimit := o.plainRefusal() && r.route.served && r.route.streak.strikes > 1
	return othersRefusedToo || toldToWait || routeHasOwnLimit
}

// scopeAtFault returns the scope that a request's setbacks are put down to, and the streak by
// which it is judged. If the whole bucket is at fault, they are the scope of all the account's
// requests and the bucket's streak.
func (r *requestState) scopeAtFault(o *outcome) (*scope, *streak) {
	bucketStreak := &r.routeBucket().streak
	onlyThisURL := r.account.all.served && !bucketStreak.manyURLs
	onlyThisRoute := r.account.all.served && !bucketStreak.manyRoutes
	switch {
	case r.own.quarantined, r.own.streak.strikes > 0 && r.url.streak.strikes == 0:
		return &r.own, &r.own.streak
	case r.route.streak.strikes > 1 && !r.url.quarantined:
		return r.route, &r.route.streak
	case r.url.quarantined, r.singledOut(o), onlyThisURL:
		return r.url, &r.url.streak
	case r.route.quarantined, onlyThisRoute:
		return r.route, &r.route.streak
	}
	return &r.account.all, bucketStreak
}

// waitOrGiveUpLocked returns how much longer a request's setbacks will be waited out. If they
// have lasted too long it gives up, for this request and for those that are blamed with it.
func (d *directory) waitOrGiveUpLocked(r *requestState, o *outcome, likelyToPass bool) (timeLeft time.Duration, keepWaiting bool) {
	atFault, s := r.scopeAtFault(o)
	affectsOthers := !o.report.Isolated && !r.hasUserTarget()
	if likelyToPass {
		if !r.quarantined() && !o.report.Isolated {
			s = &r.routeBucket().streak
		}
		if !d.exceedsMaxWait(s, o) {
			return d.maxWait, true
		}
		if affectsOthers {
			r.closeBucket(o, &r.account.all)
		}
		return 0, false
	}

	allowed := min(giveUpAfter, d.maxWait)
	lasted := o.received.Sub(s.failingSince)
	firstRefusal := lasted <= shortWait && o.plainRefusal() // its wait is obeyed, up to the maximum
	tooLong := lasted+o.wait() > allowed && !firstRefusal
	neverUp := !o.report.Throttled && !r.account.host.served && lasted > giveUpIfNeverUp
	if !tooLong && !neverUp {
		return max(allowed-lasted, 0), true
	}
	if affectsOthers {
		d.giveUpLocked(r, o, atFault)
	}
	return 0, false
}

// exceedsMaxWait reports whether a streak has lasted longer than the user will wait. A single
// long wait is left to the scheduler, whose error says when it ends.
func (d *directory) exceedsMaxWait(s *streak, o *outcome) bool {
	losingRefills := o.exhausted() && s.rounds <= maxLostRefills
	if s.rounds <= 1 || losingRefills {
		return false
	}
	return o.received.Sub(s.failingSince)+min(o.wait(), giveUpAfter) > d.maxWait
}

// giveUpLocked stops waiting for the scope at fault. It abandons the scope's bucket, or closes
// it if the server has named a wait. A scope narrower than the account is quarantined first, so
// that the requests which shared its bucket are spared.
func (d *directory) giveUpLocked(r *requestState, o *outcome, atFault *scope) {
	if atFault != &r.account.all && !atFault.quarantined {
		d.quarantineLocked(r, atFault)
	}
	if o.wait() > 0 {
		r.closeBucket(o, atFault)
		return
	}
	r.own.currentBucket().abandoned = true
	d.moveLocked(atFault.requests())
}

// closeBucket closes the request's bucket until the server may be asked again. The requests
// of within that are waiting there fail now, and any that arrive meanwhile fail as they enter.
func (r *requestState) closeBucket(o *outcome, within *scope) {
	b := r.own.currentBucket()
	wait := max(o.wait(), minClosure)
	b.closedUntil = o.received.Add(wait)
	b.closedErr = tooLateError(&policy.LimitedError{
		Policy: "pause", Wait: wait, Until: b.closedUntil, Cause: fmt.Errorf("%w: %w", errGivenUp, o.asError()),
	})
	for _, waiting := range within.requests() {
		waiting.failIfClosed(o.received)
	}
}

// failIfClosed fails a request whose bucket is closed. An attempt that is under way goes on. A pool's
// request has other buckets to go to, so its lane decides.
func (r *requestState) failIfClosed(now time.Time) {
	b := r.own.currentBucket()
	if now.Before(b.closedUntil) && !r.hasUserTarget() && r.poolState == nil {
		r.movable.Cancel(b.closedErr)
	}
}

// reopenLocked returns a closed or abandoned bucket to normal, now that a request has been served.
func (d *directory) reopenLocked(a *account, b *bucket) {
	b.closedUntil = time.Time{}
	if b.abandoned {
		b.abandoned = false
		d.moveLocked(a.all.requests())
	}
}
