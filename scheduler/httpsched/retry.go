package httpsched

import (
	"net/http"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// A request backs off for at least firstBackoff. If its setbacks are isolated, it backs off
	// for backoffGrowth times as long as it has been failing.
	firstBackoff  = 200 * time.Millisecond
	backoffGrowth = 2

	// maxUnheldBackoff is the longest backoff at a target whose policies do not hold a request
	// back. It is how far apart a tracker's probes are when a host is down.
	maxUnheldBackoff = 10 * time.Second

	// minHold is the least time in the queue that counts as a gap between two attempts. It is half
	// of the least that a tracker leaves when a refusal's time to come back has proved too early.
	minHold = 25 * time.Millisecond

	// maxFailures is the most attempts of a request that fails while others are served, or that
	// fails at a host which has never served any.
	maxFailures = 4

	// Each host has a budget of retryBudget retries, and each good outcome earns a part of one
	// back. So in the long run, the retries that it pays for add at most a tenth to the load.
	retryBudget           = 10
	retriesPerGoodOutcome = 0.1
)

// retryDecision is what to do after an attempt.
type retryDecision struct {
	retry    bool
	backoff  time.Duration // how long to wait before queueing again
	stepBack bool          // queue behind the waiting requests, so that another is the next to try
}

var noRetry = retryDecision{}

// decideRetryLocked decides whether a request that has had a setback is worth sending again.
// The round trip then checks whether that is safe and possible.
func (d *directory) decideRetryLocked(r *requestState, o *outcome) retryDecision {
	own := &r.own.streak
	// A request that has had to queue and is then refused has probably met a limit. A repeat may
	// have queued only because of its own setbacks, so it takes a far longer wait to show that.
	// Refusals that name a wait count too: starved can rescue a request only while the limit is known.
	firstAttemptQueued := own.count == 1 && o.hadToQueue()
	if o.report.Throttled && (firstAttemptQueued || o.queuedFor > giveUpAfter) {
		r.account.renewLimit(o.received)
	}
	if r.own.currentBucket().abandoned || own.overtaken >= maxOvertaken {
		return noRetry
	}

	likelyToPass := r.likelyToPass(o)
	timeLeft, keepWaiting := d.waitOrGiveUpLocked(r, o, likelyToPass)
	if !keepWaiting {
		return noRetry
	}
	ownFault := o.report.Isolated && r.singledOut(o) && !likelyToPass
	paid := r.payForRetry(o, ownFault)
	if !paid {
		return noRetry
	}
	if r.starved(o) && o.wait() <= timeLeft {
		// It sits out its wait alone, and then queues in the bucket that is being served. That
		// lasts for one attempt: blameLocked moves it back.
		d.setBucketLocked(&r.own, r.account.lastServedBucket)
		return retryDecision{retry: true, backoff: o.wait()}
	}
	return retryDecision{retry: true, backoff: r.backoff(o, timeLeft), stepBack: r.mayBeAtFault(o)}
}

// decideIsolatedRetryLocked is decideRetryLocked for a setback that the server itself has
// isolated. It counts against no scope but the request's own.
func (d *directory) decideIsolatedRetryLocked(r *requestState, o *outcome) retryDecision {
	r.own.streak.add(r, o)
	timeLeft := min(giveUpAfter, d.maxWait) - o.received.Sub(r.own.streak.began)
	if o.wait() > timeLeft {
		return noRetry
	}
	return retryDecision{retry: true, backoff: r.backoff(o, timeLeft), stepBack: true}
}

// detectForbidden turns a 403 that looks like a refusal into a final response, if it has gone
// on for a long streak on a route that has never been served. With a quota of one, every response
// shows nothing left, so a plain lack of permission would otherwise be retried for hours.
func (r *requestState) detectForbidden(o *outcome) {
	refusalOnlyByCounts := o.status == http.StatusForbidden && o.exhausted() && !o.report.HasRetryAfter
	setbacks := r.own.streak.count + 1 // with this one
	if refusalOnlyByCounts && !r.route.served && setbacks >= longStreak {
		o.report.Throttled = false
		o.report.Final = true
	}
}

// starved reports whether a request may be sharing a quota with another bucket, whose requests
// take all of it each time that it returns.
func (r *requestState) starved(o *outcome) bool {
	overtaken := r.own.streak.overtaken
	overtakenInQuarantine := r.url.quarantined && overtaken > 0
	overtakenByOtherBucket := overtaken >= longStreak && r.own.currentBucket() != r.account.lastServedBucket
	if r.hasUserTarget() || (!overtakenInQuarantine && !overtakenByOtherBucket) {
		return false
	}
	return o.wait() > 0 && !o.exhausted() && r.account.hasKnownLimit(o.received)
}

// mayBeAtFault reports whether a request may be the cause of its own setback, which would make
// it a poor test of the server. That is so if it has had several, or if nothing points to a limit.
func (r *requestState) mayBeAtFault(o *outcome) bool {
	// A reset that is rounded down draws several refusals in a window's last second. They are the
	// quota's doing, and a request that lost its place for them could miss one refill after another.
	justRanOut := o.report.Throttled && o.exhausted() && o.received.Sub(r.routeBucket().streak.began) <= shortWait
	return o.wait() == 0 && !justRanOut && (r.own.streak.count > 1 || r.unexpectedSetback)
}

// payForRetry reports whether another attempt is within the bounds on extra load. An attempt
// that a tracker spaces out is free, and any other is paid for from the host's budget. ownFault
// means that nothing but the request itself accounts for its setback.
func (r *requestState) payForRetry(o *outcome, ownFault bool) bool {
	host := r.account.host
	failed := !o.report.Throttled
	attemptsAreCapped := failed && (ownFault || !host.served)
	if attemptsAreCapped && r.own.streak.count >= maxFailures {
		return false
	}
	if r.aloneInOutage(o) {
		// Each account has its own tracker, so none can space out the attempts of many accounts.
		// A request with no deadline waits for the host all the same, since its caller is
		// unlikely to retry it.
		return !r.hasDeadline || host.spendRetry()
	}
	spacedByTracker := !ownFault && r.routeBucket().streak.count >= longStreak
	unspacedFailure := failed && !spacedByTracker
	plainlyBroken := ownFault && max(r.strikes(), r.route.streak.strikes) >= longStreak
	if unspacedFailure || plainlyBroken {
		return host.spendRetry()
	}
	return true
}

// aloneInOutage reports whether the host is failing for many accounts, and this request's
// account has little else under way.
func (r *requestState) aloneInOutage(o *outcome) bool {
	outage := len(r.account.host.failing) >= longStreak && o.wait() == 0 && !o.exhausted()
	return outage && len(r.account.all.busy) == 1 && len(r.route.busy) == 1
}

// backoff returns how long a request waits before it queues again. timeLeft is how long it has
// until the client gives up.
//
// The wait grows with the time spent failing, and not with the number of attempts as a
// [quota.Backoff] does. So it starts small again whenever the streak's failingSince is reset.
func (r *requestState) backoff(o *outcome, timeLeft time.Duration) time.Duration {
	failingFor := o.received.Sub(r.own.streak.failingSince)
	switch {
	case o.report.Isolated && o.wait() > 0:
		// No tracker holds it. So, as a tracker would, it lengthens a very short wait that keeps proving false.
		return max(o.wait(), min(failingFor, shortWait))
	case o.report.Isolated:
		longest := min(timeLeft+firstBackoff, max(r.account.longestStreak, giveUpAfter))
		return quota.Jitter(min(max(firstBackoff, backoffGrowth*failingFor), longest))
	}

	// A tracker's hold cannot be seen in advance. But if this attempt left at once despite a long
	// streak, and there is no pause now, then nothing is likely to hold the next one either.
	unheld := r.own.streak.count >= longStreak && o.queuedFor < minHold && o.pause < firstBackoff
	switch {
	case unheld && r.hasUserTarget():
		// The target may have no tracker, so the backoff has to grow as a tracker's wait would.
		return quota.Jitter(min(max(firstBackoff, failingFor), maxUnheldBackoff))
	case !unheld && o.report.Throttled && (o.wait() > 0 || o.exhausted()):
		return 0 // its policies know how long to hold it, and no newer request gets ahead meanwhile
	}
	return quota.Jitter(firstBackoff)
}

// safeToRepeat reports whether a request may be sent again: nothing has ruled that out, and it
// cannot make the server act twice.
func safeToRepeat(req *http.Request, o *outcome) bool {
	if o.suitsAnotherCredential() {
		return true
	}
	if o.report.Final {
		return false
	}
	return o.plainRefusal() || o.report.Repeatable || o.unsent || idempotent(req)
}

func idempotent(req *http.Request) bool {
	switch methodOf(req) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	for name := range req.Header {
		if sameName(name, "Idempotency-Key") || sameName(name, "X-Idempotency-Key") {
			return true
		}
	}
	return false
}
