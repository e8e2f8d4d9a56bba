package httpsched

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// This file sets aside the credentials that a server rejects, and brings them back.
//
// A rejection may be the fault of the credential or of the URL. So it sets the credential aside only briefly, and the
// request's further attempts show which it was. If another credential is served, the first gets a long rest. If all are
// rejected, their rests end, and for a while that URL's requests do not try them all.

const (
	// A credential's rest doubles with each rejection, from shortRest up to longestRest. It is at least provenRest once
	// another credential has been served in its place.
	shortRest   = time.Second
	provenRest  = 30 * time.Second
	longestRest = 5 * time.Minute

	// rejectionMemory is how long a URL that has rejected every credential is expected to go on doing so.
	rejectionMemory = provenRest
)

// standing is whether a credential is in use.
type standing int

const (
	inService standing = iota
	setAside           // it gets only requests that have no other to try
	onTrial            // its rest is over, and it gets one request at a time
)

// credential is one of a pool's. The directory's lock guards the fields that change.
type credential struct {
	sender
	index    int
	identity string // what tells its account from others

	standing   standing
	provenBad  bool          // another has been served in its place, and it has not been served since
	rest       time.Duration // its latest; 0 while it is in service
	restEnds   time.Time
	rejectedAt time.Time // when the rejection came that began that rest
	servedAt   time.Time // when its newest request that has been served was sent
}

func (c *credential) usable() bool { return c.standing != setAside }

// of returns whose request r is, if it carries c.
func (c *credential) of(r *requestState) credentials {
	whose := r.pooled.owner
	whose.pooled = c.identity
	whose.owner = whose.identity(fastHash)
	return whose
}

// rejection is an attempt whose credential was rejected.
type rejection struct {
	credential *credential
	sent       time.Time
	beganRest  bool // the credential was in service until then
}

// judgeLocked takes in what an outcome says of its credential.
func (p *pool) judgeLocked(r *requestState, o *outcome) {
	switch {
	case o.rejected:
		p.noteRejectedLocked(r, o)
	case o.good() && !o.cached && o.status < http.StatusInternalServerError:
		p.noteServedLocked(r, o)
	}
}

func (p *pool) noteRejectedLocked(r *requestState, o *outcome) {
	c := r.pooled.credential
	r.pooled.rejectedBy = append(r.pooled.rejectedBy, rejection{c, o.sent, c.standing == inService})
	if c.standing == setAside || c.standing == onTrial && o.sent.Before(c.rejectedAt) {
		return // this is no news
	}
	c.rejectedAt = o.received
	c.rest = min(max(2*c.rest, shortRest), longestRest)
	p.restLocked(c)
}

func (p *pool) noteServedLocked(r *requestState, o *outcome) {
	c := r.pooled.credential
	if o.sent.After(c.servedAt) {
		c.servedAt = o.sent
	}
	if !o.sent.Before(c.rejectedAt) {
		p.setStandingLocked(c, inService)
	}
	for _, earlier := range r.pooled.rejectedBy {
		other := earlier.credential
		if !other.provenBad && !other.servedAt.After(earlier.sent) {
			other.provenBad = true
			other.rest = max(other.rest, provenRest)
			other.rejectedAt = o.received
			p.restLocked(other)
		}
	}
	for _, s := range rejectingScopes {
		p.rejections.Remove(r.path(s.width))
	}
}

// restLocked sets a credential aside for its rest, after which it goes on trial.
func (p *pool) restLocked(c *credential) {
	ends := time.Now().Add(c.rest)
	c.restEnds = ends
	p.setStandingLocked(c, setAside)
	p.directory.after(c.rest, func() {
		if c.standing == setAside && c.restEnds.Equal(ends) {
			p.setStandingLocked(c, onTrial)
		}
	})
}

func (p *pool) setStandingLocked(c *credential, s standing) {
	if c.standing == s {
		return
	}
	c.standing = s
	if s == inService {
		c.rest = 0
		c.provenBad = false
	}
	// A lead that gets no requests learns nothing. A brief rest is not worth moving every request for.
	if p.lead.rest >= provenRest {
		i := slices.IndexFunc(p.credentials, func(c *credential) bool { return c.standing == inService })
		if i >= 0 {
			p.lead = p.credentials[i]
		}
	}
	p.updateLanesLocked()
}

// rejections counts the requests of a scope that have ended in a rejection, since one was last served.
type rejections struct {
	count  int
	latest time.Time
}

// rejectingScopes says when a scope is expected to reject every credential: after how many requests in a row. A request
// there then gets the server's answer after a few rejections, and does not try them all. A scope wider than a URL may have
// sound URLs too, which one bad credential must not be enough to fail.
var rejectingScopes = [...]struct {
	width                width
	requests, rejections int
}{
	{urlWidth, 1, 1},
	{routeWidth, longStreak, 2},
	{groupWidth, longStreak * longStreak, 2},
}

// enoughRejectionsLocked returns how many credentials must reject a request to show that all would, or 0 if it takes all.
func (p *pool) enoughRejectionsLocked(r *requestState, now time.Time) int {
	for _, s := range rejectingScopes {
		known, _ := p.rejections.Peek(r.path(s.width))
		if known.count >= s.requests && now.Sub(known.latest) < rejectionMemory {
			return s.rejections
		}
	}
	return 0
}

// goesOnLocked reports whether a request that has been rejected should try another credential. Those that are set aside
// count too, since a URL that rejects all may be what set them aside. If it should not, its URL is taken to be at fault,
// and the rests that it began are ended.
func (p *pool) goesOnLocked(r *requestState, o *outcome, untried []*credential) bool {
	state := r.pooled
	telling := 0 // rejections of credentials that were not known to be bad
	for _, c := range state.ruledOut {
		if !c.provenBad {
			telling++
		}
	}
	enough := p.enoughRejectionsLocked(r, o.received)
	mayBeSound := func(c *credential) bool { return !c.provenBad }
	if enough == 0 && len(untried) > 0 || telling < enough && slices.ContainsFunc(untried, mayBeSound) {
		return true
	}

	for _, earlier := range state.rejectedBy {
		if c := earlier.credential; earlier.beganRest && !c.provenBad {
			p.setStandingLocked(c, inService)
		}
	}
	if enough == 0 { // or the expectation would renew itself, and never be put to the test
		for _, s := range rejectingScopes {
			known, _ := p.rejections.Get(r.path(s.width))
			p.rejections.Add(r.path(s.width), rejections{known.count + 1, o.received})
		}
	}
	return false
}

// trials is the labels of the accounts whose credentials are on trial. It has its own lock, because the scheduler reads it.
// The zero trials is for a transport with no pool.
type trials struct{ labels *sync.Map }

func newTrials() trials { return trials{new(sync.Map)} }

func (t trials) set(label string, on bool) {
	if on {
		t.labels.Store(label, nil)
	} else if t.has(label) {
		t.labels.Delete(label)
	}
}

func (t trials) has(label string) bool {
	_, found := t.labels.Load(label)
	return found
}

// testFor returns a func that reports whether an account is on trial, or nil if none ever is.
func (t trials) testFor(label string) func() bool {
	if t.labels == nil {
		return nil
	}
	return func() bool { return t.has(label) }
}
