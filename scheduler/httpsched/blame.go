package httpsched

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

const (
	// aRun is how many setbacks in a row are no accident.
	aRun = 3

	forgiveness = 0.2
)

// hear takes in the result of an attempt. It moves the request to the bucket that the
// answer concerns, tells that bucket's policies, and says whether to try again.
func (d *directory) hear(v *visit, a *answer, held *scheduler.Reservation) verdict {
	d.mu.Lock()
	defer d.mu.Unlock()
	v.account.host.clock.screen(a)
	if !v.steered {
		d.placeLocked(v, a)
		d.concludeProbeLocked(v, a)
	}
	if a.good() {
		d.serveLocked(v, a)
	} else {
		d.blameLocked(v, a)
	}
	if v.own.home().abandoned && !v.steered {
		held.Observe(quota.Report{}) // only the account's tracker would hear, and it would hold the rest
	} else {
		held.Observe(a.report)
	}
	d.probeWaitingLocked(v.account, a.heard)
	if a.good() {
		return verdict{}
	}
	return d.judgeLocked(v, a)
}

// serveLocked ends the troubles that a good answer disproves.
func (d *directory) serveLocked(v *visit, a *answer) {
	if a.cached {
		return
	}
	account := v.account
	account.host.served = true
	alone := !account.lastSent.After(v.url.trouble.heard) // nothing else was served while it was in trouble
	if a.sent.After(account.lastSent) {
		account.lastSent = a.sent
	}
	account.host.retries = max(account.host.retries-retryShare, 0)
	account.host.troubled = account.host.troubled[:0]

	home := v.route.home()
	for s := &v.own; s != nil; s = s.parent {
		s.served = true
		s.trouble.end(a)
	}
	for _, s := range [...]*scope{&v.own, v.url} {
		if s.apart && s.trouble.count == 0 {
			if alone {
				v.account.limit(a.heard, 0)
				home.suspects = nil
			}
			d.assignLocked(s, nil)
		}
	}

	home.served, home.lastRoute, home.lastURL = true, v.route, v.url.hash
	home.spent = a.exhausted() && !home.perResource
	was := home.trouble
	if home.trouble.end(a) {
		if was.refused && (was.count >= aRun || v.account.limited(was.heard)) {
			v.account.limit(a.heard, a.heard.Sub(was.first))
		}
		if was.count >= aRun {
			home.lastRun = a.heard
		}
		d.reopenLocked(account, home)
	}
	if home.doubt > 0 && a.sent.After(home.doubted) {
		home.doubt = max(home.doubt-forgiveness, 0)
		if was.count > 0 && a.sent.After(was.heard) && was.resumes.Sub(a.heard) > time.Second {
			home.doubt = 0
		}
		if home.doubt == 0 {
			account.strays += len(home.suspects)
			home.suspects = nil
		}
	}
	account.probes.serve()
}

// blameLocked puts a setback down to the narrowest scope that explains it.
func (d *directory) blameLocked(v *visit, a *answer) {
	home := v.route.home()
	for _, s := range [...]*scope{&v.own, v.url, v.route} {
		s.trouble.add(v, a)
	}
	if h := v.account.host; len(h.troubled) < aRun && !slices.Contains(h.troubled, v.account) {
		h.troubled = append(h.troubled, v.account)
	}
	apart := (v.own.apart || v.url.apart) && (v.account.strays > 0 || !v.account.limited(a.heard))
	a.report.Isolated = v.singledOut(a) && a.wait() == 0 && !a.exhausted() && !a.report.Global && !apart
	if !apart && !a.report.Isolated || a.exhausted() {
		home.trouble.add(v, a)
	}

	switch {
	case v.steered, a.report.Isolated:
	case a.exhausted() || a.report.Global, home.spent && home.sample != nil && !a.report.Unavailable:
		d.widenLocked(v, home)
	case apart:
	case a.wait() > 0:
		d.blameWaitLocked(v, a, home)
	case home.trouble.count > aRun || home.trouble.count > 1 && home.trouble.heard.Sub(home.trouble.since) > probeSilence:
		d.widenLocked(v, home)
	}
}

// blameWaitLocked blames a refusal that names a wait. A pause cannot be taken back, so
// it begins with the narrowest scope, and widens when another is refused with no good
// answer between.
func (d *directory) blameWaitLocked(v *visit, a *answer, home *bucket) {
	if home.doubt == 0 {
		home.doubted = a.sent
	}
	home.doubt++
	t, route := &home.trouble, &v.route.trouble
	convinced := home.doubt > float64(2+min(v.account.strays, 2*aRun))-2*forgiveness
	oneRoute := !slices.ContainsFunc(home.suspects, func(s *scope) bool { return s != v.route && s.parent != v.route && s.parent.parent != v.route })
	_, _ = t, route
	switch {
	case v.account.limited(a.heard) && v.account.strays == 0:
		d.widenLocked(v, home)
	case !convinced && len(a.report.Readings) > 0 && v.url.trouble.count == 1:
		d.setApartLocked(&v.own, home) // the quota is not spent, so there is a limit on requests of this kind
	case v.url.hash == home.lastURL:
		d.widenLocked(v, home)
	case !convinced:
		d.setApartLocked(v.url, home)
	case oneRoute && home.served && home.lastRoute != v.route && !v.route.apart:
		d.setApartLocked(v.route, home)
		home.doubt = 1
	default:
		if home.served {
			v.account.limit(a.heard, a.wait())
			v.account.strays = 0
		}
		d.widenLocked(v, home)
	}
}

// setApartLocked gives a scope a bucket of its own, so that its trouble holds nobody else.
func (d *directory) setApartLocked(s *scope, home *bucket) {
	d.assignLocked(s, d.newBucketLocked())
	s.apart = true
	if s.trouble.strikes == 0 {
		home.suspects = append(home.suspects, s)
	}
}

// widenLocked blames the whole bucket, and takes back those that were blamed in its place.
func (d *directory) widenLocked(v *visit, home *bucket) {
	for _, s := range append(home.suspects, &v.own, v.url) {
		if s.apart {
			d.assignLocked(s, nil)
		}
	}
	home.suspects = nil
	home.spent = !home.perResource
	v.route.bucket = home // it stays, should a probe show the other routes to be free
}

// limit notes that the bucket has shown a limit, by a run of refusals that lasted so long.
func (b *account) limit(now time.Time, lasted time.Duration) {
	b.longestRun = max(b.longestRun, lasted)
	b.limitedUntil = now.Add(max(10*b.longestRun, patience))
}

func (b *account) limited(now time.Time) bool { return now.Before(b.limitedUntil) }

// singledOut reports whether other requests have been served while this one's URL or
// route was not.
func (v *visit) singledOut(a *answer) bool {
	return a.held < probeSilence && (v.own.trouble.strikes > 0 || v.url.trouble.strikes > 0 || v.route.trouble.strikes > 1)
}
