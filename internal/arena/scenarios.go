package arena

import (
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"
)

// This file holds the parts from which troubles are built.

const (
	usualSpan = 2 * time.Minute
	// minTimeout is the shortest deadline that a call has, beyond the server's work.
	minTimeout = 3 * time.Second
	maxTimeout = 30 * time.Second
)

// traffic returns about count bystanders, due at random moments within span.
func traffic(r *rand.Rand, count int, span, timeout time.Duration) []call {
	var calls []call
	var due time.Duration
	for due < span {
		calls = append(calls, call{path: itemPath(len(calls)), timeout: timeout, due: due, bystander: true})
		due += time.Duration(r.ExpFloat64() * float64(span) / float64(count))
	}
	return calls
}

func usualTraffic(r *rand.Rand) []call {
	count := between(r, 300, 6000)
	timeout := between(r, minTimeout, maxTimeout)
	return traffic(r, count, usualSpan, timeout)
}

// burst returns count bystanders that are all due at once.
func burst(count int, timeout time.Duration) []call {
	calls := make([]call, count)
	for i := range calls {
		calls[i] = call{path: itemPath(i), timeout: timeout, bystander: true}
	}
	return calls
}

// divert sends a random fraction of the calls to other paths, where they are not bystanders.
func divert(r *rand.Rand, calls []call, fraction float64, path func(item int) string) {
	for i := range calls {
		if r.Float64() < fraction {
			calls[i].path = path(i)
			calls[i].bystander = false
		}
	}
}

// quickFaults are the ways in which a server fails at once.
var quickFaults = []answer{
	{status: http.StatusServiceUnavailable},
	{status: http.StatusTooManyRequests},
	{status: http.StatusBadGateway},
	{err: &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}},
}

// faults adds a gateway that hangs for longer than any usual deadline.
var faults = slices.Concat(quickFaults, []answer{{status: http.StatusGatewayTimeout, work: time.Minute}})

// always returns a handler that gives every request the same answer.
func always(reply answer) handler {
	return func(*http.Request, time.Time) answer {
		own := reply
		own.header = reply.header.Clone()
		return own
	}
}

// exceptWhen returns a handler that succeeds at once, except that it gives the odd answer
// to requests that match.
func exceptWhen(odd answer, matches func(*http.Request) bool) handler {
	answerOddly := always(odd)
	return func(request *http.Request, now time.Time) answer {
		if matches(request) {
			return answerOddly(request, now)
		}
		return success(0)
	}
}

// atRandom matches a random fraction of requests.
func atRandom(r *rand.Rand, fraction float64) func(*http.Request) bool {
	return func(*http.Request) bool { return r.Float64() < fraction }
}

func onRoute(route string) func(*http.Request) bool {
	return func(request *http.Request) bool { return routeOf(request.URL.Path) == route }
}

func tooManyRequests(wait time.Duration) answer {
	return answer{status: http.StatusTooManyRequests, header: http.Header{"Retry-After": {wholeSeconds(wait)}}}
}

// incident returns a scenario whose host is healthy except for a stretch of some length.
// During it, fails decides the fate of each request from the time since the stretch began.
func incident(r *rand.Rand, start time.Time, length time.Duration, fails func(since time.Duration) bool) scenario {
	const (
		begins    = 10 * time.Second
		aftermath = 3 * time.Minute
		// Calls are not bystanders if they could still be on their way when the incident
		// begins, or if a client could not yet be expected to know that it is over.
		lead  = time.Second
		grace = 15 * time.Second
	)
	ends := begins + length
	fault := pick(r, faults...)
	count := between(r, 1000, 6000)
	timeout := between(r, minTimeout, maxTimeout)
	calls := traffic(r, count, ends+aftermath, timeout)
	for i, c := range calls {
		calls[i].bystander = c.due < begins-lead || c.due > ends+grace
	}
	handle := exceptWhen(fault, func(*http.Request) bool {
		elapsed := time.Since(start)
		return elapsed >= begins && elapsed < ends && fails(elapsed-begins)
	})
	return scenario{calls: calls, handle: handle}
}

// cache returns a scenario in which some answers come from a cache, which stored them
// hours ago when the quota was spent. They keep their old Date.
func cache(r *rand.Rand, start time.Time, sendsAge bool) scenario {
	const (
		freshRemaining = 90_000
		untilReset     = 30 * time.Minute
	)
	fraction := between(r, 0.005, 0.5)
	stored := start.Add(-between(r, 2*time.Hour, 48*time.Hour))
	counts := func(remaining int, asOf time.Time) http.Header {
		return countHeaders(hugeLimit, remaining, unixSeconds(asOf.Add(untilReset)))
	}
	handle := func(_ *http.Request, now time.Time) answer {
		if r.Float64() >= fraction {
			return answer{status: http.StatusOK, header: counts(freshRemaining, start)}
		}
		header := counts(0, stored)
		header.Set("Date", httpDate(stored))
		if sendsAge {
			header.Set("Age", wholeSeconds(now.Sub(stored).Truncate(time.Second)))
		}
		return answer{status: http.StatusOK, header: header}
	}
	return scenario{calls: usualTraffic(r), handle: handle}
}
