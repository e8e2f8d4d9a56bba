package admit

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// Refund is what one Settle gives back, and how the limits on its path stood beforehand. It is for working out
// how much capacity the estimate has kept from other jobs for good. The zero Refund gives nothing back.
type Refund struct {
	unit    string
	amount  float64
	heldFor time.Duration
	site    *Stage      // where the work was charged
	before  []stageRoom // of each limit in the unit
}

type stageRoom struct {
	Room
	stage *Stage
}

// Expect describes the refund, if any, that the permit is about to get by settling at actual. It reuses r's memory.
func (r *Refund) Expect(now quota.Instant, p *Permit, actual quota.Cost) {
	stated, _ := p.claim.CostIn(actual.Unit)
	if actual.N >= stated {
		return
	}
	r.unit = actual.Unit
	r.amount = float64(stated - actual.N)
	r.site = p.stage
	r.heldFor = now.Sub(p.Started())
	for stage := p.stage; stage != nil; stage = stage.Parent {
		for room := range stage.Rooms(now) {
			if !room.Slots && quota.SameUnit(room.Unit, r.unit) {
				r.before = append(r.before, stageRoom{room, stage})
			}
		}
	}
}

// Site returns the stage at which the work was charged, or nil if it gets nothing back.
func (r *Refund) Site() *Stage { return r.site }

// Reset makes r the zero Refund, apart from its memory.
func (r *Refund) Reset() {
	clear(r.before)
	*r = Refund{before: r.before[:0]}
}

// Lost returns how much of a refund came too late to be of use to the path from stage, in the scarce unit. Nothing
// may have been charged since the refund. The limit that had least room decides, since jobs were waiting for that one.
//
// A bucket or a calendar window refills at its own times, so a refund is lost only as far as it no longer fits. Refund
// 600 to a bucket that is 100 short of full, and 500 are lost.
//
// In any other window, the amount was of no use to others for as long as it was held. A job that holds 600 for
// a tenth of the window and then gives it back has therefore cost as much as one that spends 60. That is also the
// best guess for a limit that a server counts, where a refund does not show at once.
func (s *Scarcity) Lost(now quota.Instant, stage *Stage, r *Refund) float64 {
	var tightest *stageRoom
	for i := range r.before {
		room := &r.before[i]
		if stage.Passes(room.stage) && (tightest == nil || room.Free < tightest.Free) {
			tightest = room
		}
	}
	if tightest == nil || !quota.SameUnit(r.unit, s.unit) {
		return 0
	}
	if kind := tightest.meter.Kind; tightest.refillsByClock && !kind.Remote && !kind.Tracks {
		return max(r.amount-tightest.gain(now), 0)
	}
	secondsToRefill := float64(tightest.Capacity) * s.historyOf(s.unit).secondsPerUnit(tightest.Room)
	if secondsToRefill == 0 { // unknown
		return 0
	}
	return r.amount * min(r.heldFor.Seconds()/secondsToRefill, 1)
}

// gain returns how much more room the limit has now than it had then.
func (then *stageRoom) gain(now quota.Instant) float64 {
	if room, found := then.reread(now); found {
		return float64(room.Free) - float64(then.Free)
	}
	return 0
}

// reread returns the room that the same limit has now.
func (then *stageRoom) reread(now quota.Instant) (room Room, found bool) {
	for room := range then.stage.Rooms(now) {
		if then.isSameLimit(room) {
			return room, true
		}
	}
	return room, false
}
