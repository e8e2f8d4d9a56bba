package knee

import "math"

// phase is what the present round is for.
type phase uint8

const (
	ramping phase = iota // the size doubles, on rough rounds
	steady               // the size follows the knee
	probing              // the size is low, to measure the base
)

// Learner chooses a size from samples. It has no clock and no lock. Make it with [New].
type Learner struct {
	most  int64
	phase phase

	round      round
	skip       float64 // how many more samples to pass over, since their jobs met the last size's queue
	drainSkip  int     // how many more may be passed over while the load is above the size
	nextLookAt float64 // how many samples the round must have when it is next looked at

	base          estimate
	background    tally   // of jobs whose failures the load did not cause
	lastLatency   float64 // the mean of the successes, in the last conclusive round
	spread        float64 // the usual spread
	spreadSamples float64 // how many successes that rests on

	rampTo      int64 // the size at which a ramp ends, if latency has not risen by then
	peak        int64 // the greatest size since the last probe
	busyRounds  int   // since the last probe
	clearRounds int   // how many in a row have shown no queue
	probe       probe

	retreatedFrom tally // of the last round if it ended in a retreat, and otherwise empty
	failedAt      int64 // the size from which the last run of retreats began
	waryRounds    int   // for how many more rounds the size stays below that
}

// New returns a learner whose size is between 1 and most.
func New(most int64) Learner {
	l := Learner{most: most, rampTo: most}
	// The first jobs to end are the quick ones, so they are passed over too.
	l.startRound(float64(l.FirstSize()), l.FirstSize())
	return l
}

// FirstSize returns the size before any sample. It leaves room for a doubling, which is what shows a queue.
func (l *Learner) FirstSize() int64 { return min(firstSize, l.most-l.most/2) }

// Size returns how many jobs may run at once.
func (l *Learner) Size() int64 { return l.round.size }

// Add learns from a job that has ended. running is how many slots are still taken.
func (l *Learner) Add(s Sample, running int64) {
	switch {
	case s.Outcome == TimedOut && s.Latency.Seconds() < l.lastLatency:
		// The job was not given the usual time, as when its deadline was spent in the queue.
		// Shrinking would only make that queue longer.
		return
	case running > l.Size() && l.drainSkip > 0:
		// The size has shrunk and the load has yet to follow, as when parents hold their slots for long.
		l.drainSkip--
		return
	case l.skip > 0:
		l.skip--
		return
	case s.Outcome == Succeeded && running < min(s.Load, l.Size())/2:
		// The work is running out, and the last jobs to end are the slow ones.
		return
	}
	r := &l.round
	r.add(s)
	if r.samples < l.nextLookAt {
		return
	}
	switch {
	case l.mustRetreat():
		l.retreat(running)
	case l.conclusive():
		l.remember()
		l.startRound(l.withCaution(l.nextSize()), running)
	default:
		// Looking after every sample would give chance too many tries.
		l.nextLookAt += l.nextLookAt / 2
	}
}

// isRough reports whether a round at a size is only a step of a ramp.
func (l *Learner) isRough(size int64) bool { return l.phase == ramping && size < l.rampTo }

// conclusive reports whether the round has enough samples to act on.
func (l *Learner) conclusive() bool {
	r := &l.round
	if r.successes == 0 {
		return false
	}
	latency := r.latency()
	overload := twofold + (r.headroom() - usualHeadroom)
	switch {
	case r.samples >= mostSamples:
		return true
	case l.isRough(r.size) && r.size < firstSize && r.samples >= roughTurnovers*float64(r.size):
		return true
	case r.successes < min(roughSuccesses, roughTurnovers*float64(r.size)):
		return false
	case l.phase == steady && latency.exceeds(l.base, overload, surely): // an overload needs no precision
		return true
	case l.failuresAreUnclear():
		return false
	case l.isRough(r.size):
		return latency.err <= roughError
	case l.phase == probing && l.mustProbeLower():
		return latency.err <= roughError
	case l.phase == probing && (l.probe.endsRamp || l.probe.halvings > 1):
		// A precise probe costs too much early in a short batch, or far below the knee.
		return latency.err <= roughError/2 && r.successes >= preciseSuccesses/2
	}
	return latency.err <= preciseError && r.successes >= preciseSuccesses
}

// remember keeps what later rounds need of one that is conclusive.
func (l *Learner) remember() {
	r := &l.round
	l.updateBackground()
	l.lastLatency = r.successTime / r.successes
	l.spreadSamples = min(l.spreadSamples, mostSamples) + r.successes
	l.spread += (r.spread() - l.spread) * r.successes / l.spreadSamples
	if l.base.mean == 0 {
		l.base = r.latency()
	}
}

// nextSize acts on a conclusive round. It and the methods that it calls return the size that they want.
func (l *Learner) nextSize() float64 {
	switch {
	case l.phase == probing:
		return l.afterProbe()
	case l.round.quiet(): // it is as good as a probe
		l.base = l.round.latency()
		return float64(l.Size())
	case l.phase == ramping:
		return l.afterRamp()
	}
	return l.afterSteady()
}

func (l *Learner) afterRamp() float64 {
	r := &l.round
	latency := r.latency()
	arrived := r.size >= l.rampTo
	growth := 2.0
	switch {
	case latency.exceeds(l.base, r.headroom(), beyondDoubt):
		return l.startProbe()
	case latency.exceeds(l.base, alike, surely): // a queue may be forming, and must stay out of the base
		growth = usualHeadroom
	case arrived: // the round is the ramp's only precise one
		l.base = latency
	default:
		l.base = l.base.blend(latency)
	}
	if arrived {
		l.settle(r.size)
		return float64(r.size)
	}
	return r.allow(min(math.Ceil(growth*float64(r.size)), float64(l.rampTo)))
}

// settle begins the steady phase.
func (l *Learner) settle(size int64) {
	l.phase = steady
	l.peak = size
	l.busyRounds = 0
	l.clearRounds = 0
}

func (l *Learner) afterSteady() float64 {
	r := &l.round
	latency := r.latency()
	size := r.sizeFor(l.base)
	queued := latency.exceeds(l.base, r.headroom(), surely)
	shrinks := latency.exceeds(l.base, r.headroom(), probably)
	l.peak = max(l.peak, r.size)
	if r.filled {
		l.busyRounds++
	}
	l.clearRounds++
	if latency.mean > alike*l.base.mean {
		l.clearRounds = 0
	}

	baseMayHaveFallen := l.base.exceeds(latency, usualHeadroom, surely)
	baseMayHaveRisen := shrinks && size*far < float64(l.peak)

	switch {
	case baseMayHaveFallen, baseMayHaveRisen, l.busyRounds >= roundsPerProbe:
		return l.startProbe()
	case r.size == l.most && !queued:
		// The knee is out of reach, so this too is the base. Following noise could only lose throughput.
		l.base = l.base.blend(latency)
		return float64(r.size)
	case l.clearRounds >= clearRoundsToDouble:
		return r.allow(math.Inf(1))
	case shrinks:
		return r.allow(size)
	}
	return r.allow(max(size, float64(r.size)))
}

// startRound begins a round at a size, which it brings within bounds.
func (l *Learner) startRound(wanted float64, running int64) {
	size := l.most
	if wanted < float64(l.most) {
		size = max(int64(wanted), 1)
	}
	// The counts of samples below stand for lengths of time, so they grow if many jobs fail fast.
	perSlot := l.background.jobsPerLatency(l.lastLatency)
	if size != l.Size() {
		l.drainSkip = mostSamples
		// A precise round waits for the queue to settle as well. So does a rough one as far as jobs fail, since
		// a new slot adds to the queue only when it comes to a job that does not.
		settling := 1.0
		if l.isRough(size) {
			settling = l.background.failureShare()
		}
		l.skip = perSlot * (float64(min(running, size)) + settling*float64(size))
	}
	l.round = round{size: size, usualSpread: l.spread, background: l.background}
	// A round at a large size lasts at least half a latency, so that one hiccup is not all of it.
	l.nextLookAt = max(min(roughSuccesses, roughTurnovers*float64(size)), perSlot*float64(size/2))
}
