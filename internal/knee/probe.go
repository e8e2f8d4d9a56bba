package knee

// probe is a search for the base, which halves the load once or more.
type probe struct {
	endsRamp bool     // whether a ramp led to it
	from     round    // the round that led to it
	previous estimate // the latency before the last halving
	halvings int
}

func (l *Learner) startProbe() float64 {
	l.probe = probe{endsRamp: l.phase == ramping, from: l.round}
	l.phase = probing
	return l.halve()
}

func (l *Learner) halve() float64 {
	l.probe.previous = l.round.latency()
	l.probe.halvings++
	return min(l.round.load(), float64(l.Size())) / 2
}

// mustProbeLower reports whether the probe may have left a queue.
func (l *Learner) mustProbeLower() bool {
	p := &l.probe
	latency := l.round.latency()
	// If latency fell by about as much as the load, the knee is lower still.
	stillQueued := p.previous.exceeds(latency, far, probably)
	// If other clients have gates too, all must give way for the queue to drain.
	farFromBase := latency.exceeds(l.base, twofold, surely) && p.halvings < mostHalvings
	return l.Size() > 1 && (stillQueued || farFromBase)
}

// afterProbe takes the base from a probe, and judges by it the round that led to the probe.
func (l *Learner) afterProbe() float64 {
	if l.mustProbeLower() {
		return l.halve()
	}
	p := &l.probe
	latency, before := l.round.latency(), p.from.latency()
	oldBase := l.base
	l.base = latency
	if before.exceeds(latency, 1, surely) {
		// What the probe could not drain may be other clients' queue. Raise the base only as far as
		// justifies the present size, or clients would bid each other up.
		l.base.mean = min(latency.mean, max(oldBase.mean, before.mean/p.from.headroom()))
	}

	helped := before.exceeds(latency, alike, probably)
	var size float64
	switch {
	case !helped && p.endsRamp: // a false alarm
		l.phase = ramping
		return float64(p.from.size)
	case !helped: // a lower load is no faster, so any shrinking since the last probe was in vain
		size = float64(l.peak)
	case before.exceeds(l.base, p.from.headroom(), surely):
		size = max(p.from.sizeFor(l.base), float64(l.Size()))
	default:
		size = float64(p.from.size)
	}
	l.settle(int64(size))
	return size
}
