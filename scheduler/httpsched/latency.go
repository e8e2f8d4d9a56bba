package httpsched

import (
	"context"
	"time"
)

// latency estimates how long a route takes to answer, as TCP does for a round trip (RFC 6298).
type latency struct{ mean, deviation time.Duration }

func (l *latency) add(took time.Duration) {
	if l.mean == 0 {
		l.mean, l.deviation = took, took/4
		return
	}
	l.deviation += ((took - l.mean).Abs() - l.deviation) / 8
	l.mean += (took - l.mean) / 8
}

// usualMost returns a time that few answers exceed.
func (l *latency) usualMost() time.Duration { return l.mean + 3*l.deviation }

// queueContext returns the context in which a request waits for its turn. It ends early
// enough for an answer to come before the caller's deadline. A request that left later would
// spend quota, and be acted on, for nothing; under a backlog, all would.
func queueContext(ctx context.Context, answerTakes time.Duration) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok || answerTakes == 0 {
		return ctx, func() {}
	}
	// The estimate may be wrong, so a request with little time still gets a part of it to start in.
	left := time.Until(deadline)
	return context.WithDeadline(ctx, deadline.Add(-min(answerTakes, left-left/8)))
}
