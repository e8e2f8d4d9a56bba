package httpsched

import (
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// This file takes a request through a pool. It waits in a lane, and belongs to no account. When it starts, it enters the
// account of the credential that was chosen, and is then like any other request. For a retry it goes back to a lane.

// credentialPool is the credentials of one origin. The directory's lock guards it.
type credentialPool struct {
	// These never change.
	directory   *directory
	origin      origin
	credentials []*credential
	queues      *scheduler.Keyed
	trials      trials
	faults      *credentialFaults

	lead *credential // its buckets decide which lanes share a queue
	turn int         // the index of the credential that is chosen next, if all have equal room

	lanes       map[laneKey]*lane
	hasOwnLane  *simplelru.LRU[scopePath, struct{}] // the scopes that some credential has given a bucket of their own
	perResource bool                                // some bucket stands for one quota for each resource

	lostRequests *simplelru.LRU[scopePath, lostRequests]
}

// poolState is the part of a request's state that only a pool needs. The directory's lock guards it. Only lane is written
// by other goroutines, so the request's own may read the rest without the lock.
type poolState struct {
	pool       *credentialPool
	requester  requester   // whose request it is, before it has one of the pool's credentials
	lane       *lane       // where it waits, or what it stands in for; nil while it has a credential
	credential *credential // of the latest attempt
	standIn    bool

	isProbe  bool // its latest attempt left while its route was being probed
	noneOpen bool // none of the credentials that it has yet to try is open to it; see suitability

	rejections       []*rejection  // one for each credential that has rejected it
	hasSpareAttempts bool          // WithAttempts leaves it enough to appeal to those
	ruledOut         []*credential // those that it will not try again
	giveUpAt         time.Time     // when it stops waiting for the others, if it has been blamed for a rejection; or zero

	ownBuckets map[*credential]ownBucket // where it alone has been given a bucket
}

// ownBucket is what a request's own scope had, when the request left an account.
type ownBucket struct {
	bucket      *bucket
	quarantined bool
}

// isStandIn reports whether r stands in for a lane's requests, and is never sent.
func (r *requestState) isStandIn() bool { return r.poolState != nil && r.poolState.standIn }

func newCredentialPool(t *Transport, list *credentialList) *credentialPool {
	endpoint := t.directory.targets.root.Endpoint("pool").Endpoint(list.origin.String())
	p := &credentialPool{
		directory:    t.directory,
		origin:       list.origin,
		queues:       endpoint.PerKey(queueKey, func(string) (policy.Policy, error) { return nil, nil }),
		trials:       t.trials,
		lanes:        map[laneKey]*lane{},
		faults:       newCredentialFaults(endpoint),
		hasOwnLane:   newCache[scopePath, struct{}](),
		lostRequests: newCache[scopePath, lostRequests](),
	}
	for i, value := range list.values {
		if value == "" {
			continue
		}
		c := &credential{sender: sender{t.base, list.header, value}, index: len(p.credentials), position: i + 1, stablePart: value}
		if list.header == "Authorization" {
			c.stablePart = stablePartOf(value, t.jwtSubjects)
		}
		p.credentials = append(p.credentials, c)
	}
	p.lead = p.credentials[0]
	return p
}

// runInPool is the rest of RoundTrip, for a request that is to carry one of p's credentials.
func (rt *roundTrip) runInPool(p *credentialPool, opts []scheduler.JobOption) (*http.Response, error) {
	t, r, ctx := rt.transport, &rt.state, rt.req.Context()
	r.poolState = &poolState{pool: p}
	r.poolState.requester.Name = r.summary.Host
	if t.key != nil {
		r.poolState.requester.Key = t.key(rt.req)
	}
	inFleet := t.fleet != nil && !r.hasUserTarget()
	if inFleet {
		t.directory.readVendors(ctx, r)
	}
	l := p.enter(r)
	defer p.leave(r)
	if inFleet {
		l.readFleet(ctx)
	}
	return rt.run(opts)
}

// enter registers a request, and returns the lane in which it should wait. That is nil if it has a target of the user's.
func (p *credentialPool) enter(r *requestState) *lane {
	d := p.directory
	r.began = time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	account := d.accountOfLocked(r, p.lead.requesterOf(r))
	if r.signature.Life > 0 {
		r.sendBy = account.host.clock.sendBy(r.signature, r.began)
	}
	if r.hasUserTarget() {
		r.movable = scheduler.NewMovable(r.userTarget)
		return nil
	}
	r.movable = scheduler.NewMovable(d.targets.root)
	r.movable.Estimate(r.plan.Costs...)
	p.placeLocked(r)
	l := r.poolState.lane
	for _, s := range l.standIns {
		r.expectedLatency = max(r.expectedLatency, s.route.latency.upperEstimate())
	}
	return l
}

// takeCredential gives a request that has started its credential, and enters it in that one's account. It returns false
// if the request must wait again, because it is held there by something that its lane did not know of.
func (rt *roundTrip) takeCredential() (maySend bool) {
	r := &rt.state
	state := r.poolState
	p := state.pool
	d := p.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.hasUserTarget() {
		p.enterAccountLocked(r, p.nextInTurnLocked(r))
		return true
	}

	standIn := state.lane.choice.ChosenFor(rt.reservation)
	charged := standIn.own.currentBucket()
	state.noneOpen = standIn.poolState.noneOpen
	r.movable.LeaveChoice()
	state.lane.removeLocked(r)
	p.enterAccountLocked(r, standIn.poolState.credential)
	state.isProbe = r.route.probedFrom != nil
	p.noteBucketsLocked(r)
	if r.quarantined() && r.own.currentBucket() != charged {
		return false
	}
	scheduler.Move(d.targets.at(r.address()), r.movable)
	return true
}

// enterAccountLocked puts a request or a stand-in into the scopes of a credential's account.
func (p *credentialPool) enterAccountLocked(r *requestState, c *credential) {
	d := p.directory
	setbacks := r.own.streak // these follow the request, which has one budget for all the credentials
	d.findScopesLocked(r, d.plannedAccountLocked(r, c.requesterOf(r)))
	r.own.streak = setbacks
	own := r.poolState.ownBuckets[c]
	r.own.bucket = own.bucket
	r.own.quarantined = own.quarantined
	r.url.markBusy(&r.own)
	r.poolState.credential = c
	if !r.isStandIn() {
		p.turn = (c.index + 1) % len(p.credentials)
	}
}

// leaveAccountLocked undoes enterAccountLocked.
func (p *credentialPool) leaveAccountLocked(r *requestState) {
	p.directory.leaveScopesLocked(r)
	r.account = nil
	r.own.quarantined = false // a bucket's evidence may still list the scope, and must not move it
}

// nextInTurnLocked picks the credential of a request that has a target of the user's, where no policy tells one
// credential from another.
func (p *credentialPool) nextInTurnLocked(r *requestState) *credential {
	left := p.untriedLocked(r)
	c := left[max(slices.IndexFunc(left, (*credential).usable), 0)]
	if c.availability == onTrial {
		// A trial is kept to one request by the account's unansweredCap, which a target of the user's does not have. So
		// the credential rests again. If this request is served, that ends the rest.
		p.restLocked(c)
	}
	return c
}

// inTurnLocked returns the credentials, beginning with the one whose turn it is.
func (p *credentialPool) inTurnLocked() []*credential {
	return slices.Concat(p.credentials[p.turn:], p.credentials[:p.turn])
}

// untriedLocked returns, in turn, the credentials that have not rejected a request and that it has not ruled out.
func (p *credentialPool) untriedLocked(r *requestState) []*credential {
	return slices.DeleteFunc(p.inTurnLocked(), func(c *credential) bool { return r.poolState.historyWith(c) != untried })
}

// amendDecision turns the directory's decision, which is for one credential, into the pool's.
func (p *credentialPool) amendDecision(r *requestState, o *outcome, decision retryDecision) retryDecision {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	state := r.poolState
	if !o.good() || state.isProbe {
		p.updateLanesLocked() // a bucket may have been closed, a scope quarantined, or a route given its own bucket
	}
	if state.isProbe {
		for _, l := range p.lanes {
			l.probeLocked()
		}
	}

	switch {
	case o.rejected:
		return p.decideAfterRejectionLocked(r, o)
	case o.suitsAnotherCredential(), !decision.retry && r.onlyBucketGivenUp(o):
		state.ruledOut = append(state.ruledOut, state.credential)
		return retryDecision{retry: slices.ContainsFunc(p.untriedLocked(r), (*credential).usable)}
	}
	return decision
}

// onlyBucketGivenUp reports whether the client has given up on the bucket in which a pool's request had a setback, while
// nothing points at the request itself. Another credential may then serve it.
func (r *requestState) onlyBucketGivenUp(o *outcome) bool {
	switch {
	case o.good(), r.hasUserTarget():
		return false // the bucket had no part in it
	case r.singledOut(o):
		return false // the request is at fault
	case r.unheld():
		return false // no other credential's bucket is any better
	}
	b := r.own.currentBucket()
	return b.abandoned || o.received.Before(b.closedUntil)
}

// rejoin takes a request out of its account, to wait for a credential again.
func (p *credentialPool) rejoin(r *requestState, attemptsLeft int) {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	state := r.poolState
	state.hasSpareAttempts = attemptsLeft > len(p.untriedLocked(r)) // or a revoked credential could use them all up
	delete(state.ownBuckets, state.credential)
	if r.own.bucket != nil {
		if state.ownBuckets == nil {
			state.ownBuckets = map[*credential]ownBucket{}
		}
		state.ownBuckets[state.credential] = ownBucket{r.own.bucket, r.own.quarantined}
	}
	p.leaveAccountLocked(r)
	if !r.hasUserTarget() {
		p.placeLocked(r)
	}
}

// leave forgets a request that has entered.
func (p *credentialPool) leave(r *requestState) {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	if l := r.poolState.lane; l != nil {
		l.removeLocked(r)
	} else if r.account != nil {
		p.leaveAccountLocked(r)
	}
}
