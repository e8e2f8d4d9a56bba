package knee

import "math"

// tally counts how jobs ended, and sums their latencies in seconds.
type tally struct {
	samples, successes       float64
	successTime, failureTime float64
}

// plus returns the sum of t and a later tally, in which each of t's jobs counts for a fraction of one.
func (t tally) plus(later tally, fraction float64) tally {
	later.samples += fraction * t.samples
	later.successes += fraction * t.successes
	later.successTime += fraction * t.successTime
	later.failureTime += fraction * t.failureTime
	return later
}

func (t tally) failureShare() float64 { return (t.samples - t.successes) / max(t.samples, 1) }

// timeOnSuccesses returns the share of the time that did not go on failures.
func (t tally) timeOnSuccesses() float64 {
	if t.successTime == 0 { // the clock is too coarse to say
		return 1
	}
	return t.successTime / (t.successTime + t.failureTime)
}

// failureLatency returns the mean latency of the failures, or 0 if there are none.
func (t tally) failureLatency() float64 { return t.failureTime / max(t.samples-t.successes, 1) }

// jobsPerLatency returns how many jobs like t's pass through a slot while a success takes some latency, but
// at least 1. It is more if many fail fast.
func (t tally) jobsPerLatency(latency float64) float64 {
	total := t.successes*latency + t.failureTime
	if total == 0 {
		return 1
	}
	return max(t.samples*latency/total, 1)
}

// loss returns the share that t lacks of the successes that usual leads one to expect. It leaves out what some
// number of standard errors would explain, and what a wave among so many slots would. An empty usual stands for
// the assumed background, and any other must have a success.
func (t tally) loss(usual tally, standardErrors float64, slots int64) float64 {
	expected := 1 - assumedBackground
	var variance, wave float64
	if usual.samples > 0 {
		expected = usual.successes / usual.samples
		variance = expected * (1 - expected) / usual.samples
		// The jobs in the slots are not counted yet, and the slower outcome has more than its share of them.
		wave = float64(slots) * math.Abs(usual.timeOnSuccesses()-expected)
	}
	tolerable := expected * (1 - tolerableLoss)
	variance += tolerable * (1 - tolerable) / t.samples
	atBest := (t.successes+wave)/t.samples + standardErrors*math.Sqrt(variance)
	return max(1-atBest/expected, 0)
}

// worseThan reports whether the loss is more than is tolerable.
func (t tally) worseThan(usual tally, standardErrors float64, slots int64) bool {
	return t.loss(usual, standardErrors, slots) > tolerableLoss
}
