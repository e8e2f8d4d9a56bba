package httpsched

import (
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// These keep a large batch from using up the process's sockets, and still let one
// host that answers in 50 ms take 40,000 requests a second.
const (
	maxUnansweredPerKey = 2048
	maxUnanswered       = 4096
)

// unanswered caps the requests that await their headers. A gate would hold each
// slot until the body is closed, so long streams, or bodies that a caller forgot,
// would in the end stop a client whose user had asked for no gate.
type unanswered struct{ slots, used int64 }

func newUnanswered(slots int64) policy.Policy {
	return policy.New(&unanswered{slots: slots}, policy.Traits{Name: "unanswered", Holds: true})
}

func (u *unanswered) Check(_ quota.Instant, c *quota.Claim) quota.Verdict {
	if u.used < u.slots || c.Slotless {
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
}

// holdsSlot is the mark of a claim that has yet to give its slot back.
const holdsSlot = 1

func (u *unanswered) Take(_ quota.Instant, c *quota.Claim) {
	if !c.Slotless {
		u.used++
		c.Mark = holdsSlot
	}
}

func (u *unanswered) Update(_ quota.Instant, c *quota.Claim, e *quota.Event) bool {
	over := e.Kind == quota.Observed || e.Kind == quota.Lost || e.Kind == quota.Ended
	if !over || c.Mark != holdsSlot {
		return false
	}
	u.used--
	c.Mark = 0
	return true
}

func (u *unanswered) State(quota.Instant) quota.State {
	return quota.State{Usage: []quota.Usage{{Capacity: u.slots, Used: u.used}}}
}
