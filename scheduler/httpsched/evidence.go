package httpsched

import (
	"math"
	"slices"
	"time"
)

// A refusal that names a wait may be about a limit, and then the whole bucket should pause. Or
// it may be a stray: one that concerns only its own request or URL, as when a server answers
// 429 for one locked item. Pausing for a stray wastes time, and not pausing for a limit draws
// more refusals. This file weighs the evidence in both directions.

// goodOutcomeWeight is how much of one refusal a good outcome makes up for. So refusals point
// to a limit if there is more than one for every five good outcomes.
const goodOutcomeWeight = 0.2

// limitEvidence weighs a bucket's named waits while they are taken for strays. Each puts its
// request or URL in quarantine. If they mount up, the bucket has a limit after all. If good
// outcomes make up for them instead, they were strays, and the account will need more evidence
// the next time.
type limitEvidence struct {
	weight      float64   // the refusals, less what good outcomes have made up for
	since       time.Time // when the request that drew the first of them was sent
	quarantined []*scope  // the scopes that have been blamed for them so far
}

// addRefusal weighs a refusal, and reports whether there have been too many to be strays. That
// takes two close together, and one more for each stray that the account has had.
func (e *limitEvidence) addRefusal(o *outcome, strays int) (isLimit bool) {
	const (
		minRefusals      = 2
		maxExtraRefusals = 2 * longStreak        // so that many strays cannot hide a real limit
		slack            = 2 * goodOutcomeWeight // so that one good outcome between the refusals changes nothing
	)
	if e.weight == 0 {
		e.since = o.sent
	}
	e.weight++
	needed := minRefusals + min(strays, maxExtraRefusals)
	return e.weight > float64(needed)-slack
}

// addGoodOutcome weighs a good outcome, and returns how many refusals it proves to have been
// strays. before is the bucket's streak up to that outcome. A request that is served in the
// middle of a named wait settles the matter at once.
func (e *limitEvidence) addGoodOutcome(o *outcome, before *streak) (strays int) {
	if e.weight == 0 || !o.sent.After(e.since) {
		return 0
	}
	e.weight = max(e.weight-goodOutcomeWeight, 0)
	servedDuringWait := o.sent.After(before.received) && before.stillWaiting(o.received)
	if e.weight > 0 && !servedDuringWait {
		return 0
	}
	strays = len(e.quarantined)
	*e = limitEvidence{}
	return strays
}

// allWithin reports whether all the quarantined scopes lie in one route.
func (e *limitEvidence) allWithin(route *scope) bool {
	return !slices.ContainsFunc(e.quarantined, func(s *scope) bool { return !route.contains(s) })
}

// strayEvidence weighs an account's named waits while they are taken for a limit's, and each
// pauses a whole bucket. Two kinds of good outcome speak against a limit:
//
//   - The request was sent just after one that was refused. A limit refuses the last requests
//     of a burst, so few that follow a refused one get through.
//   - The request did not have to queue. A limit that matters makes requests queue.
type strayEvidence struct {
	sent, received time.Time // of the latest refusal
	weight         float64   // such good outcomes, less the refusals that came in bursts
	reversals      int       // how often the evidence has prevailed
}

// addRefusal weighs a refusal. One that was in flight with the last is what a limit would cause.
func (e *strayEvidence) addRefusal(o *outcome) {
	if o.sent.Before(e.received) {
		e.weight = max(e.weight-1, 0)
		return
	}
	e.sent, e.received = o.sent, o.received
}

// addGoodOutcome weighs a good outcome. It reports whether the latest refusal now looks like a stray.
// Each such reversal makes the next twice as hard, since a wrong one costs refusals.
func (e *strayEvidence) addGoodOutcome(o *outcome) (isStray bool) {
	followedRefusal := !o.sent.Before(e.sent) && o.sent.Before(e.received)
	if !followedRefusal && o.hadToQueue() {
		return false
	}
	e.weight += goodOutcomeWeight
	if e.weight < math.Pow(2, float64(e.reversals)) {
		return false
	}
	*e = strayEvidence{reversals: e.reversals + 1}
	return true
}
