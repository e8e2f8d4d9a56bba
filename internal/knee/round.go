package knee

import (
	"math"
	"time"
)

// Outcome is how a job ended.
type Outcome uint8

// A job that was cancelled has no outcome, since it says nothing of the server.
const (
	Succeeded Outcome = iota
	Failed
	TimedOut
)

// Sample is what one job showed.
type Sample struct {
	Outcome Outcome
	Load    int64 // how many slots were taken when it started, its own included

	// The job's time in its slot has three parts.
	Before  time.Duration // until its request left
	Latency time.Duration // from then until the answer
	After   time.Duration // from then until it ended
}

// round sums up the samples at one size. Times are in seconds.
type round struct {
	size   int64
	filled bool // whether some job took the last slot

	// usualSpread is that of earlier rounds. A round that has yet to meet a rare slow job would
	// otherwise look precise.
	usualSpread float64

	background tally // as in the learner

	tally

	loads, before, inSlot float64 // sums over all the samples
	squaredSuccessTime    float64
}

func (r *round) add(s Sample) {
	latency := s.Latency.Seconds()
	r.samples++
	r.filled = r.filled || s.Load >= r.size
	r.loads += float64(s.Load)
	r.before += s.Before.Seconds()
	r.inSlot += (s.Before + s.Latency + s.After).Seconds()
	if s.Outcome != Succeeded {
		r.failureTime += latency
		return
	}
	r.successes++
	r.successTime += latency
	r.squaredSuccessTime += latency * latency
}

// The methods below need a round with a success.

func (r *round) load() float64 { return r.loads / r.samples }

// quiet reports whether most slots were empty, or taken by jobs that waited for something else, such
// as a connection.
func (r *round) quiet() bool {
	working := r.load()
	if r.inSlot > 0 {
		working *= 1 - r.before/r.inSlot
	}
	return working < float64(r.size)/2
}

// spread returns the variance of the successes' latencies, divided by the square of their mean.
func (r *round) spread() float64 {
	if r.successTime == 0 {
		return 0
	}
	return max(r.squaredSuccessTime*r.successes/(r.successTime*r.successTime)-1, 0)
}

// latency returns the mean latency of the successes, times the tries that the loss adds to each. The failures'
// own times are left out: errors that come back at once would make the server look fast, and requests that
// are never answered would hide its queue.
func (r *round) latency() estimate {
	loss := r.loss(r.background, 0, r.size)
	varianceOfMean := max(r.spread(), r.usualSpread) / max(r.successes-1, 1)
	varianceOfTries := loss / r.successes
	return estimate{r.successTime / r.successes / (1 - loss), math.Sqrt(varianceOfMean + varianceOfTries)}
}

// headroom returns the latency to aim for, as a multiple of the base. While slow failures of the background
// take up slots, the number of jobs at the server varies by chance, and it takes a longer queue to keep the
// server busy. Such variation goes with the square root of the slots.
func (r *round) headroom() float64 {
	working := max(r.timeOnSuccesses(), r.background.timeOnSuccesses())
	return 1 + (usualHeadroom-1)/math.Sqrt(working)
}

// mayMissWave reports whether the round is shorter than a wave of some length, and has so few samples
// that a failure in each slot would change it.
func (r *round) mayMissWave(seconds float64) bool {
	return r.inSlot/r.load() < seconds && float64(r.size) > preciseError*r.samples
}

// sizeFor returns the size at which latency would be the headroom above base.
func (r *round) sizeFor(base estimate) float64 {
	if r.successTime == 0 {
		return math.Inf(1)
	}
	// Only the successes that await an answer are known to be at the server. The rest of the load stays as it is.
	atServer := r.load() * r.successTime / r.inSlot
	return math.Ceil(r.load() - atServer + atServer*r.headroom()*base.mean/r.latency().mean)
}

// allow returns as much of a new size as the round justifies. Growth needs a gate that kept
// jobs waiting, and is at most a doubling.
func (r *round) allow(size float64) float64 {
	if !r.filled || r.quiet() {
		return min(size, float64(r.size))
	}
	return min(size, 2*float64(r.size))
}

// estimate is a mean latency, and its standard error as a share of it. The zero value is no estimate.
type estimate struct{ mean, err float64 }

// exceeds reports whether e is above factor times other, by at least some number of standard errors.
func (e estimate) exceeds(other estimate, factor, standardErrors float64) bool {
	return e.mean > factor*other.mean*math.Exp(standardErrors*math.Hypot(e.err, other.err))
}

// blend returns the average of e and a later estimate.
func (e estimate) blend(later estimate) estimate {
	return estimate{(e.mean + later.mean) / 2, math.Hypot(e.err, later.err) / 2}
}
