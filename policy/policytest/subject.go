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
	// patience is how long, in real time, a rule may take to answer after Prepare.
	patience = 10 * time.Second

	// maxRefusals is how many in a row an idle rule may give one job.
	maxRefusals = 10_000

	// horizon is the longest wait that is simulated, which keeps instants in range.
	horizon = 2 * 365 * 24 * time.Hour
)

// simulated is the clock that a rule sees through [policy.Custom.Change].
type simulated struct {
	clock.Clock
	instant atomic.Int64
}

func (c *simulated) Now() time.Time                  { return time.Unix(0, c.instant.Load()) }
func (c *simulated) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// subject is one new value of the rule. It makes calls as a scheduler does, and
// checks what must hold of every call.
type subject struct {
	link   admit.Link
	rule   policy.Rule
	lock   admit.Lock
	clock  simulated
	waiter admit.Waiter
	woken  chan struct{} // holds a token once the rule has reported a change

	running []*quota.Claim

	// spoil overwrites each claim once the call that it was lent to has returned.
	spoil bool
}

// subject returns a new value. Half the seeds start at instant 0, as a mock clock does.
func (t *trial) subject() *subject {
	s := &subject{link: admit.Links(t.newPolicy())[t.member], woken: make(chan struct{}, 1)}
	s.rule = s.link.Meter.Rule
	if guard, ok := s.rule.(*admit.Guard); ok {
		s.rule = guard.Inner // a guard would cover up faults
	}
	s.clock.Clock = clock.New()
	s.moveTo(quota.Instant(t.seed%2) * 1_900_000_123_456_789_012)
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

// waitUntil moves time on, unless at is beyond the horizon.
func (s *subject) waitUntil(at quota.Instant) bool {
	near := at.Sub(s.now()) <= horizon && at.Add(horizon) != quota.Forever
	if near {
		s.moveTo(at)
	}
	return near
}

// changed reports whether the rule has reported a change since it was last asked.
func (s *subject) changed() bool {
	select {
	case <-s.woken:
		return true
	default:
		return false
	}
}

func (s *subject) claim(cost int64) *quota.Claim {
	c := &quota.Claim{Sent: quota.Forever, Seen: quota.Forever, LastCall: quota.Forever, Waiting: 1}
	s.price(c, cost)
	return c
}

func (s *subject) price(c *quota.Claim, cost int64) {
	c.Cost, c.Costs = cost, []quota.Cost{{Unit: s.link.Unit(), N: cost}}
}

// lend calls a method under the lock, with a copy of c.
func (s *subject) lend(method string, c *quota.Claim, call func(now quota.Instant, c *quota.Claim)) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.waiter.Wait(&admit.Refusal{Link: s.link}, 0)
	lent := *c
	lent.Costs = slices.Clone(c.Costs)
	call(s.now(), &lent)
	if c.Mark = lent.Mark; !reflect.DeepEqual(c, &lent) {
		failf("%s wrote to the claim: only its Mark may be written", method)
	}
	if s.spoil {
		clear(lent.Costs)
		lent = quota.Claim{}
	}
}

// check asks once. A refusal with no time has an At of Forever.
func (s *subject) check(c *quota.Claim) (v quota.Verdict) {
	s.lend("Check", c, func(now quota.Instant, c *quota.Claim) { v = s.rule.Check(now, c) })
	if v.Answer == quota.Pending || v.Answer == quota.NotYet && v.At == 0 {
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

func waits(v quota.Verdict) bool { return v.Answer != quota.Yes && v.Answer != quota.Never }

// decide is check, but sees a Pending answer through.
func (s *subject) decide(c *quota.Claim) quota.Verdict {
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
	timeout := clock.New().Timer(patience)
	defer timeout.Stop()
	for range maxRefusals {
		s.lend("Prepare", c, remote.Prepare)
		select {
		case <-s.woken:
		case <-timeout.C:
			failf("no Change followed Prepare within %v", patience)
		}
		if v = s.check(c); v.Answer != quota.Pending {
			s.waiter.Wake() // for whoever else watches for a change
			return v
		}
	}
	failf("Check was still Pending after %d calls to Prepare", maxRefusals)
	return v
}

// start charges a job if the rule agrees. If sent, its request leaves at once.
func (s *subject) start(c *quota.Claim, sent bool) quota.Verdict {
	v := s.decide(c)
	if v.Answer == quota.Yes {
		if c.Start, c.Mark = s.now(), 0; sent {
			c.Sent = c.Start
		}
		s.lend("Take", c, s.rule.Take)
		s.running = append(s.running, c)
	}
	return v
}

// tell gives the rule an event of the running job c.
func (s *subject) tell(c *quota.Claim, e quota.Event) {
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
		s.price(c, e.Actual.N)
	case quota.Ended:
		s.running = slices.DeleteFunc(s.running, func(other *quota.Claim) bool { return other == c })
	}
}

func (s *subject) endAll() {
	all := s.running
	s.running = nil
	for _, c := range all {
		s.tell(c, quota.Event{Kind: quota.Ended})
	}
}

// fill starts up to most jobs at this moment, and returns how many and the last verdict.
func (s *subject) fill(cost int64, most int) (n int, v quota.Verdict) {
	for ; n < most; n++ {
		if v = s.start(s.claim(cost), true); v.Answer != quota.Yes {
			break
		}
	}
	return n, v
}

// persist waits as the rule says until it admits the job, fails it, or names no
// time within the horizon.
func (s *subject) persist(c *quota.Claim) quota.Verdict {
	for range maxRefusals {
		if v := s.start(c, true); !waits(v) || !s.waitUntil(v.At) {
			return v
		}
	}
	failf("a job that costs %d was put off %d times: if it can never start, say Never", c.Cost, maxRefusals)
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
