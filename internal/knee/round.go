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

	samples, failed, timedOut float64 // failed includes timedOut

	// The sums leave out failures other than timeouts. An error that comes back at once would
	// otherwise make the server look fast.
	timed                       float64 // how many samples are in the sums
	loads, before, held         float64
	latencies, squaredLatencies float64
}

func (r *round) add(s Sample) {
	r.samples++
	r.filled = r.filled || s.Load >= r.size
	switch s.Outcome {
	case Failed:
		r.failed++
		return
	case TimedOut:
		r.failed++
		r.timedOut++
	}
	latency := s.Latency.Seconds()
	r.timed++
	r.loads += float64(s.Load)
	r.before += s.Before.Seconds()
	r.held += (s.Before + s.Latency + s.After).Seconds()
	r.latencies += latency
	r.squaredLatencies += latency * latency
}

// many reports whether a count is above troubleShare of the samples, by more than chance explains.
func (r *round) many(count float64) bool {
	expected := troubleShare * r.samples
	return count > expected+surely*math.Sqrt(expected*(1-troubleShare))
}

// The methods below need a round with a success.

func (r *round) load() float64 { return r.loads / r.timed }

// quiet reports whether most slots were empty, or held by jobs that waited for something else, such
// as a connection.
func (r *round) quiet() bool {
	working := r.load()
	if r.held > 0 {
		working *= 1 - r.before/r.held
	}
	return working < float64(r.size)/2
}

// spread returns the variance of the latencies, divided by the square of their mean.
func (r *round) spread() float64 {
	if r.latencies == 0 {
		return 0
	}
	return max(r.squaredLatencies*r.timed/(r.latencies*r.latencies)-1, 0)
}

// latency returns the time that it takes to get one success: the mean latency, times the number of
// tries that a success needs.
func (r *round) latency() estimate {
	successes := r.samples - r.failed
	varianceOfMean := max(r.spread(), r.usualSpread) / max(r.timed-1, 1)
	varianceOfTries := r.failed / r.samples / successes
	return estimate{r.latencies / r.timed * r.samples / successes, math.Sqrt(varianceOfMean + varianceOfTries)}
}

// sizeFor returns the size at which latency would be the headroom above base.
func (r *round) sizeFor(base estimate) float64 {
	if r.latencies == 0 {
		return math.Inf(1)
	}
	// Only the jobs that await an answer are at the server. The rest of the load stays as it is.
	atServer := r.load() * r.latencies / r.held
	return math.Ceil(r.load() - atServer + atServer*headroom*base.mean/r.latency().mean)
}

// allow returns as much of a new size as the round justifies. Growth needs a gate that held healthy
// jobs back, and is at most a doubling.
func (r *round) allow(size float64) float64 {
	if !r.filled || r.quiet() || r.failed > troubleShare*r.samples {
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
