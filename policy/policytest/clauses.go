package policytest

import (
	"math"
	"slices"

	"github.com/sluice/sluice/quota"
)

func validVerdicts(t *trial) {
	f := t.traffic()
	f.run(func() { f.state() })
}

// comparisons is how often a difference must repeat. Two runs of a rule that draws
// random numbers may agree by chance, but not so many.
const comparisons = 12

// differs reports whether the traffic that play runs is always told something other than
// undisturbed traffic is. A rule that draws random numbers cannot be compared with itself.
func (t *trial) differs(play func(*traffic)) bool {
	plain := t.traffic().run(nil).record
	for range comparisons {
		f := t.traffic()
		play(f)
		if slices.Equal(plain, f.record) || !slices.Equal(plain, t.traffic().run(nil).record) {
			return false
		}
	}
	return true
}

func askingChangesNothing(t *trial) {
	if t.differs(func(f *traffic) { f.run(func() { f.check(f.claim(1)) }) }) {
		failf("an extra Check changed later answers: only Take may charge")
	}
	if t.differs(func(f *traffic) { f.run(func() { f.state() }) }) {
		failf("a call to State changed later answers")
	}
}

func claimsAreNotKept(t *trial) {
	spoil := func(f *traffic) {
		f.spoil = true
		f.run(nil)
	}
	if t.differs(spoil) {
		failf("a claim was used after the call that it was passed to: keep a note in its Mark instead")
	}
}

// waitersAreWoken follows a job that sleeps through the traffic as a queued one
// does: until the time that it was given, or until the rule reports a change.
func waitersAreWoken(t *trial) {
	f := t.traffic()
	cost := [...]int64{1, f.large}[t.seed/2%2]
	var held quota.Verdict
	asked := f.now()
	f.run(func() {
		v := f.check(f.claim(cost))
		switch {
		case f.changed() || !waits(held) || held.Answer == quota.Pending || f.now() >= held.At:
			held = v
		case v.Answer == quota.Yes && f.now() == asked:
			failf("an Update let a waiting job start, but did not report a change")
		case v.Answer == quota.Yes:
			failf("a job could start before the time that Check gave it, and no Update reported a change")
		}
		asked = f.now()
	})
}

func everyJobIsDecided(t *trial) {
	if s := t.subject(); s.persist(s.claim(1)).Answer != quota.Yes {
		failf("a new value does not admit a job that costs 1")
	}
	f := t.traffic().run(nil)
	for _, cost := range []int64{1, 0, f.large, 1 << 40} {
		f.endAll()
		if v := f.persist(f.claim(cost)); waits(v) && v.At == quota.Forever {
			failf("a job that costs %d waits for ever, with nothing running: if it can never start, say Never", cost)
		}
	}
}

func costsDoNotOverflow(t *trial) {
	f := t.traffic()
	f.run(func() {
		if f.check(f.claim(math.MaxInt64)).Answer == quota.Yes && f.check(f.claim(1<<40)).Answer != quota.Yes {
			failf("Check admits the greatest cost and refuses a smaller one: a sum overflows")
		}
	})
}

// occupy starts jobs, and ends none, until the rule waits for one to end. It
// returns how many are running and whether that point came.
func (s *subject) occupy() (n int, full bool) {
	for ; n < crowd; n++ {
		if v := s.persist(s.claim(1)); v.Answer != quota.Yes {
			return n, v.Answer == quota.NotYet && v.At == quota.Forever
		}
	}
	return n, false
}

func slotsAreDeclared(t *trial) {
	if t.seed > 1 {
		return // nothing here is random, so the two starting times are all there is
	}
	s := t.subject()
	n, full := s.occupy()
	if gate, ok := s.rule.(interface{ Slots() int64 }); ok {
		s.lock.Lock()
		slots := gate.Slots()
		s.lock.Unlock()
		if slots > 0 && int64(n) > slots {
			failf("Slots is %d, but %d jobs ran at once", slots, n)
		}
	}
	if !full {
		return
	}
	if !s.link.Meter.Kind.Holds {
		failf("the rule waits for jobs to end, so its Traits must set Holds")
	}
	part := s.claim(1)
	part.Slotless = true
	if s.persist(part).Answer != quota.Yes {
		failf("a Slotless claim waits for a slot, which its own job holds")
	}
	s.tell(part, quota.Event{Kind: quota.Ended})
	if extra, _ := s.occupy(); extra > 0 {
		failf("a Slotless claim freed a slot that it never took")
	}
	s.endAll()
	if again, _ := s.occupy(); again < n {
		failf("%d jobs ran at once at first, and only %d after they and a Slotless claim had ended", n, again)
	}
}

// recoveryForgetsNothing drops the value when an idle key would be dropped. Its
// replacement must admit no more than it would have.
func recoveryForgetsNothing(t *trial) {
	f := t.traffic().run(nil)
	f.persist(f.claim(1))
	f.fill(f.large, crowd)
	f.endAll()
	for looks := 0; ; looks++ {
		wait := f.state().Recovery
		if wait == 0 {
			break
		}
		if looks == maxRefusals {
			failf("Recovery never reaches 0, so an idle key would be kept for ever")
		}
		if !f.waitUntil(f.now().Add(wait)) {
			return
		}
	}
	replacement := t.subject()
	replacement.moveTo(f.now())
	cost := [...]int64{1, f.large}[t.seed/2%2]
	fresh, _ := replacement.fill(cost, crowd)
	if kept, _ := f.fill(cost, fresh); kept < fresh {
		failf("Recovery is 0 while the rule still remembers: an idle key would be dropped, and get its quota back early")
	}
}
