package httpsched

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// This file decides which requests share a lane, and regroups the waiting ones when responses show that they differ.

// laneKey is what the requests of a lane have in common.
type laneKey struct {
	scopePath
	userKey  Key
	host     string
	vendor   *vendors.Vendor
	kind     *vendors.Kind
	quota    string
	pattern  *pattern
	resource resource

	histories string     // a history for each credential, by its index, or "" if all are untried
	only      *poolState // the lane's one request, if that has buckets of its own
}

// history is what a request's attempts so far mean for its use of one credential.
type history byte

const (
	untried   history = iota // nothing that has happened keeps the request from it
	mayAppeal                // it has rejected the request, which may try it again unless it bars appeals
	ruledOut                 // the request will not try it again
)

func (s *poolState) historyWith(c *credential) history {
	switch {
	case slices.Contains(s.ruledOut, c):
		return ruledOut
	case s.rejectionBy(c) == nil:
		return untried
	case s.hasSpareAttempts:
		return mayAppeal
	}
	return ruledOut
}

func (k *laneKey) historyWith(c *credential) history {
	if k.histories == "" {
		return untried
	}
	return history(k.histories[c.index])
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

// keyLocked returns the key of a request's lane. A lane is for one route, unless a URL has its own. Paths such as
// /users/alice make a route of every request, so once there are many stand-ins, new lanes are for a group or the host.
func (p *credentialPool) keyLocked(r *requestState) laneKey {
	state := r.poolState
	key := laneKey{
		userKey: state.requester.Key, host: r.summary.Host, vendor: r.vendor, kind: r.plan.Kind, quota: r.plan.Quota, pattern: r.pattern,
	}
	if p.perResource {
		key.resource = r.hashes.resource
	}
	if len(state.rejections) > 0 || len(state.ruledOut) > 0 {
		histories := make([]byte, len(p.credentials))
		for i, c := range p.credentials {
			histories[i] = byte(state.historyWith(c))
		}
		key.histories = string(histories)
	}
	if len(state.ownBuckets) > 0 {
		key.only = state
	}

	// Of the URL, the route and the group, the narrowest is used that is within the budget, has a lane already, or has
	// a bucket of its own.
	standIns := len(p.lanes) * len(p.credentials)
	for w := range hostWidth {
		key.scopePath = r.path(w)
		hasRoom := standIns < standInBudget[w]
		if hasRoom || p.lanes[key] != nil || p.hasOwnLane.Contains(key.scopePath) {
			return key
		}
	}
	key.scopePath = r.path(hostWidth)
	return key
}

// standInBudget is how many stand-ins a pool may have, and still make a lane of a width for a scope that has no bucket of
// its own. Each takes about 4 kB.
var standInBudget = [...]int{urlWidth: 0, routeWidth: 2048, groupWidth: 4096}

// noteBucketsLocked takes in which of a request's scopes have buckets of their own, so that they get lanes of their own.
func (p *credentialPool) noteBucketsLocked(r *requestState) {
	for w, s := range [...]*scope{urlWidth: r.url, routeWidth: r.route, groupWidth: r.group} {
		if s.currentBucket() != s.parent.currentBucket() {
			p.giveOwnLaneLocked(r, width(w))
		}
	}
	if r.routeBucket().perResource && !p.perResource {
		p.perResource = true
		p.placeLocked(p.waitingLocked(func(*lane) bool { return true })...)
	}
}

// giveOwnLaneLocked takes the waiting requests of one of r's scopes out of any lane for a wider scope.
func (p *credentialPool) giveOwnLaneLocked(r *requestState, w width) {
	path := r.path(w)
	if _, known := p.hasOwnLane.Get(path); known {
		return
	}
	p.hasOwnLane.Add(path, struct{}{})
	waiting := p.waitingLocked(func(l *lane) bool {
		at := l.key.scopePath
		return at != path && (at == r.path(routeWidth) || at == r.path(groupWidth) || at == r.path(hostWidth))
	})
	p.placeLocked(slices.DeleteFunc(waiting, func(other *requestState) bool { return other.path(w) != path })...)
}

// replanLocked gives new plans, and so new lanes, to the waiting requests whose vendor has changed.
func (p *credentialPool) replanLocked() {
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
func (p *credentialPool) waitingLocked(match func(*lane) bool) (requests []*requestState) {
	for _, l := range p.lanes {
		if match(l) {
			requests = slices.AppendSeq(requests, maps.Keys(l.requests))
		}
	}
	return requests
}
