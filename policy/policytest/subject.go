package policytest

import (
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

const (
	// prepareTimeout is how long, in real time, a rule may take to answer after Prepare.
	prepareTimeout = 10 * time.Second

	// maxRetries is how often a rule may put one thing off before it is taken never to finish.
	maxRetries = 10_000

	// horizon is the longest wait that is simulated, which keeps instants in range.
	horizon = 2 * 365 * 24 * time.Hour

	// oddInstant is a starting time in 2030 that is not on a whole second, so that a rule
	// cannot pass by rounding.
	oddInstant quota.Instant = 1_900_000_123_456_789_012
)

// simulatedClock is the clock that a rule sees through [policy.Custom.Change].
type simulatedClock struct {
	clock.Clock
	instant atomic.Int64
}

func (c *simulatedClock) Now() time.Time                  { return time.Unix(0, c.instant.Load()) }
func (c *simulatedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// A subject is one new value of the rule under test. It calls the rule as a scheduler
// does, and checks what must hold of every call.
type subject struct {
	link   admit.Link
	rule   policy.Rule
	lock   admit.Lock
	clock  simulatedClock
	waiter admit.Waiter
	woken  chan struct{} // holds a token once the rule has reported a change

	running []*quota.Claim // the jobs that have been charged and have not ended

	// eraseClaims zeroes each claim once the call that it was passed to has returned. That
	// changes the verdicts of a rule that kept the pointer.
	eraseClaims bool
}

func (t *trial) newSubject() *subject {
	s := &subject{link: membersOf(t.newPolicy())[t.member], woken: make(chan struct{}, 1)}
	s.rule = s.link.Meter.Rule
	if guard, ok := s.rule.(*admit.Guard); ok {
		s.rule = guard.Inner // the guard would hide the rule's panics
	}
	s.clock.Clock = clock.New()
	if !t.startsAtZero() {
		s.moveTo(oddInstant)
	}
	s.lock.Bind(&s.clock)
	if s.lock.Join(&s.link.Meter.Lock) != nil {
		failf("newPolicy returned a value that has been used before")
	}
	s.waiter.Wake = func() {
		select {
		case s.woken <- struct{}{}:
		default:
		}
	}
	return s
}

func (s *subject) now() quota.Instant      { return quota.Instant(s.clock.instant.Load()) }
func (s *subject) moveTo(at quota.Instant) { s.clock.instant.Store(int64(at)) }

// waitUntil moves time on to at. If that is beyond the horizon, it reports false instead.
func (s *subject) waitUntil(at quota.Instant) bool {
	near := at.Sub(s.now()) <= horizon && at.Add(horizon) != quota.Forever
	if near {
		s.moveTo(at)
	}
	return near
}

// takeWake reports whether the rule has reported a change since the last call.
func (s *subject) takeWake() bool {
	select {
	case <-s.woken:
		return true
	default:
		return false
	}
}

func (s *subject) newClaim(cost int64) *quota.Claim {
	c := &quota.Claim{Sent: quota.Forever, Seen: quota.Forever, LastCall: quota.Forever, Waiting: 1}
	s.setCost(c, cost)
	return c
}

func (s *subject) setCost(c *quota.Claim, cost int64) {
	c.Cost = cost
	c.Costs = []quota.Cost{{Unit: s.link.Unit(), N: cost}}
}

// lend calls one of the rule's methods under the lock. It passes a copy of c, to see
// whether the method writes to it.
func (s *subject) lend(method string, c *quota.Claim, call func(now quota.Instant, c *quota.Claim)) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.waiter.Wait(&admit.Refusal{Link: s.link}, 0) // so that a change wakes s
	lent := *c
	lent.Costs = slices.Clone(c.Costs)
	call(s.now(), &lent)
	c.Mark = lent.Mark
	if !reflect.DeepEqual(c, &lent) {
		failf("%s wrote to the claim: only its Mark may be written", method)
	}
	if s.eraseClaims {
		clear(lent.Costs)
		lent = quota.Claim{}
	}
}

// check calls the rule's Check once. A refusal that names no time comes back with an At
// of Forever.
func (s *subject) check(c *quota.Claim) (v quota.Verdict) {
	s.lend("Check", c, func(now quota.Instant, c *quota.Claim) { v = s.rule.Check(now, c) })
	untimed := v.Answer == quota.NotYet && v.At == 0
	if untimed || v.Answer == quota.Pending {
		v.At = quota.Forever
	}
	switch {
	case v.Answer > quota.Never:
		failf("Check gave the unknown answer %d", v.Answer)
	case v.Answer == quota.Never && v.Err == nil:
		failf("Check said Never with no Err")
	case waits(v) && v.At <= s.now():
		failf("Check refused until a time that is not in the future")
	}
	return v
}

// waits reports whether a verdict leaves its job in the queue.
func waits(v quota.Verdict) bool { return v.Answer != quota.Yes && v.Answer != quota.Never }

// checkAndPrepare is check, but while the verdict is Pending it calls Prepare, waits for
// the rule to report a change, and checks again.
func (s *subject) checkAndPrepare(c *quota.Claim) quota.Verdict {
	v := s.check(c)
	if v.Answer != quota.Pending {
		return v
	}
	remote, ok := s.rule.(interface {
		Prepare(now quota.Instant, c *quota.Claim)
	})
	if !ok {
		failf("Check said Pending, but the rule has no Prepare method")
	}
	timeout := clock.New().Timer(prepareTimeout)
	defer timeout.Stop()
	for range maxRetries {
		s.lend("Prepare", c, remote.Prepare)
		select {
		case <-s.woken:
		case <-timeout.C:
			failf("no Change followed Prepare within %v", prepareTimeout)
		}
		v = s.check(c)
		if v.Answer != quota.Pending {
			s.waiter.Wake() // puts back the token that was taken above, for takeWake
			return v
		}
	}
	failf("Check was still Pending after %d calls to Prepare", maxRetries)
	return v
}

// start charges a job if the rule agrees. If sent, its request leaves at once.
func (s *subject) start(c *quota.Claim, sent bool) quota.Verdict {
	v := s.checkAndPrepare(c)
	if v.Answer == quota.Yes {
		c.Start = s.now()
		c.Mark = 0
		if sent {
			c.Sent = c.Start
		}
		s.lend("Take", c, s.rule.Take)
		s.running = append(s.running, c)
	}
	return v
}

// update gives the rule an event of the running job c, and then changes c as a permit would.
func (s *subject) update(c *quota.Claim, e quota.Event) {
	s.lend("Update", c, func(now quota.Instant, c *quota.Claim) {
		if s.rule.Update(now, c, &e) {
			s.waiter.Wake()
		}
	})
	switch e.Kind {
	case quota.Unsent:
		c.Sent, c.Seen = quota.Forever, quota.Forever
	case quota.Sent:
		c.Sent = s.now()
	case quota.Observed, quota.Lost:
		c.Seen = min(c.Seen, s.now())
	case quota.Settled:
		s.setCost(c, e.Actual.N)
	case quota.Ended:
		s.running = slices.DeleteFunc(s.running, func(other *quota.Claim) bool { return other == c })
	}
}

func (s *subject) endAll() {
	all := s.running
	s.running = nil
	for _, c := range all {
		s.update(c, quota.Event{Kind: quota.Ended})
	}
}

// startMany starts jobs at this instant, until it has started most or the rule refuses. It
// returns how many started, and the last verdict.
func (s *subject) startMany(cost int64, most int) (n int, v quota.Verdict) {
	for ; n < most; n++ {
		v = s.start(s.newClaim(cost), true)
		if v.Answer != quota.Yes {
			break
		}
	}
	return n, v
}

// waitAndStart tries to start a job at each time that the rule names. It stops when the rule
// admits the job, fails it, or names no time within the horizon.
func (s *subject) waitAndStart(c *quota.Claim) quota.Verdict {
	for range maxRetries {
		if v := s.start(c, true); !waits(v) || !s.waitUntil(v.At) {
			return v
		}
	}
	failf("a job that costs %d was put off %d times: if it can never start, say Never", c.Cost, maxRetries)
	return quota.Verdict{}
}

func (s *subject) state() quota.State {
	s.lock.Lock()
	defer s.lock.Unlock()
	state := s.rule.State(s.now())
	if state.Recovery < 0 {
		failf("State has a negative Recovery")
	}
	return state
}
