package knee

func (l *Learner) isRetreating() bool { return l.retreatedFrom.samples > 0 }

// mustRetreat reports whether the round has failures that the load may have caused.
func (l *Learner) mustRetreat() bool {
	r := &l.round
	tooMany := r.worseThan(l.background, surely, r.size)
	if r.successes == 0 {
		runGoesOn := l.isRetreating() && l.retreatedFrom.successes == 0
		return tooMany || runGoesOn || r.samples >= mostSamples
	}
	nearlyAll := r.worseThan(tally{}, surely, r.size)
	// Failures that a retreat has left as they were become the background, unless nearly all jobs fail.
	return tooMany && (!l.isRetreating() || l.retreatHelped() || nearlyAll)
}

// failuresAreUnclear reports whether the round must go on, to show whether the load causes failures.
func (l *Learner) failuresAreUnclear() bool {
	r := &l.round
	if l.isRetreating() {
		// The first wave has the failures that were under way, so it takes a second to show the share.
		return r.mayMissWave(2 * l.retreatedFrom.failureLatency())
	}
	// Once the round has more successes than the background, further ones settle little.
	suspect := r.worseThan(l.background, probably, 0) && r.successes < l.background.successes
	// The more of the time goes on failures, the more their waves matter.
	wave := (1 - l.background.timeOnSuccesses()) * l.background.failureLatency()
	return suspect || (!l.isRough(r.size) && r.mayMissWave(wave))
}

// retreatHelped reports whether the share of failures has fallen with the load.
func (l *Learner) retreatHelped() bool {
	return l.retreatedFrom.worseThan(l.round.tally, probably, l.Size())
}

// retreat halves the size. Once the failures stop, a ramp leads back to half the size at which they began.
func (l *Learner) retreat(running int64) {
	half := l.Size() / 2
	switch {
	case half == 0, l.phase == probing:
		// The load is not the cause: even one job at a time fails, or a greater load has just done better.
		l.dropCaution()
	case !l.isRetreating() && l.base.mean > 0:
		l.rampTo = half
		l.failedAt = l.Size()
		l.waryRounds = roundsOfCaution
	}
	l.retreatedFrom = l.round.tally
	l.phase = ramping
	l.startRound(float64(half), running)
}

// updateBackground learns from a conclusive round which failures are not the load's. A steady round may have
// some that are, so it can only lower the background.
func (l *Learner) updateBackground() {
	r := &l.round
	switch {
	case l.isRetreating() && !l.retreatHelped():
		l.background = l.retreatedFrom.plus(r.tally, 1)
		l.dropCaution()
	case l.background.samples > 0 && l.background.worseThan(r.tally, surely, r.size):
		l.background = r.tally
	case l.phase == ramping:
		l.background = l.background.plus(r.tally, 1)
	case l.phase == probing: // probes are far apart, so what came before fades
		l.background = l.background.plus(r.tally, 0.5)
	}
	if l.isRetreating() { // its failures have been judged, and may be the last of an outage's
		r.background = r.tally
	}
	l.retreatedFrom = tally{}
}

// withCaution keeps growth to half of the way to a size that has lately brought failures.
func (l *Learner) withCaution(size float64) float64 {
	if l.waryRounds == 0 {
		return size
	}
	l.waryRounds--
	return min(size, float64(l.Size()+l.failedAt)/2)
}

func (l *Learner) dropCaution() {
	l.rampTo = l.most
	l.waryRounds = 0
}
