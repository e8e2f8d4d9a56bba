package httpsched

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// A request could start on any credential, and each has its own idea of the request's bucket. To enter every waiting
// request in every account would take too much memory. So requests that are alike share a lane, and the lane enters one
// stand-in in each account. The directory moves a stand-in as it would a request, and the lane passes that on to the
// scheduler as a change of candidates.

// lane is the waiting requests of a pool that belong in the same bucket, whichever credential they get. The directory's
// lock guards it.
type lane struct {
	// These never change.
	pool       *pool
	key        laneKey
	standIns   []*requestState // by the index of the credential
	choice     *scheduler.Choice[*requestState]
	firstIndex int // of the credential that is the choice's first candidate, so that short-lived lanes take turns too

	requests  map[*requestState]struct{}
	fleetRead chan struct{} // nil until a request begins to read the fleet's entries, and closed when it has

	// These are what the scheduler has been told.
	addresses  []address // by the index of the credential
	candidates []scheduler.Candidate[*requestState]
	queue      string
	closedErr  error // unless it is nil, the requests fail with it

	updateAt time.Time // when a timer will update it, because a closed bucket opens
}

// laneKey is what the requests of a lane have in common.
type laneKey struct {
	scopePath
	owner    Key
	host     string
	vendor   *vendors.Vendor
	kind     *vendors.Kind
	quota    string
	pattern  *pattern
	resource resource

	ruledOut string  // a byte for each credential, or "" if none is ruled out
	only     *pooled // the lane's one request, if that has buckets of its own
}

// scopePath names a scope in any account. The hashes of the narrower scopes are 0.
type scopePath struct{ group, route, url uint64 }

// width is how much a scope takes in.
type width int

const (
	urlWidth width = iota
	routeWidth
	groupWidth
	hostWidth
)

// path returns the path of the request's scope that has a width.
func (r *requestState) path(w width) scopePath {
	h := &r.hashes
	return [...]scopePath{{h.group, h.route, h.url}, {h.group, h.route, 0}, {h.group, 0, 0}, {}}[w]
}

// keyLocked returns the key of a request's lane. A lane is for one route, unless a URL has been singled out. Paths such as
// /users/alice make a route of every request, so once there are many stand-ins, new lanes are for a group or the host.
func (p *pool) keyLocked(r *requestState) laneKey {
	state := r.pooled
	key := laneKey{
		owner: state.owner.Key, host: r.summary.Host, vendor: r.vendor, kind: r.plan.Kind, quota: r.plan.Quota, pattern: r.pattern,
	}
	if p.perResource {
		key.resource = r.hashes.resource
	}
	if len(state.ruledOut) > 0 {
		marks := make([]byte, len(p.credentials))
		for _, c := range state.ruledOut {
			marks[c.index] = 1
		}
		key.ruledOut = string(marks)
	}
	if len(state.ownBuckets) > 0 {
		key.only = state
	}

	standIns := len(p.lanes) * len(p.credentials)
	for w := range hostWidth {
		key.scopePath = r.path(w)
		hasRoom := standIns < int(w)*maxStandIns
		if hasRoom || p.lanes[key] != nil || p.singledOut.Contains(key.scopePath) {
			return key
		}
	}
	key.scopePath = r.path(hostWidth)
	return key
}

// maxStandIns is how many stand-ins a pool makes for routes, and then again for groups. Each takes about 4 kB.
const maxStandIns = 2048

// placeLocked puts requests into the lanes where they now belong.
func (p *pool) placeLocked(requests ...*requestState) {
	for _, r := range requests {
		key, from := p.keyLocked(r), r.pooled.lane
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
		r.pooled.lane = l
		l.requests[r] = struct{}{}
		if l.closedErr != nil {
			r.movable.Cancel(l.closedErr)
		}
	}
	p.moveLocked(requests)
}

// moveLocked takes requests to their lanes' queues. One that is there already keeps its place. Those with the same
// destination move in one call, which keeps them in order.
func (p *pool) moveLocked(requests []*requestState) {
	moves := map[string][]*scheduler.Movable{}
	for _, r := range requests {
		queue := r.pooled.lane.queue
		moves[queue] = append(moves[queue], r.movable)
	}
	for queue, movables := range moves {
		scheduler.Move(p.queues.For(queue), movables...)
	}
}

// newLaneLocked makes a lane for requests like r.
func (p *pool) newLaneLocked(key laneKey, r *requestState) *lane {
	n := len(p.credentials)
	l := &lane{
		pool:       p,
		key:        key,
		choice:     scheduler.NewChoice[*requestState](p.directory.targets.root),
		firstIndex: p.turn,
		requests:   map[*requestState]struct{}{},
		addresses:  make([]address, n),
		candidates: make([]scheduler.Candidate[*requestState], n),
	}
	hashes := scopeHashes{host: r.hashes.host, group: key.group, route: key.route, url: key.url, resource: key.resource}
	for _, c := range p.credentials {
		s := &requestState{summary: r.summary, hashes: hashes, pattern: r.pattern, noVendorRules: r.noVendorRules, plan: r.plan}
		s.pooled = &pooled{pool: p, owner: r.pooled.owner, lane: l, standIn: true, ownBuckets: r.pooled.ownBuckets}
		p.enterAccountLocked(s, c)
		l.standIns = append(l.standIns, s)
	}
	p.lanes[key] = l
	updateLanesLocked(l)
	l.probeLocked()
	return l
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
	r.pooled.lane = nil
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

// updateLanesLocked updates all the pool's lanes.
func (p *pool) updateLanesLocked() { updateLanesLocked(slices.Collect(maps.Values(p.lanes))...) }

// updateLanesLocked tells the scheduler where the requests of some lanes of one pool should now wait, and may start.
func updateLanesLocked(lanes ...*lane) {
	if len(lanes) == 0 {
		return
	}
	p := lanes[0].pool
	var moving []*requestState
	for _, l := range lanes {
		if p.lanes[l.key] != l {
			continue // it has ended, or is still being made
		}
		l.updateCandidatesLocked()
		l.allowProbesLocked()
		queue := l.queueLocked()
		if queue == l.queue {
			continue
		}
		l.queue = queue
		moving = slices.AppendSeq(moving, maps.Keys(l.requests))
	}
	p.moveLocked(moving)
}

// prospect is how good a credential is for a lane, best first.
type prospect int

const (
	open prospect = iota
	abandoned
	doubted // it is set aside, but perhaps for the fault of a URL
	closed
	rejected
	ruledOut
)

func (l *lane) prospectLocked(s *requestState, now time.Time) prospect {
	c, b := s.pooled.credential, s.own.currentBucket()
	switch {
	case l.key.ruledOut != "" && l.key.ruledOut[c.index] != 0:
		return ruledOut
	case now.Before(b.closedUntil):
		return closed
	case !c.usable() && c.rest < provenRest:
		return doubted
	case !c.usable():
		return rejected
	case b.abandoned:
		return abandoned
	}
	return open
}

// updateCandidatesLocked lets the requests start on the credentials that have the best prospect. One whose bucket is
// abandoned is always among them, since only a request can show that it works again.
func (l *lane) updateCandidatesLocked() {
	p, now := l.pool, time.Now()
	best := ruledOut
	for _, s := range l.standIns {
		best = min(best, l.prospectLocked(s, now))
	}

	changed := false
	var firstToOpen *bucket
	for i, s := range l.standIns {
		prospect := l.prospectLocked(s, now)
		if b := s.own.currentBucket(); prospect == closed && (firstToOpen == nil || b.closedUntil.Before(firstToOpen.closedUntil)) {
			firstToOpen = b
		}
		p.trials.set(s.account.label, s.pooled.credential.standing == onTrial)
		s.pooled.allAbandoned = best != open

		candidate := &l.candidates[(i-l.firstIndex+len(l.candidates))%len(l.candidates)]
		before := *candidate
		candidate.Excluded = prospect > max(best, abandoned)
		candidate.BackSoon = prospect == doubted
		if to := s.address(); to != l.addresses[i] {
			l.addresses[i] = to
			candidate.Target = p.directory.targets.at(to)
			candidate.Value = s
		}
		changed = changed || *candidate != before
	}

	l.closedErr = nil
	if best == closed {
		l.closedErr = firstToOpen.closedErr
		for r := range l.requests {
			r.movable.Cancel(l.closedErr)
		}
	}
	if firstToOpen != nil && !firstToOpen.closedUntil.Equal(l.updateAt) {
		l.updateAt = firstToOpen.closedUntil
		p.directory.after(l.updateAt.Sub(now), func() { updateLanesLocked(l) })
	}
	if changed {
		l.choice.Set(l.candidates...)
	}
}

// allowProbesLocked says on which credentials the lane's route may be probed. A probe is of use only if its request goes
// ahead of the queue, and it is the lead's buckets that decide the queue. So the others probe a route only once the lead
// has found it to be apart. That also spares each of them the refusals of finding out what the lead knows.
func (l *lane) allowProbesLocked() {
	lead := l.standIns[l.pool.lead.index]
	apart := lead.route.probedFrom == nil && lead.routeBucket() != lead.account.all.bucket
	for _, s := range l.standIns {
		s.route.mayProbe = l.key.route != 0 && (s == lead || apart)
	}
}

// queueLocked returns the name of the lane's queue. Requests keep their order within a queue, but its first holds up the
// rest. So lanes share one if they share the lead's bucket and limits, unless something keeps one from a credential.
func (l *lane) queueLocked() string {
	key := &l.key
	lead := l.standIns[l.pool.lead.index]
	b := lead.own.currentBucket()
	var name strings.Builder
	name.WriteString(b.key)
	if key.pattern != nil {
		name.WriteString(", " + key.pattern.text)
	}
	if key.kind != nil {
		for _, limit := range key.kind.Limits {
			name.WriteString(", " + limit.Name)
		}
	}

	// The rest is hashed, since it may hold a secret.
	apart := struct {
		owner    Key
		resource resource
		ruledOut string
		scope    scopePath
		only     uint64
	}{owner: key.owner, ruledOut: key.ruledOut}
	if b.perResource {
		apart.resource = key.resource
	}
	if slices.ContainsFunc(l.standIns, func(s *requestState) bool { return s.quarantined() || s.route.quarantined }) {
		apart.scope = key.scopePath
	}
	if key.only != nil {
		apart.only = lead.own.hash
	}
	fmt.Fprintf(&name, "%s%016x", hashMark, maphash.Comparable(seed, apart))
	return name.String()
}

// noteBucketsLocked takes in which of a request's scopes have buckets of their own, so that they get lanes of their own.
func (p *pool) noteBucketsLocked(r *requestState) {
	for w, s := range [...]*scope{urlWidth: r.url, routeWidth: r.route, groupWidth: r.group} {
		if s.currentBucket() != s.parent.currentBucket() {
			p.singleOutLocked(r, width(w))
		}
	}
	if r.routeBucket().perResource && !p.perResource {
		p.perResource = true
		p.placeLocked(p.waitingLocked(func(*lane) bool { return true })...)
	}
}

// singleOutLocked takes the waiting requests of one of r's scopes out of any lane for a wider scope.
func (p *pool) singleOutLocked(r *requestState, w width) {
	path := r.path(w)
	if _, known := p.singledOut.Get(path); known {
		return
	}
	p.singledOut.Add(path, struct{}{})
	waiting := p.waitingLocked(func(l *lane) bool {
		at := l.key.scopePath
		return at != path && (at == r.path(routeWidth) || at == r.path(groupWidth) || at == r.path(hostWidth))
	})
	p.placeLocked(slices.DeleteFunc(waiting, func(other *requestState) bool { return other.path(w) != path })...)
}

// replanLocked gives new plans, and so new lanes, to the waiting requests whose vendor has changed.
func (p *pool) replanLocked() {
	waiting := p.waitingLocked(func(l *lane) bool {
		vendor, _ := p.directory.vendorLocked(l.standIns[0])
		return vendor != l.key.vendor || l.key.group == 0 // a lane for the whole host has requests of any group
	})
	for _, r := range waiting {
		p.directory.planLocked(r)
		r.movable.Estimate(r.plan.Costs...)
	}
	p.placeLocked(waiting...)
}

// waitingLocked returns the requests of the lanes that match.
func (p *pool) waitingLocked(match func(*lane) bool) (requests []*requestState) {
	for _, l := range p.lanes {
		if match(l) {
			requests = slices.AppendSeq(requests, maps.Keys(l.requests))
		}
	}
	return requests
}
