package httpsched

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/scheduler"
)

// This file tells the scheduler where a lane's requests wait, and on which credentials they may start.

// updateLanesLocked updates all the pool's lanes.
func (p *credentialPool) updateLanesLocked() {
	updateLanesLocked(slices.Collect(maps.Values(p.lanes))...)
}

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

// suitability is how good a credential is for a lane's requests, best first.
type suitability int

const (
	open         suitability = iota // it is usable, and the client has not given up on its bucket
	abandoned                       // its bucket is abandoned
	restsBriefly                    // it is set aside, but perhaps for the fault of a URL
	closed                          // its bucket is closed
	restsLong                       // it is set aside for longRest or more
)

// suitabilityOf returns the suitability of a stand-in's credential.
func suitabilityOf(s *requestState, now time.Time) suitability {
	c, b := s.poolState.credential, s.own.currentBucket()
	switch {
	case now.Before(b.closedUntil):
		return closed
	case !c.usable() && c.rest < longRest:
		return restsBriefly
	case !c.usable():
		return restsLong
	case b.abandoned:
		return abandoned
	}
	return open
}

// bestUntriedLocked returns the best suitability among the credentials that the lane's requests have yet to try.
func (l *lane) bestUntriedLocked(now time.Time) suitability {
	best := restsLong
	for _, s := range l.standIns {
		if l.key.historyWith(s.poolState.credential) == untried {
			best = min(best, suitabilityOf(s, now))
		}
	}
	return best
}

// updateCandidatesLocked gives the scheduler a candidate for each credential, and says which of them are excluded.
func (l *lane) updateCandidatesLocked() {
	p, now := l.pool, time.Now()
	best := l.bestUntriedLocked(now)
	changed := false
	for i, s := range l.standIns {
		if c := s.poolState.credential; c.availability == onTrial {
			p.trials.add(s.account.label, c)
		}
		s.poolState.noneOpen = best != open

		candidate := l.candidates[i]
		l.setExclusionLocked(&candidate, s, best, now)
		if to := s.address(); to != l.addresses[i] {
			l.addresses[i] = to
			candidate.Target = p.directory.targets.at(to)
			candidate.Value = s
		}
		changed = changed || candidate != l.candidates[i]
		l.candidates[i] = candidate
	}
	l.followClosuresLocked(best == closed, now)
	if changed {
		l.choice.Set(l.candidates...)
	}
}

// setExclusionLocked says whether the lane's requests may start on a stand-in's credential. best is from bestUntriedLocked.
func (l *lane) setExclusionLocked(candidate *scheduler.Candidate[*requestState], s *requestState, best suitability, now time.Time) {
	c, own := s.poolState.credential, suitabilityOf(s, now)
	switch l.key.historyWith(c) {
	case untried:
		// A credential is excluded if it is worse, and so greater, than the best. Open and abandoned count as equal, since
		// only a request can show that an abandoned bucket works again.
		candidate.Excluded = own > max(best, abandoned)
		candidate.BackSoon = own == restsBriefly
	case mayAppeal:
		candidate.Excluded = own > abandoned || c.barsAppeals
		candidate.BackSoon = own <= restsBriefly && c.appealGap < longRest
	case ruledOut:
		candidate.Excluded = true
	}
}

// followClosuresLocked has the lane updated when the first of its closed buckets opens. If those are the best that its
// requests have left, the requests fail until then.
func (l *lane) followClosuresLocked(bestIsClosed bool, now time.Time) {
	var firstToOpen *bucket
	for _, s := range l.standIns {
		b := s.own.currentBucket()
		matters := now.Before(b.closedUntil) && l.key.historyWith(s.poolState.credential) != ruledOut
		if matters && (firstToOpen == nil || b.closedUntil.Before(firstToOpen.closedUntil)) {
			firstToOpen = b
		}
	}

	l.closedErr = nil
	if bestIsClosed {
		l.closedErr = firstToOpen.closedErr
		for r := range l.requests {
			r.movable.Cancel(l.closedErr)
		}
	}
	if firstToOpen != nil && !firstToOpen.closedUntil.Equal(l.updateAt) {
		l.updateAt = firstToOpen.closedUntil
		l.pool.directory.after(l.updateAt.Sub(now), func() { updateLanesLocked(l) })
	}
}

// allowProbesLocked says on which credentials the lane's route may be probed. A probe is of use only if its request goes
// ahead of the queue, and it is the lead's buckets that decide the queue. So the others probe a route only once the lead
// has given it its own bucket. That also spares each of them the refusals of finding out what the lead knows.
func (l *lane) allowProbesLocked() {
	lead := l.leadLocked()
	hasOwnBucket := lead.route.probedFrom == nil && lead.routeBucket() != lead.account.all.bucket
	for _, s := range l.standIns {
		s.route.mayProbe = l.key.route != 0 && (s == lead || hasOwnBucket)
	}
}

// queueLocked returns the name of the lane's queue. Requests keep their order within a queue, but its first holds up the
// rest. So lanes share one if they share the lead's bucket and limits, unless something keeps one from a credential.
func (l *lane) queueLocked() string {
	key := &l.key
	lead := l.leadLocked()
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

	// Whatever else tells one queue from another is hashed, since it may hold a secret.
	hidden := struct {
		userKey   Key
		resource  resource
		histories string
		scope     scopePath
		only      uint64
	}{userKey: key.userKey, histories: key.histories}
	if b.perResource {
		hidden.resource = key.resource
	}
	if slices.ContainsFunc(l.standIns, func(s *requestState) bool { return s.quarantined() || s.route.quarantined }) {
		hidden.scope = key.scopePath
	}
	if key.only != nil {
		hidden.only = lead.own.hash
	}
	fmt.Fprintf(&name, "%s%016x", hashMark, maphash.Comparable(seed, hidden))
	return name.String()
}
