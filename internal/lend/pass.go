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
	hasChoice bool   // whether the candidate could start at other stages too

	due     bool // the next pass comes before the lock is released
	signals []*admit.Subscription
	lines   []lineEntry
	alarm   alarm.Alarm
	alarmAt quota.Instant // if the alarm is set
}

// PassLocked makes a pass, in place of any that is due. Do calls it, so that its job has its loan before the
// next job is chosen. Otherwise a pass is brought on when:
//
//   - the call blocks, an awaited job is queued, or the candidate starts, ends or loses a borrowed slot;
//   - the wait's turn comes in one of the lines that the last pass joined;
//   - a signal or the alarm that the last pass listened for is raised.
func (w *Wait) PassLocked() {
	w.pass.due = false
	w.stopListening()
	if !w.blocked {
		return
	}
	p := w.chooseCandidate()
	isNew := p != w.pass.candidate
	w.setCandidate(p)
	if p != nil {
		w.chooseStage(p)
		w.findSlotsFor(p)
		if isNew {
			w.letJumpAhead(p)
		}
	}
	if w.pass.lacking != nil || len(w.awaitingJobs) > 0 {
		w.s.Lock.Last(waitCheck{w})
	}
}

// passLater has a pass made before the lock is released, when the change in hand is complete.
func (w *Wait) passLater() {
	if w.blocked && !w.pass.due {
		w.pass.due = true
		w.s.Lock.Later(duePass{w})
	}
}

type duePass struct{ wait *Wait }

// Notify implements [admit.Listener].
func (d duePass) Notify() {
	if d.wait.pass.due {
		d.wait.PassLocked()
	}
}

// listenFor has a signal bring on the next pass.
func (w *Wait) listenFor(signal *admit.Signal) {
	subscription := new(admit.Subscription)
	signal.Subscribe(subscription, w)
	w.pass.signals = append(w.pass.signals, subscription)
}

// Notify implements [admit.Listener], for those signals.
func (w *Wait) Notify() { w.PassLocked() }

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
func (w *Wait) Wake(quota.Instant) { w.passLater() }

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
	for _, g := range w.pass.lacking {
		g.record().shortages--
	}
	w.pass.lacking = nil
}
