package httpsched

import (
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// This file has the two rules that only the HTTP client needs. Like any rule, each is called
// under its scheduler's lock.

// These caps keep a large batch from using up the process's sockets. They still let a host
// that responds in 50 ms take 40,000 requests a second.
const (
	maxUnansweredPerAccount = 2048
	maxUnanswered           = 4096
)

// unansweredCap limits the requests that are waiting for their response's headers. A gate would
// hold each slot until the body was closed. Long streams, or bodies that a caller forgot to
// close, would then in the end stop a client whose user had asked for no gate.
type unansweredCap struct {
	capacity, used int64
	onTrial        func() bool // nil, or whether the capacity is 1 for now
}

// markCounted is the Mark of a claim that is counted in unansweredCap.used.
const markCounted = 1

func newUnansweredCap(capacity int64) policy.Policy {
	return (&unansweredCap{capacity: capacity}).policy()
}

func (u *unansweredCap) policy() policy.Policy {
	return policy.New(u, policy.Traits{Name: "unanswered", Holds: true})
}

func (u *unansweredCap) Check(_ quota.Instant, c *quota.Claim) quota.Verdict {
	awaitsVerdict := u.used > 0 && u.onTrial != nil && u.onTrial()
	if u.used < u.capacity && !awaitsVerdict || c.Slotless {
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
}

func (u *unansweredCap) Take(_ quota.Instant, c *quota.Claim) {
	if !c.Slotless {
		u.used++
		c.Mark = markCounted
	}
}

// Update stops counting a request at the first event that shows its wait to be over.
func (u *unansweredCap) Update(_ quota.Instant, c *quota.Claim, e *quota.Event) bool {
	over := e.Kind == quota.Observed || e.Kind == quota.Lost || e.Kind == quota.Ended
	if !over || c.Mark != markCounted {
		return false
	}
	u.used--
	c.Mark = 0
	return true
}

func (u *unansweredCap) State(quota.Instant) quota.State {
	return quota.State{Usage: []quota.Usage{{Capacity: u.capacity, Used: u.used}}}
}

// savedPause carries a named wait over a restart, if that was the last thing that the server
// said to an account. The wait may have paused only a quarantine's bucket, which has a random
// key that the next process will not use. So in that process this rule holds the whole account
// instead. In the process that saw the refusal, it holds nothing.
type savedPause struct {
	observedAt quota.Instant // when the latest outcome came
	wait       time.Duration // the wait that it named, or 0

	restoredUntil quota.Instant // the end of an earlier process's wait
}

func newSavedPause() policy.Policy {
	return policy.New(&savedPause{restoredUntil: quota.Always}, policy.Traits{Name: "saved pause"})
}

func (p *savedPause) Check(now quota.Instant, _ *quota.Claim) quota.Verdict {
	if now < p.restoredUntil {
		return quota.Verdict{Answer: quota.NotBefore, At: p.restoredUntil}
	}
	return quota.Verdict{}
}

func (*savedPause) Take(quota.Instant, *quota.Claim) {}

func (p *savedPause) Update(now quota.Instant, _ *quota.Claim, e *quota.Event) bool {
	if e.Kind != quota.Observed {
		return false
	}
	p.observedAt = now
	p.wait = 0
	// A bucket that the server names has the same key in every process, and saves its own pause.
	if r := &e.Report; r.Throttled && !r.Isolated && r.Bucket == "" {
		p.wait = max(min(r.RetryAfter, e.Resume.Sub(now)), 0) // Resume is capped at the longest pause allowed
	}
	return false
}

// left returns how much of the wait is still to run.
func (p *savedPause) left(now quota.Instant) time.Duration {
	return max(p.observedAt.Add(p.wait), p.restoredUntil, now).Sub(now)
}

func (p *savedPause) State(now quota.Instant) quota.State { return quota.State{Recovery: p.left(now)} }

// Save returns what is left of the wait, as one spend of that many milliseconds.
func (p *savedPause) Save(now quota.Instant) []quota.Spend {
	if p.left(now) == 0 {
		return nil
	}
	return []quota.Spend{{At: now, N: p.left(now).Milliseconds()}}
}

func (p *savedPause) Restore(_ quota.Instant, spends []quota.Spend) {
	for _, s := range spends {
		p.restoredUntil = max(p.restoredUntil, s.At.Add(time.Duration(s.N)*time.Millisecond))
	}
}
