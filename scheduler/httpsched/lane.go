package httpsched

import (
	"slices"
	"time"

	"github.com/sluice/sluice/scheduler"
)

// A request could start on any credential, and each has its own idea of the request's bucket. To enter every waiting
// request in every account would take too much memory. So requests that are alike share a lane, and the lane enters one
// stand-in in each account. The directory moves a stand-in as it would a request, and the lane passes that on to the
// scheduler as a change of candidates.

// lane is the waiting requests of a pool that belong in the same bucket, whichever credential they get. The directory's
// lock guards it.
type lane struct {
	// These never change.
	pool     *credentialPool
	key      laneKey
	standIns []*requestState // one for each credential, in turn as the lane began, so that short-lived lanes take turns too
	choice   *scheduler.Choice[*requestState]

	requests  map[*requestState]struct{}
	fleetRead chan struct{} // nil until a request begins to read the fleet's entries, and closed when it has

	// These are what the scheduler has been told. The slices are in the order of standIns.
	addresses  []address
	candidates []scheduler.Candidate[*requestState]
	queue      string
	closedErr  error // unless it is nil, the requests fail with it

	updateAt time.Time // when a timer will update it, because a closed bucket opens
}

// placeLocked puts requests into the lanes where they now belong.
func (p *credentialPool) placeLocked(requests ...*requestState) {
	for _, r := range requests {
		key, from := p.keyLocked(r), r.poolState.lane
		if from != nil && from.key == key {
			continue
		}
		l := p.lanes[key]
		if l == nil {
			l = p.newLaneLocked(key, r)
		}
		l.choice.Add(r.movable)
		if from != nil {
			from.removeLocked(r)
		}
		r.poolState.lane = l
		l.requests[r] = struct{}{}
		if l.closedErr != nil {
			r.movable.Cancel(l.closedErr)
		}
	}
	p.moveLocked(requests)
}

// moveLocked takes requests to their lanes' queues. One that is there already keeps its place. Those with the same
// destination move in one call, which keeps them in order.
func (p *credentialPool) moveLocked(requests []*requestState) {
	moves := map[string][]*scheduler.Movable{}
	for _, r := range requests {
		queue := r.poolState.lane.queue
		moves[queue] = append(moves[queue], r.movable)
	}
	for queue, movables := range moves {
		scheduler.Move(p.queues.For(queue), movables...)
	}
}

// newLaneLocked makes a lane for requests like r.
func (p *credentialPool) newLaneLocked(key laneKey, r *requestState) *lane {
	n := len(p.credentials)
	l := &lane{
		pool:       p,
		key:        key,
		choice:     scheduler.NewChoice[*requestState](p.directory.targets.root),
		requests:   map[*requestState]struct{}{},
		addresses:  make([]address, n),
		candidates: make([]scheduler.Candidate[*requestState], n),
	}
	hashes := scopeHashes{host: r.hashes.host, group: key.group, route: key.route, url: key.url, resource: key.resource}
	for _, c := range p.inTurnLocked() {
		s := &requestState{summary: r.summary, hashes: hashes, pattern: r.pattern, noVendorRules: r.noVendorRules, plan: r.plan}
		s.poolState = &poolState{pool: p, requester: r.poolState.requester, lane: l, standIn: true, ownBuckets: r.poolState.ownBuckets}
		p.enterAccountLocked(s, c)
		l.standIns = append(l.standIns, s)
	}
	p.lanes[key] = l
	updateLanesLocked(l)
	l.probeLocked()
	return l
}

// leadLocked returns the stand-in that has the pool's lead credential.
func (l *lane) leadLocked() *requestState {
	i := slices.IndexFunc(l.standIns, func(s *requestState) bool { return s.poolState.credential == l.pool.lead })
	return l.standIns[i]
}

// probeLocked probes the lane's route on each credential where that is worth it.
func (l *lane) probeLocked() {
	now := time.Now()
	for _, s := range l.standIns {
		l.pool.directory.probeLocked(s.account, s.route, now)
	}
}

// removeLocked takes a request out of the lane, and ends the lane if that was its last.
func (l *lane) removeLocked(r *requestState) {
	r.poolState.lane = nil
	delete(l.requests, r)
	if len(l.requests) > 0 {
		return
	}
	delete(l.pool.lanes, l.key)
	l.choice.Set()
	for _, s := range l.standIns {
		l.pool.directory.leaveScopesLocked(s)
	}
}
