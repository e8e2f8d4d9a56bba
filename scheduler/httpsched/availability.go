package httpsched

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// This file takes a pool's credentials out of service, and brings them back. rejection.go decides when.

const (
	// A credential's rest doubles with each rejection, from shortRest up to longestRest.
	shortRest   = time.Second
	longestRest = 5 * time.Minute

	// longRest is the least rest of a credential that is proven bad. A rest that long, however it came about, is not worth
	// waiting out for a request that has a deadline.
	longRest = 30 * time.Second
)

// nextRest returns the rest that follows one, or the first if that is 0.
func nextRest(rest time.Duration) time.Duration { return min(max(2*rest, shortRest), longestRest) }

// availability is which requests a credential gets.
type availability int

const (
	inService availability = iota
	setAside               // it gets only requests that have no other to try
	onTrial                // each of its accounts gets one request at a time, until one is served
)

// credential is one of a pool's.
type credential struct {
	// These never change.
	sender
	index      int    // in the pool's credentials
	position   int    // among the values that the user gave, from 1, counting those that were left out
	stablePart string // what tells its account from others

	// The directory's lock guards the rest.
	availability availability
	provenBad    bool          // another has been served in its place, and it has not been served since
	rest         time.Duration // its latest; 0 while it is in service
	barsAppeals  bool          // the requests that it has rejected may not try it for now
	appealGap    time.Duration // for how long its latest rejection of an appeal barred them; 0 while it is in service
	returnsAt    time.Time     // when its rest or that gap ends

	rejectedAt     time.Time // when the rejection came that began its rest or that gap
	rejectedStatus int       // the status of its latest rejection
	servedAt       time.Time // when its newest request that has been served was sent
}

func (c *credential) usable() bool { return c.availability != setAside }

// name is what statistics and errors call the credential. It needs no lock.
func (c *credential) name() string { return fmt.Sprint("credential ", c.position) }

// requesterOf returns whose request r is, if it carries c.
func (c *credential) requesterOf(r *requestState) requester {
	whose := r.poolState.requester
	whose.credential = c.stablePart
	whose.fastID = whose.identity(fastHash)
	return whose
}

// restLocked sets a credential aside for its rest.
func (p *credentialPool) restLocked(c *credential) { p.restrictLocked(c, setAside, c.rest) }

// restrictLocked gives a credential an availability, and bars appeals, for a time. After that it is on trial.
func (p *credentialPool) restrictLocked(c *credential, meanwhile availability, lasts time.Duration) {
	ends := time.Now().Add(lasts)
	c.returnsAt = ends
	p.setAvailabilityLocked(c, meanwhile, true)
	p.directory.after(lasts, func() {
		if c.availability == inService || !c.returnsAt.Equal(ends) {
			return
		}
		// The trial begins with appeals still barred, and the scheduler starts what it can before the first call returns.
		// So a request that the credential has not rejected goes first, if one is waiting. That is the better test.
		p.setAvailabilityLocked(c, onTrial, true)
		p.setAvailabilityLocked(c, onTrial, false)
	})
}

// restoreLocked puts a credential back in service.
func (p *credentialPool) restoreLocked(c *credential) {
	c.rest = 0
	c.appealGap = 0
	c.provenBad = false
	p.setAvailabilityLocked(c, inService, false)
}

func (p *credentialPool) setAvailabilityLocked(c *credential, a availability, barsAppeals bool) {
	if c.availability == inService && a == inService {
		return
	}
	if c.availability == onTrial && a != onTrial {
		p.trials.end(c)
	}
	c.availability = a
	c.barsAppeals = barsAppeals
	// A lead that gets no requests learns nothing. A brief rest is not worth moving every request for.
	if p.lead.rest >= longRest {
		i := slices.IndexFunc(p.credentials, func(c *credential) bool { return c.availability == inService })
		if i >= 0 {
			p.lead = p.credentials[i]
		}
	}
	p.faults.updateLocked(p.credentials)
	p.updateLanesLocked()
}

// trials is the labels of the accounts whose credentials are on trial. It has its own lock, because the scheduler reads it.
// The zero trials is for a transport with no pool.
type trials struct{ labels *sync.Map }

func newTrials() trials { return trials{new(sync.Map)} }

func (t trials) add(label string, c *credential) { t.labels.Store(label, c) }

// end forgets all the accounts of a credential.
func (t trials) end(c *credential) {
	for label, of := range t.labels.Range {
		if of == c {
			t.labels.Delete(label)
		}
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
