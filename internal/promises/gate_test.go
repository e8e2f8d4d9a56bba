package promises_test

import (
	"slices"
	"time"
)

// gate is the model of a Gate, and of the running limit.
type gate struct {
	slots    int
	cooldown time.Duration
	holds    []*hold

	// The slot of a parent that began to wait by cooledUpTo may have cooled under an earlier,
	// shorter cooldown.
	cooledUpTo time.Duration

	// mayBeOverdrawn is set when there is a reason for more jobs to run than there are
	// slots: the gate has been made smaller, or a loan has been cut short.
	mayBeOverdrawn bool
	doubtedIn      int // the latest moment in which a loan may have been cut short
}

// A hold is one run's passage through a gate, in a slot of its own or a borrowed one.
type hold struct {
	*run
	// owned says whether the slot is the run's own. A user cannot see a loan, so it is
	// maybe if the run could have had either.
	owned   answer
	lenders []*wait // the waits of the parents whose slot it may be in now

	upstream []*hold // those of its lenders when it started, of their lenders, and so on
	cooled   bool    // its slot had cooled when the settings last changed
}

// busy reports whether h has a slot at a given time, or has left one that is cooling.
func (g *gate) busy(h *hold, at time.Duration) bool { return !h.cooled && h.end+g.cooldown > at }

func (g *gate) count(matches func(*hold) bool) (n int) {
	for _, h := range g.holds {
		if matches(h) {
			n++
		}
	}
	return n
}

// fits says whether the gate has a free slot.
func (g *gate) fits(at time.Duration, _ int64) answer {
	surelyTaken := g.count(func(h *hold) bool { return g.busy(h, at) && h.owned == yes })
	perhapsTaken := g.count(func(h *hold) bool { return g.busy(h, at) && h.owned != no })
	switch {
	case surelyTaken >= g.slots:
		return no
	case perhapsTaken >= g.slots:
		return maybe
	}
	return yes
}

// mayHaveBeenFull reports whether the gate may have had no free slot at some time in the
// present moment.
func (g *gate) mayHaveBeenFull(now time.Duration, moment int) bool {
	return g.count(func(h *hold) bool { return g.busy(h, now) || h.endedIn == moment }) >= g.slots
}

// active returns how many of the gate's jobs are running, and are not waiting parents.
func (g *gate) active() int {
	return g.count(func(h *hold) bool { return h.end == forever && h.wait == nil })
}

// heldBy reports whether r has, or had, one of the gate's slots.
func (g *gate) heldBy(r *run) bool { return g.holdOf(r) != nil }

func (g *gate) holdOf(r *run) *hold {
	for _, h := range g.holds {
		if h.run == r {
			return h
		}
	}
	return nil
}

// mayHaveBorrowedFrom reports whether h may be in a slot that the other hold lent, to it or to one of its lenders.
func (h *hold) mayHaveBorrowedFrom(other *hold) bool { return slices.Contains(h.upstream, other) }

func (g *gate) charge(r *run, _ int64) { g.holds = append(g.holds, &hold{run: r, owned: yes}) }

// settle does nothing, since a job takes one slot whatever it costs.
func (g *gate) settle(time.Duration, *run, int64) string { return "settled" }

func (g *gate) configure(now time.Duration, to spec) {
	// A longer cooldown does not take back a slot that has already cooled.
	for _, h := range g.holds {
		h.cooled = !g.busy(h, now)
	}
	g.cooledUpTo = max(g.cooledUpTo, now-g.cooldown)
	if int(to.Size) < g.slots {
		g.mayBeOverdrawn = true
	}
	g.slots = int(to.Size)
	g.cooldown = to.Period
}
