package httpsched

import "time"

// A route's bucket is only a guess until the route has had a response, and a route that waits
// in a spent bucket gets none. So the directory probes it: it gives the route a new bucket,
// whose tracker lets one request go at once. The response shows whether the route shares the
// quota that it left.
//
// A probe that finds the same quota after all is a miss. A miss may cost a refusal, so probing
// stops after a run of them.

const (
	// maxMisses is how many routes in a row must turn out to share the guessed quota before that
	// is assumed of the rest. A miss that cost a refusal counts as refusedMissWeight, so three of
	// those are enough.
	maxMisses         = 16
	refusedMissWeight = 6

	// Where no counts can tell routes apart, the misses may have been bad luck. So one more probe
	// is allowed after firstRecheck good outcomes, and again each time that their number doubles.
	firstRecheck = 50

	// maxRoutesSearched is how many routes are looked at, after each outcome, for one to probe.
	maxRoutesSearched = 16
)

// probes is the state of an account's probing.
type probes struct {
	route     *scope    // the route of the latest probe, until that has had a response
	startedAt time.Time // when that probe began

	misses      int // in a row
	groupMisses int // the same, counting only routes that were the first of their group

	served          int  // the account's good outcomes
	servedAtRecheck int  // how many there had been when the last recheck came due
	recheckDue      bool // one probe may go despite the misses
}

func (p *probes) noteServed() {
	p.served++
	if p.served > 2*p.servedAtRecheck+firstRecheck {
		p.servedAtRecheck = p.served
		p.recheckDue = true
	}
}

// noteResult records whether a route has turned out to share the quota that was guessed for it,
// and ends its probe. A route's first counts are such a result too, even without a probe.
func (p *probes) noteResult(route *scope, guessWasRight bool, o *outcome) {
	weight := 1
	isProbe := route.probedFrom != nil
	switch {
	case isProbe && o.report.Throttled:
		weight = refusedMissWeight
	case isProbe && route.counted:
		weight = 0 // it was served although its bucket was empty, which leaves the question open
	}
	p.misses += weight
	if route.parent.bucket == nil {
		p.groupMisses += weight
	}
	if !guessWasRight {
		p.misses = 0
		p.groupMisses = 0
	}
	p.end(route)
}

// tooManyMisses reports whether probing has stopped for a route that waits in b.
func (p *probes) tooManyMisses(route *scope, b *bucket) bool {
	switch {
	case b.sample == nil:
		return p.misses >= maxMisses && !p.recheckDue
	case route.parent.bucket == nil:
		// Misses within one group say little of a group that has not been seen yet.
		return p.groupMisses >= maxMisses
	}
	return p.misses >= maxMisses
}

// end ends a route's probe, if it has one. It leaves the route in the probe's bucket.
func (p *probes) end(route *scope) {
	route.probedFrom = nil
	if route == p.route {
		p.route = nil
	}
}

// worthProbing reports whether a route may be waiting for a quota that is not its own, or be
// about to spend from one.
func (a *account) worthProbing(route *scope, now time.Time) bool {
	b := route.currentBucket()
	switch {
	case a.singleQuota, route.streak.count > 0, route.quarantined, b.abandoned, a.pool != nil && !route.mayProbe:
		return false
	case b.spent && b.streak.unavailable && !a.hasKnownLimit(now):
		// The host seems to be down, but perhaps only some routes are. No quota is at stake, so a
		// probe costs no more than a plain client's request would.
		return b.streak.failedProbes < longStreak
	case route.confirmed, route.emptiedAt.After(b.hadRoomAt):
		return false // it is known to be in the right bucket, or to have an empty quota itself
	case a.probes.tooManyMisses(route, b):
		return false
	case a.unevenCosts && !b.spent:
		return false // a costly request keeps its turn ahead of cheap ones only within one bucket
	case b.named:
		return route.parent.bucket == nil // a server that names its quotas seldom splits a group
	case route.served && b.emptiedElsewhere(route, now):
		return true // two members may each have put a different quota in b, if the limits are equal
	}
	untried := !route.counted && route.bucket == nil
	return b.spent || (b.sample != nil && untried)
}

// probeLocked probes a route if that is worth it, and reports whether it did. An account has
// one probe at a time, unless the response to that one is slow.
func (d *directory) probeLocked(a *account, route *scope, now time.Time) bool {
	p := &a.probes
	awaitingResponse := p.route != nil && now.Sub(p.startedAt) < shortWait
	if awaitingResponse || route.probedFrom != nil || !a.worthProbing(route, now) {
		return false
	}
	p.recheckDue = false
	p.route = route
	p.startedAt = now
	route.probedFrom = route.currentBucket()
	d.setBucketLocked(route, d.newBucketForLocked(a, route))
	return true
}

// probeWaitingLocked looks among the routes that have requests under way for one to probe. It
// looks at a few in each group, since groups are likelier to differ than the routes within one.
// Maps are walked in a random order, so a later search finds what this one passes over.
func (d *directory) probeWaitingLocked(a *account, now time.Time) {
	searched := 0
	for _, group := range a.all.busy {
		groupShare := max(maxRoutesSearched/len(a.all.busy), 1)
		groupEnd := searched + groupShare
		for _, route := range group.busy {
			if searched == groupEnd {
				break
			}
			searched++
			probed := d.probeLocked(a, route, now)
			if probed || searched == maxRoutesSearched {
				return
			}
		}
	}
}

// concludeProbeLocked ends a probe that assignRouteLocked has not, because its outcome had no
// counts. The route goes back, unless it was served while its old bucket was being refused.
func (d *directory) concludeProbeLocked(r *requestState, o *outcome) {
	account, route := r.account, r.route
	p, from := &account.probes, route.probedFrom
	if from == nil {
		return
	}
	switch {
	case o.report.Unavailable && !account.hasKnownLimit(o.received):
		from.streak.failedProbes++ // the host is down, which says nothing of its quotas
		p.end(route)
	case !o.good():
		p.noteResult(route, true, o)
	case o.cached, from.sample != nil, from.streak.count == 0:
		p.end(route) // it was served, but a request in the old bucket might have been too
	default:
		d.splitAfterProbeLocked(r, o, from)
		return
	}
	d.setBucketLocked(route, from)
}

// splitAfterProbeLocked keeps a route in its probe's bucket, because it was served while the
// bucket that it came from was being refused. The routes that were refused stay there, and all
// the account's others follow the probe.
func (d *directory) splitAfterProbeLocked(r *requestState, o *outcome, from *bucket) {
	account, p := r.account, &r.account.probes
	p.end(r.route)
	if from.streak.stillWaiting(o.received) {
		p.misses = 0
	} else {
		// Without a named wait, the quota may be shared and just have had room for one request.
		// A wrong split costs refusals, so this counts against further probing.
		p.misses += refusedMissWeight
	}
	if account.all.bucket == from {
		d.setBucketLocked(&account.all, r.route.bucket)
	}
}

// undoWrongSplitLocked takes a refused route to the bucket that was last served, if the two
// evidently share a quota. The evidence is that the route's bucket sat out a named wait, and then
// found that the other bucket had taken what came back. Buckets with counts need none of this.
func (d *directory) undoWrongSplitLocked(r *requestState, o *outcome) {
	b, other := r.routeBucket(), r.account.lastServedBucket
	if r.hasUserTarget() || other == nil || other == b || b.sample != nil || other.sample != nil {
		return
	}
	satOutWait := b.streak.namedWait() && !o.sent.Before(b.streak.waitEnds)
	lostItsTurn := satOutWait && o.wait() > 0 && b.streak.overtaken > 0
	bothAreLimited := r.route.served && other.lastSetback.After(b.streak.began)
	if lostItsTurn && bothAreLimited {
		r.route.confirmed = true
		d.setBucketLocked(r.route, other)
	}
}
