package httpsched

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// This file works out whether a rejection is the fault of the credential or of the request, or was a passing fault of the
// server. The credential is set aside only briefly, and what follows shows which it was:
//
//   - Another credential serves the request. The first is proven bad, and gets a long rest.
//   - Every credential rejects it. Their rests end, and for a while that URL's requests do not try them all.
//   - It is still waiting for the others when the rest ends. It then appeals: it tries the same credential again.
//   - The credential keeps rejecting it, and serves other requests in between. The request is at fault, and the caller
//     gets the server's answer unless another credential can start it soon.

// rejection is what a request remembers of a credential that has rejected it, once or more.
type rejection struct {
	credential *credential
	sent       time.Time // when the latest rejected attempt was
	beganRest  bool      // the credential was in service until the first

	earlierContradictions int // see contradictions; this leaves out the latest attempt
}

// contradictions returns how many of the rejected attempts were followed by a request that the credential served.
// Each suggests that the credential is sound, and the request at fault.
func (r *rejection) contradictions() int {
	if r.credential.servedAt.After(r.sent) {
		return r.earlierContradictions + 1
	}
	return r.earlierContradictions
}

// blamesRequest reports whether the request itself is at fault. One contradiction is not enough, since a passing fault
// leaves one too.
func (r *rejection) blamesRequest() bool { return r.contradictions() > 1 }

// rejectionBy returns the request's rejection by a credential, or nil.
func (s *poolState) rejectionBy(c *credential) *rejection {
	for _, r := range s.rejections {
		if r.credential == c {
			return r
		}
	}
	return nil
}

// judgeCredentialLocked takes in what an outcome says of its credential.
func (p *credentialPool) judgeCredentialLocked(r *requestState, o *outcome) {
	switch {
	case o.rejected:
		p.noteRejectedLocked(r, o)
	case o.good() && !o.cached && o.status < http.StatusInternalServerError:
		p.noteServedLocked(r, o)
	}
}

func (p *credentialPool) noteRejectedLocked(r *requestState, o *outcome) {
	state, c := r.poolState, o.credential
	earlier := state.rejectionBy(c)
	if earlier == nil {
		state.rejections = append(state.rejections, &rejection{credential: c, sent: o.sent, beganRest: c.availability == inService})
	} else {
		earlier.earlierContradictions = earlier.contradictions()
		earlier.sent = o.sent
		if earlier.blamesRequest() {
			return
		}
	}

	if c.availability == setAside || c.availability == onTrial && o.sent.Before(c.rejectedAt) {
		return // it is resting already, or this attempt was sent before the rejection that it rested for
	}
	c.rejectedAt = o.received
	c.rejectedStatus = o.status
	if earlier == nil {
		c.rest = nextRest(c.rest)
		p.restLocked(c)
		return
	}
	// An appeal holds back only other appeals. If it began a rest, one bad URL could keep a sound credential from everyone.
	c.appealGap = nextRest(c.appealGap)
	p.restrictLocked(c, onTrial, c.appealGap)
}

func (p *credentialPool) noteServedLocked(r *requestState, o *outcome) {
	c := o.credential
	if o.sent.After(c.servedAt) {
		c.servedAt = o.sent
	}
	if c.availability != inService && !o.sent.Before(c.rejectedAt) {
		p.restoreLocked(c)
	}
	for _, earlier := range r.poolState.rejections {
		other := earlier.credential
		if other != c && !other.provenBad && earlier.contradictions() == 0 {
			other.provenBad = true
			other.rest = max(other.rest, longRest)
			other.rejectedAt = o.received
			p.restLocked(other)
		}
	}
	for _, s := range rejectingScopes {
		p.lostRequests.Remove(r.path(s.width))
	}
}

// lostRequests counts the requests of a scope that every credential has rejected, since one was last served there.
type lostRequests struct {
	count  int
	latest time.Time
}

// lostRequestMemory is how long a scope that has rejected every credential is expected to go on doing so.
const lostRequestMemory = longRest

// rejectingScopes says when a scope is expected to reject every credential: after how many lost requests. A request there
// then gets the server's answer after a few credentials, and does not try them all. A scope wider than a URL may have
// sound URLs too, which one bad credential must not be enough to fail.
var rejectingScopes = [...]struct {
	width                  width
	lost, credentialsToTry int
}{
	{urlWidth, 1, 1},
	{routeWidth, longStreak, 2},
	{groupWidth, longStreak * longStreak, 2},
}

// credentialsToTryLocked returns how many credentials must reject a request to show that all would, unless it must try all.
func (p *credentialPool) credentialsToTryLocked(r *requestState, now time.Time) (n int, mustTryAll bool) {
	for _, s := range rejectingScopes {
		lost, _ := p.lostRequests.Peek(r.path(s.width))
		if lost.count >= s.lost && now.Sub(lost.latest) < lostRequestMemory {
			return s.credentialsToTry, false
		}
	}
	return 0, true
}

// decideAfterRejectionLocked decides whether a request that has been rejected waits for another credential. Those that are
// set aside count too, since a URL that rejects all may be what set them aside.
func (p *credentialPool) decideAfterRejectionLocked(r *requestState, o *outcome) retryDecision {
	state, left := r.poolState, p.untriedLocked(r)
	if state.rejectionBy(o.credential).blamesRequest() {
		// Another credential may have access that this one lacks, but that is too unlikely to wait long for.
		state.ruledOut = append(state.ruledOut, o.credential)
		state.giveUpAt = cmp.Or(state.giveUpAt, o.received.Add(giveUpAfter))
	}
	toTry, mustTryAll := p.credentialsToTryLocked(r, o.received)
	goesOn := len(left) > 0
	if !mustTryAll {
		anyMayBeSound := slices.ContainsFunc(left, func(c *credential) bool { return !c.provenBad })
		goesOn = anyMayBeSound && state.informativeRejections() < toTry
	}
	if goesOn {
		return retryDecision{retry: true}
	}

	p.endRestsBegunByLocked(r)
	if mustTryAll { // or the expectation would renew itself, and never be put to the test
		p.noteLostLocked(r, o.received)
	}
	return noRetry
}

// informativeRejections returns how many credentials have rejected the request, leaving out those that are proven bad.
func (s *poolState) informativeRejections() (n int) {
	for _, r := range s.rejections {
		if !r.credential.provenBad {
			n++
		}
	}
	return n
}

// endRestsBegunByLocked restores the credentials that were set aside for a request whose URL is now taken to be at fault.
func (p *credentialPool) endRestsBegunByLocked(r *requestState) {
	for _, earlier := range r.poolState.rejections {
		if earlier.beganRest && !earlier.credential.provenBad {
			p.restoreLocked(earlier.credential)
		}
	}
}

func (p *credentialPool) noteLostLocked(r *requestState, now time.Time) {
	for _, s := range rejectingScopes {
		lost, _ := p.lostRequests.Get(r.path(s.width))
		p.lostRequests.Add(r.path(s.width), lostRequests{lost.count + 1, now})
	}
}
