package httpsched

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// requestState is what the directory knows of one request, over all its attempts.
type requestState struct {
	// These are set before the request enters the directory, and never change.
	summary       vendors.Request
	hashes        scopeHashes
	signature     vendors.Signature // zero unless the request has one whose life is known
	pattern       *pattern          // the pattern of WithRoute that it matches, or nil
	userTarget    scheduler.Target  // from ContextWithTarget, or nil
	noVendorRules bool
	hasDeadline   bool
	poolState     *poolState // nil unless it has a pool's credentials, or is a stand-in

	// These are set as it enters, and never change.
	began           time.Time
	sendBy          time.Time          // the last moment at which its signature lets it leave, or zero
	expectedLatency time.Duration      // few of its route's responses take longer; 0 if unknown
	movable         *scheduler.Movable // the target that it queues at, which follows its bucket

	// The directory's lock guards these, since the outcome of another request can change them.
	account           *account
	group, route, url *scope
	own               scope
	vendor            *vendors.Vendor // nil if there is none
	vendorConfirmed   bool            // vendor is more than a guess
	plan              vendors.Plan
	tooLargeRefusals  int  // refusals that came although the quota was full
	unexpectedSetback bool // nothing pointed to a limit when it had its first setback

	// These repeat parts of plan for the round trip, which reads them without the lock.
	hasVendorLimits atomic.Bool
	hasOutputCost   atomic.Bool // a part of its cost may be refunded when its stream ends

	pendingWrites pendingWrites // in a fleet; only the request's own goroutine uses it
}

// hasUserTarget reports whether the request queues at a target that its context named. The
// directory then judges its retries, but never moves it or takes its counts for a bucket's.
// This method needs no lock.
func (r *requestState) hasUserTarget() bool { return r.userTarget != nil }

// address returns where in the scheduler the request belongs now.
func (r *requestState) address() address {
	b := r.own.currentBucket()
	a := address{account: r.account.label, bucket: b.key, pattern: r.pattern, kind: r.plan.Kind}
	switch {
	case r.unheld():
		a.bucket = untrackedKey
	case b.perResource:
		a.resource = r.hashes.resource
	}
	return a
}

// unheld reports whether the request goes without a tracker, because its bucket has been abandoned. In a pool, such a
// bucket would always have room and take every request. So there it keeps its tracker while any other is worth waiting for.
func (r *requestState) unheld() bool {
	return r.own.currentBucket().abandoned && (r.poolState == nil || r.poolState.noneOpen)
}

// routeBucket returns the bucket of the request's route. The request waits there, unless it
// or its URL has been given another.
func (r *requestState) routeBucket() *bucket { return r.route.currentBucket() }

// quarantined reports whether the request, or its URL, has been quarantined from its route.
func (r *requestState) quarantined() bool { return r.own.quarantined || r.url.quarantined }

// strikes returns the strikes against the request or its URL, whichever has more.
func (r *requestState) strikes() int { return max(r.own.streak.strikes, r.url.streak.strikes) }

// singledOut reports whether other requests have been served while this one, its URL or its
// route was not. One strike is usually enough. A route needs two, because it has many
// requests. So does a request that had to queue, because a limit may have refused it this time.
func (r *requestState) singledOut(o *outcome) bool {
	if o.queuedFor >= shortWait {
		return r.strikes() > 1
	}
	return r.strikes() > 0 || r.route.streak.strikes > 1
}

// tooEarlyToBlameOthers reports whether a refusal is one of the first few repeats of a request
// that may be at fault itself. Such repeats prove nothing about the bucket. Where other
// requests are likely to come, it is better to wait and see how those fare.
func (r *requestState) tooEarlyToBlameOthers(o *outcome) bool {
	repeats := r.own.streak.count - 1
	earlyRepeat := repeats > 0 && repeats <= longStreak
	mayBeOwnFault := r.unexpectedSetback || r.routeBucket().streak.count <= 1
	othersExpected := r.account.concurrent && !r.account.hasKnownLimit(o.received)
	return o.report.Throttled && earlyRepeat && mayBeOwnFault && othersExpected
}
