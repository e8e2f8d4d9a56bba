package arena

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"
)

// Troubles are the eight that ordinary services meet most.
var Troubles = []Trouble{
	{"cold burst", coldBurst},
	{"healthy", healthy},
	{"long polls", longPolls},
	{"flaky", flaky},
	{"broken URL", brokenURL},
	{"outage", outage},
	{"one user limited", oneUserLimited},
	{"stale cache", staleCache},
}

// coldBurst sends everything at once, with too little time to wait for a first answer.
func coldBurst(r *rand.Rand, _ time.Time) scenario {
	work := between(r, 10*time.Millisecond, time.Minute)
	count := between(r, 10, 1000)
	timeout := work*5/4 + minTimeout
	return scenario{calls: burst(count, timeout), handle: always(success(work))}
}

// healthy has nothing wrong with it, though its answers may be slow.
func healthy(r *rand.Rand, _ time.Time) scenario {
	work := between(r, 10*time.Millisecond, 30*time.Second)
	count := between(r, 20, 6000)
	calls := traffic(r, count, usualSpan, 2*work+minTimeout)
	handle := func(*http.Request, time.Time) answer { return success(around(r, work)) }
	return scenario{calls: calls, handle: handle}
}

// longPolls begins with calls that stay open for longer than the rest of the traffic lasts.
func longPolls(r *rand.Rand, _ time.Time) scenario {
	calls := usualTraffic(r)
	polls := between(r, 1, 100)
	for i := range polls {
		calls[i] = call{path: "/events"}
	}
	return scenario{calls: calls, handle: exceptWhen(success(5*time.Minute), onRoute("events"))}
}

func flaky(r *rand.Rand, _ time.Time) scenario {
	fraction := between(r, 0.001, 0.05)
	fault := pick(r, faults...)
	return scenario{calls: usualTraffic(r), handle: exceptWhen(fault, atRandom(r, fraction))}
}

// brokenURL has one URL that always fails, on a route of its own or among the healthy items.
func brokenURL(r *rand.Rand, _ time.Time) scenario {
	calls := usualTraffic(r)
	fraction := between(r, 0.005, 0.2)
	fault := pick(r, faults...)
	if oneIn(r, 3) {
		fault.header = http.Header{"Retry-After": {"120"}}
	}
	path := pick(r, "/reports/export", "/items/999999")
	divert(r, calls, fraction, func(int) string { return path })
	isBroken := func(request *http.Request) bool { return request.URL.Path == path }
	return scenario{calls: calls, handle: exceptWhen(fault, isBroken)}
}

func outage(r *rand.Rand, start time.Time) scenario {
	length := between(r, 5*time.Second, 20*time.Minute)
	return incident(r, start, length, func(time.Duration) bool { return true })
}

// oneUserLimited refuses one credential among many. That one makes the very first call.
func oneUserLimited(r *rand.Rand, _ time.Time) scenario {
	const limitedUser = 0
	calls := usualTraffic(r)
	users := between(r, 3, 5000)
	for i := range calls {
		user := r.IntN(users)
		if i == 0 {
			user = limitedUser
		}
		calls[i].token = userToken(user)
		calls[i].bystander = user != limitedUser
	}
	isLimited := func(request *http.Request) bool {
		return request.Header.Get("Authorization") == "Bearer "+userToken(limitedUser)
	}
	return scenario{calls: calls, handle: exceptWhen(tooManyRequests(50*time.Minute), isLimited)}
}

func userToken(user int) string {
	return fmt.Sprint("user-", user)
}

func staleCache(r *rand.Rand, start time.Time) scenario {
	const sendsAge = true
	return cache(r, start, sendsAge)
}
