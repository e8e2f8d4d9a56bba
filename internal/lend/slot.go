package lend

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// slot is one slot of a gate, and the jobs that share it. Most slots have no record: one is made when it is first needed.
type slot struct {
	scheduler *Scheduler
	gate      gate

	last      *share        // the end of the chain, or nil once everyone has left
	users     []*share      // those whose jobs are working or returning; the slot is idle if there is none
	idleSince quota.Instant // when its cooldown began

	// taken means that this package has taken the slot from the gate, with claim, and must give it back. It is false as
	// long as the job that first took the slot is in it, since the scheduler gives the slot back when that job ends.
	taken bool
	claim *quota.Claim

	listing *list.Element // among the gate's slots

	// These bring on the next review.
	reviewDue bool
	alarm     alarm.Alarm
	gateFreed admit.Subscription
}

// share is one party's part in a slot.
type share struct {
	party *Party
	slot  *slot

	previous, next *share // its neighbours in the chain, or nil

	// kin tells relatives from strangers. If P lends to its child C, C to a guest G, and G to its child D, then
	// P and C have one kin, and G and D another.
	kin *share

	// tookSlot means that the party took the slot from the gate when it started.
	tookSlot bool

	line list.List // of the waits that want to borrow from this party
}

func newSlot(scheduler *Scheduler, g gate) *slot {
	s := &slot{scheduler: scheduler, gate: g, idleSince: quota.Always}
	s.listing = g.record().slots.PushBack(s)
	return s
}

func (s *slot) take(now quota.Instant) {
	s.taken = true
	s.claim = s.gate.take(now)
}

// push adds a share at the end of the chain.
func (s *slot) push(sh *share) {
	sh.slot = s
	sh.previous = s.last
	if s.last != nil {
		s.last.next = sh
	}
	s.last = sh
}

// remove takes a share out of the chain, and keeps the gate's count right for those that are left.
func (s *slot) remove(sh *share) {
	if sh.previous != nil {
		sh.previous.next = sh.next
	}
	if sh.next != nil {
		sh.next.previous = sh.previous
	} else {
		s.last = sh.previous
	}
	sh.previous = nil
	sh.next = nil
	s.dropUser(sh)
	if s.last == nil {
		s.gate.record().slots.Remove(s.listing)
	}

	now := s.scheduler.Lock.Latest()
	switch {
	case s.last != nil && sh.tookSlot: // the scheduler has just given the slot back, so take it again for those who remain
		s.take(now)
	case s.last == nil && s.taken:
		s.gate.release(now, s.claim)
	}
	s.reviewLater()
	s.checkForCycleLater()
}

func (s *slot) dropUser(sh *share) {
	if i := slices.Index(s.users, sh); i >= 0 {
		s.users = slices.Delete(s.users, i, i+1)
		s.idleSince = s.scheduler.Lock.Latest()
	}
}

// use notes that the share's party is working or returning.
func (sh *share) use() {
	s := sh.slot
	s.users = append(s.users, sh)
	if sh != s.last {
		s.recall()
		s.separate()
		s.reviewLater()
	}
}

// stopUsing notes that the share's party is awaiting.
func (sh *share) stopUsing() {
	sh.slot.dropUser(sh)
	sh.slot.reviewLater()
	if sh != sh.slot.last {
		sh.slot.checkForCycleLater()
	}
}

// end ends a share for good. The waits in its line have to look elsewhere.
func (sh *share) end() {
	s := sh.slot
	if sh != s.last {
		s.recall()
	}
	s.remove(sh)
	for w := range elementsOf[*Wait](&sh.line) {
		w.passLater()
	}
}

// recall takes the slot back from its latest borrower, if that has yet to start.
func (s *slot) recall() {
	if p := s.last.party; p.phase == queued {
		p.loseSlot(s.last)
	}
}

// usedByAnother reports whether the share's party must stay returning because of this slot. The package's
// overview explains the exceptions.
func (sh *share) usedByAnother() bool {
	if sh.slot.gate.isGuess() {
		return false
	}
	return slices.ContainsFunc(sh.slot.users, func(other *share) bool {
		mayDependOnIt := sh.party.gaveUp && other.kin == sh.kin
		return other != sh && other.party.phase == working && !mayDependOnIt
	})
}

// separate finds other slots for the borrowers of each lender that is no longer awaiting, for as long as the gate
// has one free. It returns when to try again, or Forever.
func (s *slot) separate() (retryAt quota.Instant) {
	s.gateFreed.Cancel()
	for {
		i := slices.IndexFunc(s.users, func(sh *share) bool { return sh != s.last })
		if i < 0 {
			return quota.Forever
		}
		now := s.scheduler.Lock.Now()
		if at := s.gate.freeAt(now); at > now {
			s.gate.freed().Subscribe(&s.gateFreed, s)
			return at
		}
		s.splitAfter(s.users[i], now)
	}
}

// splitAfter moves all the borrowers that come after a share to a new slot, which it takes from the gate.
func (s *slot) splitAfter(sh *share, now quota.Instant) {
	rest := newSlot(s.scheduler, s.gate)
	rest.take(now)
	rest.last = s.last
	for moved := sh.next; moved != nil; moved = moved.next {
		moved.slot = rest
		if slices.Contains(s.users, moved) {
			s.dropUser(moved)
			rest.users = append(rest.users, moved)
		}
	}
	sh.next.previous = nil
	sh.next = nil
	s.last = sh
	rest.reviewLater()
	rest.checkForCycleLater()
}

// availableAt returns when the share's party can lend the slot, or Forever if that is not a matter of time.
func (sh *share) availableAt() quota.Instant {
	s := sh.slot
	if sh != s.last || sh.party.phase != awaiting || len(s.users) > 0 {
		return quota.Forever
	}
	cooledAt := max(s.idleSince, sh.party.awaitingSince).Add(s.gate.cooldown(s.scheduler.Lock.Latest()))
	return max(cooledAt, s.gate.record().crowd.roomAt())
}

func (sh *share) available() bool { return sh.availableAt() <= sh.slot.scheduler.Lock.Latest() }

// lendTo gives a queued party a share in the slot, which must be available.
func (sh *share) lendTo(p *Party, asGuest bool) {
	borrowed := &share{party: p, kin: sh.kin}
	if asGuest {
		borrowed.kin = borrowed
	}
	sh.slot.push(borrowed)
	p.shares = append(p.shares, borrowed)
}

func (sh *share) joinLine(w *Wait) lineEntry {
	sh.slot.reviewLater() // to set the alarm
	return lineEntry{&sh.line, sh.line.PushBack(w), sh}
}

// reviewLater has the slot reviewed before the lock is released, when the change in hand is complete.
func (s *slot) reviewLater() {
	if !s.reviewDue {
		s.reviewDue = true
		s.scheduler.Lock.Later(s)
	}
}

// Notify implements [admit.Listener]. It is the slot's review: it puts returning jobs back to work if it can, offers
// an idle slot to the waits that want it, and sets the alarm for the next review.
func (s *slot) Notify() {
	s.reviewDue = false
	next := s.separate()
	s.gate.record().crowd.reviewLater()
	for _, sh := range s.users {
		sh.party.returnIfClear()
	}
	// Each pass takes its wait out of the line, and no wait joins a line while a slot there is available.
	for s.firstInLine() != nil && s.last.available() {
		s.firstInLine().PassLocked()
	}
	if s.firstInLine() != nil {
		next = min(next, s.last.availableAt())
	}

	if next == quota.Forever {
		s.scheduler.Alarms.Clear(s)
	} else {
		s.scheduler.Alarms.Set(s, next)
	}
	s.scheduler.Lock.Subscribe(s, next != quota.Forever)
}

// firstInLine returns the wait that is to be offered the slot first, or nil. Guests come last.
func (s *slot) firstInLine() *Wait {
	if s.last == nil {
		return nil
	}
	if first := cmp.Or(s.last.line.Front(), s.gate.record().guestLine.Front()); first != nil {
		return first.Value.(*Wait)
	}
	return nil
}

// SettingsChanged implements [admit.Reviewer], since the cooldown may have changed.
func (s *slot) SettingsChanged(*admit.Meter, int64) { s.reviewLater() }

// Alarm implements [alarm.Owner].
func (s *slot) Alarm() *alarm.Alarm { return &s.alarm }

// Wake implements [alarm.Owner]. A slot of the gate that has just cooled must be taken at once. The caller may be
// about to start a new job, without waiting for the review.
func (s *slot) Wake(quota.Instant) {
	s.separate()
	s.reviewLater()
}
