package policy

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Gate caps how many jobs run at once, whatever they cost. A scheduler's job that awaits a
// child lends it its slot, so parents that fill the gate do not hang. If you do not know how many
// slots the server is good for, use an [AdaptiveGate].
type Gate struct {
	base
	rule gateRule
}

var gateKind = &admit.Kind{
	Name: "gate", Holds: true, Flat: true,
	Fits: func(r admit.Rule, _ quota.Instant) bool { return r.(*gateRule).excess() < 0 },
}

// NewGate returns a gate with the given number of slots. A slot comes back
// cooldown after its job ends, in success or failure.
func NewGate(slots int64, cooldown time.Duration) *Gate {
	must("NewGate", validGate(slots, cooldown))
	g := &Gate{rule: gateRule{slots: slots, cooldown: cooldown}}
	g.init(gateKind, &g.rule)
	return g
}

// Set changes the gate. Running jobs keep their slots, and go on lending them to the children that they
// await. Slots that are cooling follow the new cooldown.
func (g *Gate) Set(slots int64, cooldown time.Duration) error {
	return g.set(validGate(slots, cooldown), func(now quota.Instant) {
		g.rule.cool(now)
		g.rule.slots, g.rule.cooldown = slots, cooldown
	})
}

func validGate(slots int64, cooldown time.Duration) error {
	return cmp.Or(positive("slots", slots), notNegative("cooldown", cooldown))
}

type gateRule struct {
	slots    int64
	cooldown time.Duration

	running int64
	cooling []quota.Instant // when each one's job ended, oldest first
}

func (r *gateRule) Slots() int64 { return r.slots }

// excess returns how many more slots are taken than there are. It is negative if some are free.
func (r *gateRule) excess() int64 { return r.running + int64(len(r.cooling)) - r.slots }

// cool frees the slots whose cooldown is over.
func (r *gateRule) cool(now quota.Instant) {
	for len(r.cooling) > 0 && r.cooling[0].Add(r.cooldown) <= now {
		r.cooling = r.cooling[1:]
		if len(r.cooling) == 0 {
			r.cooling = nil // so that an idle key does not keep the array
		}
	}
}

func (r *gateRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	r.cool(now)
	excess := r.excess()
	switch {
	case excess < 0 || c.Slotless:
		return quota.Verdict{}
	case excess < int64(len(r.cooling)):
		// Enough slots are cooling for one to come free without any job ending.
		return quota.Verdict{Answer: quota.NotBefore, At: r.cooling[excess].Add(r.cooldown)}
	}
	return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
}

func (r *gateRule) Take(_ quota.Instant, c *quota.Claim) {
	if !c.Slotless {
		r.running++
	}
}

func (r *gateRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	if e.Kind != quota.Ended || c.Slotless {
		return false
	}
	r.running--
	if r.cooldown > 0 {
		r.cool(now)
		r.cooling = append(r.cooling, now)
	}
	return true
}

func (r *gateRule) State(now quota.Instant) quota.State {
	state := quota.State{Usage: []quota.Usage{r.Usage(now, 0)}}
	if n := len(r.cooling); n > 0 {
		state.Recovery = r.cooling[n-1].Add(r.cooldown).Sub(now)
	}
	return state
}

// Usages and Usage implement [admit.UsageReader].
func (r *gateRule) Usages() int { return 1 }

func (r *gateRule) Usage(now quota.Instant, _ int) quota.Usage {
	r.cool(now)
	usage := quota.Usage{Capacity: r.slots, Used: r.running + int64(len(r.cooling)), Cooldown: r.cooldown}
	if len(r.cooling) > 0 {
		usage.Left = r.cooling[0].Add(r.cooldown).Sub(now)
	}
	return usage
}
