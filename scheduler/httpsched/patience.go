package httpsched

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/policy"
)

const (
	// patience is how long trouble is waited out where there is no sign that it will end.
	// With the probe that finds it over, that is under two minutes.
	patience = 105 * time.Second

	// closedFor is the least time for which requests fail unsent once waiting has been given up.
	closedFor = 10 * time.Second

	// A request whose setbacks are its own waits firstBackoff, and backoffGrowth times longer
	// after each. If they are failures, it is sent at most maxFailures times.
	firstBackoff  = 200 * time.Millisecond
	backoffGrowth = 3
	maxFailures   = 4

	// Such failures are retried from a budget. Each request earns retryShare of a retry, and
	// retryReserve may be used ahead of that.
	retryShare   = 0.1
	retryReserve = 10
)

// verdict is what to do after a setback.
type verdict struct {
	again    bool
	backoff  time.Duration
	stepBack bool // let another request be the next to try
}

var errGivenUp = errors.New("the server has served no request for too long")

// givenUp is the error of the requests that were waiting when waiting was given up.
type givenUp struct{ limited *policy.LimitedError }

func (e givenUp) Error() string   { return "cannot start in time: " + e.limited.Error() }
func (e givenUp) Unwrap() []error { return []error{context.DeadlineExceeded, e.limited} }
func (givenUp) Timeout() bool     { return true }

// judgeLocked decides whether a request that has had a setback is worth sending again.
func (d *directory) judgeLocked(v *visit, a *answer) verdict {
	home, own := v.route.home(), &v.own.trouble
	if v.own.home().abandoned {
		return verdict{}
	}

	hopeful := v.hopeful(a, home)
	culprit, t := v.culprit(a, home)
	lasted := a.heard.Sub(t.since)
	switch {
	case v.own.trouble.passed >= 10:
		return verdict{}
	case hopeful:
		if !v.url.apart && !v.own.apart && !a.report.Isolated {
			t = &home.trouble
		}
		if t.count > 1 && a.heard.Sub(t.since)+min(a.wait(), patience) > d.ceiling && (!a.exhausted() || t.rounds > 24) {
			if !a.report.Isolated {
				d.closeLocked(v, a, &v.account.all)
			}
			return verdict{}
		}
	case lasted+a.wait() > min(patience, d.ceiling) && (lasted > probeSilence || a.report.Unavailable),
		!a.report.Throttled && !v.account.host.served && lasted > closedFor:
		if !a.report.Isolated {
			d.giveUpLocked(v, a, culprit)
		}
		return verdict{}
	}

	singledOut := a.report.Isolated && !hopeful
	// While its bucket is in trouble, the tracker spaces the tries.
	alone := singledOut || home.trouble.count < aRun
	if !a.report.Throttled && (singledOut || !v.account.host.served) && own.count >= maxFailures {
		return verdict{}
	}
	host := v.account.host
	hostDown := len(host.troubled) >= aRun && a.wait() == 0 && !a.exhausted() && len(v.account.all.busy) == 1 && len(v.route.busy) == 1
	persistent := singledOut && max(own.strikes, v.url.trouble.strikes, v.route.trouble.strikes) >= aRun
	if (alone && !a.report.Throttled || persistent) && !hostDown || hostDown && v.hasDeadline {
		if host.retries >= retryReserve {
			return verdict{}
		}
		host.retries++
	}
	next := verdict{again: true, stepBack: own.count > 1 && a.wait() == 0}
	if a.wait() == 0 && !a.exhausted() {
		next.backoff = firstBackoff
		if a.report.Isolated {
			next.backoff = max(firstBackoff, (backoffGrowth-1)*a.heard.Sub(own.since))
			if !hopeful {
				next.backoff = min(next.backoff, max(patience-lasted, 0)+firstBackoff)
			}
			next.backoff = min(next.backoff, max(v.account.longestRun, patience))
		}
		next.backoff -= rand.N(next.backoff / 2)
	}
	return next
}

// culprit returns the scope that a request's setbacks are put down to, or nil if that is
// its whole bucket, and the trouble there.
func (v *visit) culprit(a *answer, home *bucket) (*scope, *trouble) {
	switch t := &home.trouble; {
	case v.own.apart, v.own.trouble.strikes > 0 && v.url.trouble.strikes == 0:
		return &v.own, &v.own.trouble
	case v.route.trouble.strikes > 1 && !v.url.apart:
		return v.route, &v.route.trouble
	case v.url.apart, v.singledOut(a), !t.manyURLs && v.account.all.served:
		return v.url, &v.url.trouble
	case v.route.apart, !t.manyRoutes && v.account.all.served:
		return v.route, &v.route.trouble
	default:
		return nil, t
	}
}

// hopeful reports whether there is a sign that a setback will pass, so that it is waited
// out up to the ceiling.
func (v *visit) hopeful(a *answer, home *bucket) bool {
	refusal, t := !a.report.Unavailable, &home.trouble
	switch {
	case a.exhausted():
		return true
	case max(v.own.trouble.passed, v.url.trouble.passed) >= 10:
		return false
	case v.singledOut(a), v.url.apart && v.url.trouble.passed > 0:
		// Others that are refused now may be under the same limit.
		return a.report.Throttled && (t.count >= aRun && t.manyURLs || a.wait() > 0 && v.account.limited(a.heard) && v.account.strays == 0) || refusal && v.route.served && v.route.trouble.strikes > 1
	case refusal && !v.account.all.served, !v.account.host.served:
		return false
	case a.unsent, t.manyRoutes, v.url.hash == home.lastURL, a.report.Throttled && v.account.limited(a.heard):
		return true
	}
	return (v.group.served || !v.account.all.served) && (refusal || t.manyURLs)
}

// giveUpLocked stops waiting for a scope, or for the request's whole bucket if that is nil.
// Its requests are then sent once each, as a plain client would send them, unless the
// server has asked for a wait.
func (d *directory) giveUpLocked(v *visit, a *answer, culprit *scope) {
	if culprit == nil {
		culprit = &v.account.all
	} else if !culprit.apart {
		d.setApartLocked(culprit, v.route.home())
	}
	if a.wait() > 0 {
		d.closeLocked(v, a, culprit)
		return
	}
	b := v.own.home()
	b.abandoned = true
	d.moveLocked(v.account.visitsIn(b, culprit))
}

// closeLocked fails the requests of a scope that wait in the same bucket as v, and those
// that come before the server may be asked again.
func (d *directory) closeLocked(v *visit, a *answer, within *scope) {
	b, wait := v.own.home(), max(a.wait(), closedFor)
	b.closedUntil = a.heard.Add(wait)
	b.closedWith = givenUp{&policy.LimitedError{
		Policy: "pause", Wait: wait, Until: b.closedUntil, Cause: fmt.Errorf("%w: %w", errGivenUp, a.failure()),
	}}
	for waiting := range v.account.visitsIn(b, within) {
		waiting.movable.Cancel(b.closedWith)
	}
}

// reopenLocked holds a bucket's requests to its quota again, now that one has been served.
func (d *directory) reopenLocked(a *account, b *bucket) {
	b.closedUntil = time.Time{}
	if b.abandoned {
		b.abandoned = false
		d.moveLocked(a.visitsIn(b, &a.all))
	}
}
