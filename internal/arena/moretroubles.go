package arena

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"
)

// MoreTroubles are variations that show whether a client has merely learned [Troubles].
var MoreTroubles = []Trouble{
	{"flaky batch", flakyBatch},
	{"patient burst", patientBurst},
	{"broken route", brokenRoute},
	{"broken items", brokenItems},
	{"flapping", flapping},
	{"brownout", brownout},
	{"random 429s", random429s},
	{"stale cache without Age", staleCacheWithoutAge},
	{"wide outage", wideOutage},
	{"one route limited", oneRouteLimited},
}

const noDeadline = 0

// flakyBatch has no deadlines to hurry a client that mistakes failures for a limit. Its
// faults are quick, since a few hung workers would swamp any delay that the client added.
func flakyBatch(r *rand.Rand, _ time.Time) scenario {
	calls := burst(between(r, 500, 4000), noDeadline)
	work := between(r, 50*time.Millisecond, time.Second)
	fraction := between(r, 0.005, 0.05)
	fault := pick(r, quickFaults...)
	handle := func(*http.Request, time.Time) answer {
		if r.Float64() < fraction {
			return fault
		}
		return success(work)
	}
	return scenario{calls: calls, handle: handle, workers: workerPool}
}

// patientBurst is a cold burst on a fast host, with no deadlines to hurry a slow start.
func patientBurst(r *rand.Rand, _ time.Time) scenario {
	calls := burst(between(r, 50, 3000), noDeadline)
	work := between(r, time.Millisecond, 100*time.Millisecond)
	return scenario{calls: calls, handle: always(success(work))}
}

func brokenRoute(r *rand.Rand, _ time.Time) scenario {
	return failingRoute(r, "reports", pick(r, faults...))
}

func oneRouteLimited(r *rand.Rand, _ time.Time) scenario {
	wait := between(r, 5*time.Second, 10*time.Minute)
	return failingRoute(r, "search", tooManyRequests(wait))
}

// failingRoute sends some calls to distinct URLs of a route that always gives one answer.
func failingRoute(r *rand.Rand, route string, reply answer) scenario {
	calls := usualTraffic(r)
	fraction := between(r, 0.02, 0.2)
	divert(r, calls, fraction, func(item int) string { return fmt.Sprintf("/%s/%d", route, item) })
	return scenario{calls: calls, handle: exceptWhen(reply, onRoute(route))}
}

// brokenItems has URLs that always fail, and look just like the healthy ones.
func brokenItems(r *rand.Rand, _ time.Time) scenario {
	const fraction = 0.05
	calls := usualTraffic(r)
	divert(r, calls, fraction, itemPath)
	broken := map[string]bool{}
	for _, c := range calls {
		broken[c.path] = !c.bystander
	}
	isBroken := func(request *http.Request) bool { return broken[request.URL.Path] }
	return scenario{calls: calls, handle: exceptWhen(pick(r, faults...), isBroken)}
}

// flapping goes down and up for a minute or two. A client that sits out the times when
// the host is up shows as having served fewer calls.
func flapping(r *rand.Rand, start time.Time) scenario {
	down := between(r, 2*time.Second, 10*time.Second)
	up := between(r, 2*time.Second, 10*time.Second)
	length := between(r, time.Minute, 2*time.Minute)
	return incident(r, start, length, func(since time.Duration) bool { return since%(down+up) < down })
}

func brownout(r *rand.Rand, start time.Time) scenario {
	fraction := between(r, 0.3, 0.5)
	return incident(r, start, time.Minute, func(time.Duration) bool { return r.Float64() < fraction })
}

// random429s asks a few requests to wait a second, whatever the client's pace.
func random429s(r *rand.Rand, _ time.Time) scenario {
	fraction := between(r, 0.005, 0.05)
	return scenario{calls: usualTraffic(r), handle: exceptWhen(tooManyRequests(time.Second), atRandom(r, fraction))}
}

func staleCacheWithoutAge(r *rand.Rand, start time.Time) scenario {
	const sendsAge = false
	return cache(r, start, sendsAge)
}

// wideOutage spreads an outage's traffic thinly over routes and credentials, so that a
// client that keeps separate state for each has to notice that the whole host is down.
func wideOutage(r *rand.Rand, start time.Time) scenario {
	world := outage(r, start)
	routes := between(r, 10, 200)
	users := between(r, 10, 1000)
	for i := range world.calls {
		world.calls[i].path = fmt.Sprintf("%s/%d", wordPath(r.IntN(routes)), i)
		world.calls[i].token = userToken(r.IntN(users))
	}
	return world
}
