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

	round    round
	skip     int64   // how many more samples to pass over, since their jobs met the last size's queue
	patience int     // how many more may be passed over while the load is above the size
	due      float64 // how many samples the round must have when it is next looked at

	base           estimate
	meanLatency    float64 // of the last round that had no trouble
	spread, weight float64 // the usual spread, and how many samples it rests on

	rampTo      int64 // the size at which a ramp ends, if latency has not risen by then
	peak        int64 // the greatest size since the last probe
	busyRounds  int   // since the last probe
	clearRounds int   // how many in a row have shown no queue
	probe       probe

	errorsAreRare bool  // in the last round
	inTrouble     bool  // whether the last round ended in a retreat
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
	case s.Outcome == TimedOut && s.Latency.Seconds() < l.meanLatency:
		// The job was not given the usual time, as when its deadline was spent in the queue.
		// Shrinking would only make that queue longer.
		return
	case running > l.Size() && l.patience > 0:
		// The size has shrunk and the load has yet to follow, as when parents hold their slots for long.
		l.patience--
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
	if r.samples < l.due {
		return
	}
	switch {
	case r.failed == r.samples, r.many(r.timedOut), r.many(r.failed) && l.errorsAreRare:
		l.retreat(running)
	case l.conclusive():
		l.remember()
		l.startRound(l.withCaution(l.nextSize()), running)
	default:
		// Looking after every sample would give chance too many tries.
		l.due += l.due / 2
	}
}

// retreat halves the size. Once the failures stop, a ramp leads back to half the size at which they began.
func (l *Learner) retreat(running int64) {
	half := l.Size() / 2
	switch {
	case half == 0: // even one job at a time fails, so the load was not the cause
		l.rampTo = l.most
		l.waryRounds = 0
	case !l.inTrouble && l.base.mean > 0:
		l.rampTo = half
		l.failedAt = l.Size()
		l.waryRounds = roundsOfCaution
	}
	l.errorsAreRare = false // errors that outlast a halving do not come from the load
	l.inTrouble = true
	l.phase = ramping
	l.startRound(float64(half), running)
}

// isRough reports whether a round at a size is only a step of a ramp.
func (l *Learner) isRough(size int64) bool { return l.phase == ramping && size < l.rampTo }

// conclusive reports whether the round has enough samples to act on.
func (l *Learner) conclusive() bool {
	r := &l.round
	latency := r.latency()
	switch {
	case r.samples >= mostSamples:
		return true
	case l.isRough(r.size):
		return latency.err <= roughError || r.size < firstSize && r.samples >= roughTurnovers*float64(r.size)
	case l.phase == steady && latency.exceeds(l.base, 2, surely): // an overload needs no precision
		return true
	case l.phase == probing && l.mustProbeLower():
		return latency.err <= roughError
	case l.phase == probing && (l.probe.endsRamp || l.probe.halvings > 1):
		// A precise probe costs too much early in a short batch, or far below the knee.
		return latency.err <= roughError/2 && r.samples >= preciseSamples/2
	}
	return latency.err <= preciseError && r.samples >= preciseSamples
}

// remember keeps what later rounds need of one that is conclusive.
func (l *Learner) remember() {
	r := &l.round
	l.inTrouble = false
	l.errorsAreRare = r.failed <= troubleShare/2*r.samples
	l.meanLatency = r.latencies / r.timed
	l.weight = min(l.weight, mostSamples) + r.timed
	l.spread += (r.spread() - l.spread) * r.timed / l.weight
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

// withCaution keeps growth to half of the way to a size that has lately brought failures.
func (l *Learner) withCaution(size float64) float64 {
	if l.waryRounds == 0 {
		return size
	}
	l.waryRounds--
	return min(size, float64(l.Size()+l.failedAt)/2)
}

func (l *Learner) afterRamp() float64 {
	r := &l.round
	latency := r.latency()
	arrived := r.size >= l.rampTo
	growth := 2.0
	switch {
	case latency.exceeds(l.base, headroom, certainly):
		return l.startProbe()
	case latency.exceeds(l.base, alike, surely): // a queue may be forming, and must stay out of the base
		growth = headroom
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
	queued := latency.exceeds(l.base, headroom, surely)
	shrinks := latency.exceeds(l.base, headroom, probably)
	l.peak = max(l.peak, r.size)
	if r.filled {
		l.busyRounds++
	}
	l.clearRounds++
	if latency.mean > alike*l.base.mean {
		l.clearRounds = 0
	}

	baseMayHaveFallen := l.base.exceeds(latency, headroom, surely)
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
	if size != l.Size() {
		l.patience = mostSamples
		l.skip = min(running, size)
		if !l.isRough(size) { // a precise round waits for the queue to settle as well
			l.skip += size
		}
	}
	l.round = round{size: size, usualSpread: l.spread}
	// A round at a large size lasts at least half a latency, so that one hiccup is not all of it.
	l.due = max(min(roughSamples, roughTurnovers*float64(size)), float64(size/2))
}
