package track

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// forecast predicts what is left of a quota whose costs are only estimated. The credit cannot do
// that, because it relies on knowing each cost.
//
// The forecast starts from its baseline, which is the most recent trustworthy count. It subtracts
// the likely cost of each request that the baseline may not include, and adds a bucket's refill.
// When the next count comes, the error of the forecast corrects the estimates (baseline.go).
type forecast struct {
	calibration calibration
	refunds     refunds

	limit int64 // 0 until there is a baseline

	// fillTime is how long the quota takes to fill from empty. It is 0 unless the quota is a bucket.
	// fillMeasuredAt is the most that had been used of the bucket when fillTime was measured.
	fillTime       time.Duration
	fillMeasuredAt int64

	baseline       level
	windowEnd      quota.Instant // when the baseline's window is probably over
	windowOpenedBy quota.Instant // a time by which that window had begun

	// notYetCharged is likely cost that the counts should have shown, and have not. It may still
	// come, because an LLM's output is charged as it is written.
	notYetCharged float64

	lastNumber  uint64           // of the latest request
	pending     []pendingRequest // those that the baseline may not include, oldest first
	pendingCost int64            // their likely cost
	present     level            // the baseline, with the pending requests charged to it
}

// level is how much of a quota is left at some moment. It is negative if a bucket is overdrawn.
type level struct {
	at   quota.Instant
	left int64
}

// pendingRequest is a request that the baseline may not include.
type pendingRequest struct {
	price
	number uint64
	sentAt quota.Instant
	lost   bool // it has ended with no count, so it may have cost nothing
}

// maxPending bounds the pending requests, which pile up if the answers stop giving counts.
const maxPending = 2 * maxEntries

func newForecast() forecast {
	return forecast{calibration: calibration{factor: 1}, windowOpenedBy: quota.Always}
}

// hasStarted reports whether any request has had an estimate. Until then the forecast does nothing.
func (f *forecast) hasStarted() bool { return f.lastNumber > 0 }

// isCalibrated reports whether the estimates have been compared with the counts, and can explain them.
func (f *forecast) isCalibrated() bool {
	return f.calibration.total.requests > 0 && f.calibration.factor < maxFactor
}

func (f *forecast) isBucket() bool { return f.fillTime > 0 }

// send records a request that is leaving, and returns its number.
func (f *forecast) send(now quota.Instant, p price) uint64 {
	if !f.hasStarted() && p.estimate == 0 {
		return 0
	}
	if len(f.pending) == maxPending {
		f.pending = f.pending[maxPending/2:]
		f.recompute()
	}
	f.lastNumber++
	req := pendingRequest{price: p, number: f.lastNumber, sentAt: now}
	f.pending = append(f.pending, req)
	f.deduct(req)
	return req.number
}

// removeRefused takes back the cost of a request that was refused.
func (f *forecast) removeRefused(number uint64) {
	if i := f.indexOf(number); i >= 0 {
		f.pending = slices.Delete(f.pending, i, i+1)
		f.recompute()
	}
}

// markLost records that a request has ended with no count.
func (f *forecast) markLost(number uint64) {
	if i := f.indexOf(number); i >= 0 {
		f.pending[i].lost = true
	}
}

func (f *forecast) indexOf(number uint64) int {
	return slices.IndexFunc(f.pending, func(p pendingRequest) bool { return p.number == number })
}

// deduct charges a pending request to the present level.
func (f *forecast) deduct(p pendingRequest) {
	f.present = f.levelAfter(f.present, p)
	f.pendingCost += f.likelyCost(p)
}

// recompute works out the present level again, from the baseline.
func (f *forecast) recompute() {
	f.present = f.baseline
	f.pendingCost = 0
	for _, p := range f.pending {
		f.deduct(p)
	}
}

// likelyCost returns what a request costs by the present calibration.
func (f *forecast) likelyCost(p pendingRequest) int64 {
	if p.estimate == 0 {
		return p.cost
	}
	return min(f.calibration.correct(p.estimate), f.limit)
}

// maxMargin caps what is kept back at half of the limit, so that jobs can always go on.
func (f *forecast) maxMargin() int64 { return f.limit / 2 }

// margin returns how much to keep back, in case the pending requests cost more than is likely.
// It counts the latest burst a second time. A quota is therefore spent in a few steps, each of
// which is checked against the counts before the next.
func (f *forecast) margin() int64 {
	var burst int64
	for _, p := range slices.Backward(f.pending) {
		if f.present.at.Sub(p.sentAt) >= refusalTime {
			break
		}
		burst += f.likelyCost(p)
	}
	return min(burst+f.calibration.possibleError(f.pendingCost-burst), f.maxMargin())
}

// leftAt returns what a level has refilled to by a later time.
func (f *forecast) leftAt(from level, at quota.Instant) int64 {
	if !f.isBucket() {
		return from.left
	}
	return min(from.left+f.refillIn(clampWait(at.Sub(from.at))), f.limit)
}

// refillIn returns how much a bucket gains in d.
func (f *forecast) refillIn(d time.Duration) int64 {
	return scaleAmount(f.limit, float64(d)/float64(f.fillTime))
}

// levelAfter returns a level once a request has been charged to it.
func (f *forecast) levelAfter(from level, p pendingRequest) level {
	return level{at: max(p.sentAt, from.at), left: f.leftAt(from, p.sentAt) - f.likelyCost(p)}
}

// maxFills is the longest wait for a bucket, as a number of fill times. An overdraft that seems
// deeper than a whole bucket is more likely to be an error, so a request goes to check.
const maxFills = 2

// timeToHave returns when a bucket at some level has need or is full. It is Always if that is so already.
func (f *forecast) timeToHave(from level, need int64) quota.Instant {
	lacking := min(need, f.limit) - from.left
	if lacking <= 0 {
		return quota.Always
	}
	lacking = min(lacking, maxFills*f.limit)
	return from.at.Add(scaleWait(f.fillTime, float64(lacking)/float64(f.limit)))
}

// holdForBucket holds a job with an estimated cost until the bucket has room for it and for a
// cushion. The cushion wastes nothing, since a bucket that is not full goes on refilling.
func (f *forecast) holdForBucket(h *hold, d *demand) {
	// The server may round its counts.
	forRounding := scaleAmount(f.limit, refusalWorth)
	// The job may cost half as much again, or the server may want room for its whole estimate.
	forThisJob := max(d.cost/2, d.estimate-d.cost)
	// The last job of a batch waits for the cushion to refill, so it is kept to a quarter of the limit.
	cushion := min(forRounding+forThisJob, f.limit/4)
	margin := min(f.margin()+int64(max(f.notYetCharged, 0)), f.maxMargin())

	need := d.cost + d.reserve
	due := f.timeToHave(f.present, need+cushion+margin)
	if f.refunds.seen {
		due = min(due, f.timeToHave(f.refunds.level(), need+forRounding+f.refunds.margin()))
	} else {
		h.firmUntil(f.timeToHave(f.present, need))
	}
	h.guessUntil(due)
}
