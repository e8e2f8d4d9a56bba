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

// pool is the credentials of one host. The directory's lock guards it.
type pool struct {
	// These never change.
	directory   *directory
	site        site
	credentials []*credential
	queues      *scheduler.Keyed
	trials      trials

	lead *credential // its buckets decide which lanes share a queue
	turn int         // the index of the credential that is chosen next, if all have equal room

	lanes       map[laneKey]*lane
	singledOut  *simplelru.LRU[scopePath, struct{}] // the scopes that some credential has given a bucket of their own
	perResource bool                                // some bucket stands for one quota for each resource

	rejections *simplelru.LRU[scopePath, rejections]
}

// pooled is the part of a request's state that only a pool needs. The directory's lock guards it, but the request's own
// goroutine may read without it what no other writes: all but lane.
type pooled struct {
	pool       *pool
	owner      credentials // whose request it is, apart from the pool's credential
	lane       *lane       // where it waits, or what it stands in for; nil while it has a credential
	credential *credential // of the latest attempt
	standIn    bool

	isProbe      bool // its latest attempt left while its route was being probed
	allSetAside  bool // the credentials that it had left to try were all set aside, when it last ruled one out
	allAbandoned bool // the client has abandoned its bucket on every credential that it could use

	ruledOut   []*credential             // those that it will not try again
	rejectedBy []rejection               // the attempts whose credential was rejected
	ownBuckets map[*credential]ownBucket // where it alone has been given a bucket
}

// ownBucket is what a request's own scope had, when the request left an account.
type ownBucket struct {
	bucket      *bucket
	quarantined bool
}

// isStandIn reports whether r stands in for a lane's requests, and is never sent.
func (r *requestState) isStandIn() bool { return r.pooled != nil && r.pooled.standIn }

func newPool(t *Transport, list *credentialList) *pool {
	hosts := t.directory.targets.root.Endpoint("pool").Endpoint(list.site.String())
	p := &pool{
		directory:  t.directory,
		site:       list.site,
		queues:     hosts.PerKey(queueKey, func(string) (policy.Policy, error) { return nil, nil }),
		trials:     t.trials,
		lanes:      map[laneKey]*lane{},
		singledOut: newCache[scopePath, struct{}](),
		rejections: newCache[scopePath, rejections](),
	}
	for i, value := range list.values {
		c := &credential{sender: sender{t.base, list.header, value}, index: i, identity: value}
		if list.header == "Authorization" {
			c.identity = stablePartOf(value, t.jwtSubjects)
		}
		p.credentials = append(p.credentials, c)
	}
	p.lead = p.credentials[0]
	return p
}

// runInPool is the rest of RoundTrip, for a request that is to carry one of p's credentials.
func (rt *roundTrip) runInPool(p *pool, opts []scheduler.JobOption) (*http.Response, error) {
	t, r, ctx := rt.transport, &rt.state, rt.req.Context()
	r.pooled = &pooled{pool: p}
	r.pooled.owner.Name = r.summary.Host
	if t.key != nil {
		r.pooled.owner.Key = t.key(rt.req)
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
func (p *pool) enter(r *requestState) *lane {
	d := p.directory
	r.began = time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	account := d.accountOfLocked(r, p.lead.of(r))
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
	l := r.pooled.lane
	for _, s := range l.standIns {
		r.expectedLatency = max(r.expectedLatency, s.route.latency.upperEstimate())
	}
	return l
}

// takeCredential gives a request that has started its credential, and enters it in that one's account. It returns false
// if the request must wait again, because it is held there by something that its lane did not know of.
func (rt *roundTrip) takeCredential() (mayLeave bool) {
	r := &rt.state
	state := r.pooled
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
	state.allAbandoned = standIn.pooled.allAbandoned
	r.movable.LeaveChoice()
	state.lane.removeLocked(r)
	p.enterAccountLocked(r, standIn.pooled.credential)
	state.isProbe = r.route.probedFrom != nil
	p.noteBucketsLocked(r)
	if r.quarantined() && r.own.currentBucket() != charged {
		return false
	}
	scheduler.Move(d.targets.at(r.address()), r.movable)
	return true
}

// enterAccountLocked puts a request or a stand-in into the scopes of a credential's account.
func (p *pool) enterAccountLocked(r *requestState, c *credential) {
	d := p.directory
	setbacks := r.own.streak // these follow the request, which has one budget for all the credentials
	d.findScopesLocked(r, d.plannedAccountLocked(r, c.of(r)))
	r.own.streak = setbacks
	own := r.pooled.ownBuckets[c]
	r.own.bucket = own.bucket
	r.own.quarantined = own.quarantined
	r.url.markBusy(&r.own)
	r.pooled.credential = c
	if !r.isStandIn() {
		p.turn = (c.index + 1) % len(p.credentials)
	}
}

// leaveAccountLocked undoes enterAccountLocked.
func (p *pool) leaveAccountLocked(r *requestState) {
	p.directory.leaveScopesLocked(r)
	r.account = nil
	r.own.quarantined = false // a bucket's evidence may still list the scope, and must not move it
}

// nextInTurnLocked picks the credential of a request that has a target of the user's, where no policy tells one
// credential from another.
func (p *pool) nextInTurnLocked(r *requestState) *credential {
	untried := p.untriedLocked(r)
	c := untried[max(slices.IndexFunc(untried, (*credential).usable), 0)]
	if c.standing == onTrial {
		p.restLocked(c) // no cap keeps it to one request here. If this one is served, that ends the rest
	}
	return c
}

// amendDecision turns the directory's decision, which is for one credential, into the pool's.
func (p *pool) amendDecision(r *requestState, o *outcome, decision retryDecision) retryDecision {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	state := r.pooled
	if !o.good() || state.isProbe {
		p.updateLanesLocked() // a bucket may have been closed, a scope quarantined, or a route found to be apart
	}
	if state.isProbe {
		for _, l := range p.lanes {
			l.probeLocked()
		}
	}
	b := r.own.currentBucket()
	givenUp := !o.good() && !decision.retry && (b.abandoned || o.received.Before(b.closedUntil))
	credentialAtFault := givenUp && !r.unheld() && !r.singledOut(o) && !r.hasUserTarget()
	if !credentialAtFault && !o.suitsAnotherCredential() {
		return decision
	}

	state.ruledOut = append(state.ruledOut, state.credential)
	untried := p.untriedLocked(r)
	anyUsable := slices.ContainsFunc(untried, (*credential).usable)
	state.allSetAside = !anyUsable
	if o.rejected {
		return retryDecision{retry: p.goesOnLocked(r, o, untried)}
	}
	return retryDecision{retry: anyUsable}
}

// untriedLocked returns the credentials that a request has not ruled out, beginning with the one whose turn it is.
func (p *pool) untriedLocked(r *requestState) []*credential {
	inTurn := slices.Concat(p.credentials[p.turn:], p.credentials[:p.turn])
	return slices.DeleteFunc(inTurn, func(c *credential) bool { return slices.Contains(r.pooled.ruledOut, c) })
}

// rejoin takes a request out of its account, to wait for a credential again.
func (p *pool) rejoin(r *requestState) {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	state := r.pooled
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
func (p *pool) leave(r *requestState) {
	p.directory.mu.Lock()
	defer p.directory.mu.Unlock()
	if l := r.pooled.lane; l != nil {
		l.removeLocked(r)
	} else if r.account != nil {
		p.leaveAccountLocked(r)
	}
}
