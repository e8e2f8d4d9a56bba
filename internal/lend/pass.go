package lend

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// pass is what a blocked wait's latest pass found, and what will bring on the next.
type pass struct {
	candidate *Party
	lacking   []gate // where the candidate has to wait for a slot

	due     bool // the next pass comes before the lock is released
	signals []*admit.Subscription
	lines   []lineEntry
	alarm   alarm.Alarm
	alarmAt quota.Instant // if the alarm is set
}

// LendLocked makes a pass now, for a caller that is about to look for the next job.
func (w *Wait) LendLocked() {
	w.pass.due = false
	w.stopListening()
	if !w.blocked {
		return
	}
	p := w.chooseCandidate()
	isNew := p != w.pass.candidate
	w.setCandidate(p)
	if p != nil {
		w.lendTo(p)
	}
	if p != nil && isNew {
		w.letJumpAhead(p)
	}
	if w.pass.lacking != nil {
		w.s.Lock.CountShortages(1)
	}
	if w.pass.lacking != nil || len(w.blockedJobs) > 0 {
		w.s.Lock.Last(waitCheck{w})
	}
}

// lendLater has a pass made before the lock is released, when the change in hand is complete.
func (w *Wait) lendLater() {
	if w.blocked && !w.pass.due {
		w.pass.due = true
		w.s.Lock.Later(duePass{w})
	}
}

type duePass struct{ wait *Wait }

// Notify implements [admit.Listener].
func (d duePass) Notify() {
	if d.wait.pass.due {
		d.wait.LendLocked()
	}
}

// listenFor has a signal bring on the next pass.
func (w *Wait) listenFor(signal *admit.Signal) {
	subscription := new(admit.Subscription)
	signal.Subscribe(subscription, w)
	w.pass.signals = append(w.pass.signals, subscription)
}

// Notify implements [admit.Listener], for those signals.
func (w *Wait) Notify() { w.LendLocked() }

// passAgainBy has the next pass come no later than a time, unless that is not in the future or is Forever.
func (w *Wait) passAgainBy(at quota.Instant) {
	isSooner := !w.pass.alarm.IsSet() || at < w.pass.alarmAt
	if isSooner && w.s.Lock.Latest() < at && at != quota.Forever {
		w.pass.alarmAt = at
		w.s.Alarms.Set(w, at)
	}
}

// Alarm implements [alarm.Owner].
func (w *Wait) Alarm() *alarm.Alarm { return &w.pass.alarm }

// Wake implements [alarm.Owner].
func (w *Wait) Wake(quota.Instant) { w.lendLater() }

// stopListening undoes all that would bring on another pass.
func (w *Wait) stopListening() {
	for _, subscription := range w.pass.signals {
		subscription.Cancel()
	}
	w.pass.signals = w.pass.signals[:0]
	for _, entry := range w.pass.lines {
		entry.leave()
	}
	w.pass.lines = w.pass.lines[:0]
	w.s.Alarms.Clear(w)
	if w.pass.lacking != nil {
		w.s.Lock.CountShortages(-1)
		w.pass.lacking = nil
	}
}
