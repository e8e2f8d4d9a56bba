package httpsched

// This file decides which requests a setback holds back, and lifts that blame again when
// requests are served. The package's overview describes the three degrees of blame.

// blameLocked puts a setback down to the narrowest scope that explains it. It sets
// o.report.Isolated if no tracker should react to the setback.
func (d *directory) blameLocked(r *requestState, o *outcome) {
	d.undoWrongSplitLocked(r, o)
	account, b := r.account, r.routeBucket()
	if r.own.bucket != nil && !r.own.quarantined {
		d.setBucketLocked(&r.own, nil) // decideRetryLocked put it in another bucket for this one attempt
	}
	for _, s := range [...]*scope{&r.own, r.url, r.route} {
		s.streak.add(r, o)
	}
	account.host.noteSetback(account)
	if r.own.streak.count == 1 {
		pointsToLimit := o.hadToQueue() || o.exhausted() || account.hasKnownLimit(o.received)
		r.unexpectedSetback = account.all.served && !pointsToLimit
	}

	// There are two ways to keep a setback from the tracker of the route's bucket. A request in
	// quarantine has a tracker of its own to take it. Any other request must mark it as isolated.
	staysQuarantined := r.quarantined() && !account.waitsHoldBucket(o.received)
	concernsAll := o.exhausted() || o.report.Global
	concernsOnlyIt := o.wait() == 0 && !concernsAll && (r.singledOut(o) || r.tooEarlyToBlameOthers(o))
	o.report.Isolated = concernsOnlyIt && !staysQuarantined
	keptFromBucket := staysQuarantined || concernsOnlyIt
	if o.exhausted() || !keptFromBucket {
		b.streak.add(r, o)
		b.lastSetback = o.received
	}

	foreseenByCounts := b.spent && b.sample != nil && !o.report.Unavailable
	bucketKeepsFailing := b.streak.count > 1 && b.streak.received.Sub(b.streak.failingSince) > shortWait
	switch {
	case r.hasUserTarget(), o.report.Isolated:
		// There is nothing to move.
	case concernsAll, foreseenByCounts:
		d.blameBucketLocked(r, b)
	case staysQuarantined:
		// The blame stays where it is.
	case o.wait() > 0:
		d.blameNamedWaitLocked(r, o, b)
	case b.streak.count > longStreak, bucketKeepsFailing:
		d.blameBucketLocked(r, b)
	}
}

// blameNamedWaitLocked blames a refusal that names a wait. b is the bucket of the request's
// route. A pause cannot be taken back, so the blame begins with a narrow scope, and widens as
// more requests are refused.
func (d *directory) blameNamedWaitLocked(r *requestState, o *outcome, b *bucket) {
	account := r.account
	isLimit := b.limitEvidence.addRefusal(o, account.strayRefusals)
	otherRouteServed := b.served && b.lastRoute != r.route
	mayBlameRoute := otherRouteServed && !r.route.quarantined
	routeKeepsFailing := r.route.streak.manyURLs && r.route.streak.strikes >= longStreak
	switch {
	case account.waitsHoldBucket(o.received):
		account.strayEvidence.addRefusal(o)
		d.blameBucketLocked(r, b)
	case !isLimit && o.hasCounts() && r.url.streak.count == 1:
		// The counts show that the quota is not spent, so something about this request was refused.
		d.quarantineLocked(r, &r.own)
	case b.justServed(r):
		// The URL itself is sound, so a quota has run out.
		d.blameBucketLocked(r, b)
	case !b.served && o.wait() <= shortWait:
		// Nothing suggests that another URL would fare better, and a mistake costs little.
		d.blameBucketLocked(r, b)
	case mayBlameRoute && routeKeepsFailing:
		d.quarantineLocked(r, r.route)
	case !isLimit:
		d.quarantineLocked(r, r.url)
	case mayBlameRoute && b.limitEvidence.allWithin(r.route):
		// There is a limit, but only this route has met it. Its refusals now count as one.
		d.quarantineLocked(r, r.route)
		b.limitEvidence.weight = 1
	default:
		if b.served {
			account.noteLimit(o.received, o.wait())
			account.strayRefusals = 0
		}
		d.blameBucketLocked(r, b)
	}
}

// quarantineLocked moves one of a request's scopes to a bucket of its own, so that its setbacks
// hold back no other request. Unless a strike shows that the scope is really at fault, the
// route's bucket remembers it, in order to take it back if the blame widens.
func (d *directory) quarantineLocked(r *requestState, s *scope) {
	evidence := &r.routeBucket().limitEvidence // before the route itself may move
	if r.poolState != nil && s == r.url {
		r.poolState.pool.giveOwnLaneLocked(r, urlWidth) // first, so that the URL's waiting requests move with it
	}
	d.setBucketLocked(s, d.newBucketForLocked(r.account, s))
	s.quarantined = true
	if s.streak.strikes == 0 && evidence.weight > 0 {
		evidence.quarantined = append(evidence.quarantined, s)
	}
}

// blameBucketLocked blames the whole of b, and takes back the scopes that were blamed instead.
func (d *directory) blameBucketLocked(r *requestState, b *bucket) {
	for _, s := range append(b.limitEvidence.quarantined, &r.own, r.url) {
		if !s.quarantined {
			continue
		}
		d.setBucketLocked(s, nil)
		if d.shared != nil {
			r.withdrawQuarantine(s)
		}
	}
	b.limitEvidence.quarantined = nil
	b.setSpent(true)
	r.route.bucket = b // so that this route stays, if a probe later moves the account's other routes
}

// noteServedLocked takes in a good outcome, and ends the streaks and quarantines that it disproves.
func (d *directory) noteServedLocked(r *requestState, o *outcome) {
	account, b := r.account, r.routeBucket()
	firstSinceSetback := !account.lastServedSent.After(r.url.streak.received)
	if o.sent.After(account.lastServedSent) {
		account.lastServedSent = o.sent
	}
	r.route.latency.add(o.received.Sub(o.sent))
	account.host.noteServed()
	account.probes.noteServed()
	if account.waitsHoldBucket(o.received) {
		isStray := account.strayEvidence.addGoodOutcome(o)
		if isStray {
			account.strayRefusals++
		}
	}
	account.noteRecovery(o.received, &r.own.streak)

	for s := &r.own; s != nil; s = s.parent {
		s.served = true
		s.streak.end(o)
	}
	for _, s := range [...]*scope{&r.own, r.url} {
		if !s.quarantined || s.streak.count > 0 {
			continue
		}
		if firstSinceSetback {
			// No other request was served while this one waited, so its refusal was no stray.
			account.noteLimit(o.received, 0)
			account.strayRefusals = max(account.strayRefusals-1, 0)
			b.limitEvidence.quarantined = nil
		}
		d.setBucketLocked(s, nil)
	}
	d.noteBucketServedLocked(r, o, b)
}

// noteBucketServedLocked is the part of noteServedLocked that concerns the route's bucket.
func (d *directory) noteBucketServedLocked(r *requestState, o *outcome, b *bucket) {
	account := r.account
	account.lastServedBucket = b
	b.served = true
	b.lastRoute = r.route
	b.lastURL = r.url.hash
	b.setSpent(o.exhausted())

	before := b.streak
	account.strayRefusals += b.limitEvidence.addGoodOutcome(o, &before)
	ended := b.streak.end(o)
	if !ended {
		return
	}
	wasLong := before.count >= longStreak
	if wasLong {
		b.recoveredAt = o.received
	}
	if before.refused && (wasLong || account.hasKnownLimit(before.received)) {
		account.noteLimit(o.received, o.received.Sub(before.began))
	}
	d.reopenLocked(account, b)
}
