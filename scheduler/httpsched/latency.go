package httpsched

import "time"

// latency tracks how long a route takes to respond. It keeps a moving mean and a moving
// deviation, much as TCP does for the time of a round trip (RFC 6298).
type latency struct{ mean, deviation time.Duration }

func (l *latency) add(took time.Duration) {
	const (
		smoothing    = 8 // each response moves the averages an eighth of the way
		firstDivisor = 4 // until there is a second response, the deviation is taken to be a quarter
	)
	if l.mean == 0 {
		l.mean = took
		l.deviation = took / firstDivisor
		return
	}
	l.deviation += ((took - l.mean).Abs() - l.deviation) / smoothing
	l.mean += (took - l.mean) / smoothing
}

// upperEstimate returns a time that few responses exceed: three deviations above the mean.
func (l *latency) upperEstimate() time.Duration { return l.mean + 3*l.deviation }
