package arena

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

// A server enforces a world's quotas. Most have one; some have one for each route.
type server interface {
	// handle answers a request, and reports whether the answer is a refusal.
	handle(request *http.Request, now time.Time) (reply answer, refused bool)
	// idealTime is how long an all-knowing client that begins at start needs for count
	// requests that draw on one quota.
	idealTime(quota, count int, start time.Time) time.Duration
}

func (w World) newServer() server {
	random := newRandom(w.Seed, serverStream)
	if w.Window == 0 {
		return &cappedServer{world: w, random: random}
	}
	if w.poolLimits != nil {
		return w.newPoolServer()
	}
	s := &rateServer{world: w, random: random}
	for _, limit := range w.limits() {
		s.limiters = append(s.limiters, w.algorithm(limit, w.Window))
	}
	return s
}

// limits returns the limit of each quota.
func (w World) limits() []int {
	if w.routeLimits == nil {
		return []int{w.Limit}
	}
	return w.routeLimits
}

// quotaOf returns the index of the quota that a path draws on.
func (w World) quotaOf(path string) int {
	if w.routeLimits == nil {
		return 0
	}
	return slices.Index(routeNames, routeOf(path))
}

// A rateServer limits requests per window.
type rateServer struct {
	world    World
	random   *rand.Rand
	limiters []limiter // one for each quota
}

func (s *rateServer) handle(request *http.Request, now time.Time) (answer, bool) {
	// Errors come from a gateway in front of the limiter. They use no quota, and so do
	// not change the ideal time.
	if s.random.Float64() < s.world.ErrorRate {
		return answer{status: pick(s.random, http.StatusBadGateway, http.StatusServiceUnavailable)}, false
	}
	l := s.limiters[s.world.quotaOf(request.URL.Path)]
	accepted := l.take(now)
	if accepted {
		return s.world.acceptance(l.state(now), now), false
	}
	return s.world.refusal(l.state(now), now), true
}

func (s *rateServer) idealTime(quota, count int, start time.Time) time.Duration {
	w := s.world
	var spacing time.Duration
	if w.sequential {
		spacing = w.roundTrip() / time.Duration(w.Workers)
	}
	oneWay := meanLegsOneWay * w.Leg
	unused := w.algorithm(w.limits()[quota], w.Window)
	last := lastAcceptance(unused, count, start.Add(oneWay), spacing)
	return last.Sub(start) + w.Work + oneWay
}

// A cappedServer limits the requests that it works on at once.
type cappedServer struct {
	world  World
	random *rand.Rand
	ends   []time.Time // of the work in progress
}

func (s *cappedServer) handle(_ *http.Request, now time.Time) (answer, bool) {
	s.ends = slices.DeleteFunc(s.ends, func(end time.Time) bool { return !end.After(now) })
	if len(s.ends) < s.world.Limit {
		work := around(s.random, s.world.Work)
		s.ends = append(s.ends, now.Add(work))
		return success(work), false
	}
	if s.world.Tells == Only503 {
		return answer{status: http.StatusServiceUnavailable}, true
	}
	return answer{status: http.StatusTooManyRequests}, true
}

// idealTime is that of a client that knows the cap and keeps that many requests in
// flight. It cannot foresee when work will end, so each request also takes a round trip.
func (s *cappedServer) idealTime(_, count int, _ time.Time) time.Duration {
	w := s.world
	random := newRandom(w.Seed, serverStream) // draws the same work as handle did
	busyUntil := make([]time.Duration, w.Limit)
	for range count {
		firstFree := slices.Index(busyUntil, slices.Min(busyUntil))
		busyUntil[firstFree] += around(random, w.Work) + w.roundTrip()
	}
	return slices.Max(busyUntil)
}
