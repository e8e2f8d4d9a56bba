package arena

import (
	"net/http"
	"slices"
	"time"
)

// Host is the name of every world's server.
const Host = "api.test"

// PoolCredentials are the values of Authorization that a world with a pool accepts. Their quotas are in
// the ratio 1:3:10, in an order that the world's seed picks.
var PoolCredentials = []string{"Bearer first", "Bearer second", "Bearer third"}

var poolRatios = []int{1, 3, 10}

// WithPool returns the world with a quota for each of [PoolCredentials], the largest of which is about
// its limit. The callers send no credential, so the client must add one. If revokes is set, one
// credential gets a 401 from halfway through the ideal time. The world must be of [Algorithms].
func (w World) WithPool(revokes bool) World {
	unit := max(w.Limit/slices.Max(poolRatios), 1)
	w.poolLimits = nil
	total := 0
	for i := range poolRatios {
		limit := unit * poolRatios[(i+int(w.Seed))%len(poolRatios)]
		w.poolLimits = append(w.poolLimits, limit)
		total += limit
	}
	allAtOnce := w.Workers == w.Batch
	w.setLimit(total)
	if allAtOnce {
		w.Workers = w.Batch
	}
	w.notes = slices.Clone(w.notes)
	w.note("as %v", w.poolLimits)
	w.revokes = revokes
	if revokes {
		w.note("the first revoked")
	}
	return w
}

// A poolServer has a quota for each credential.
type poolServer struct {
	world     World
	limiters  []limiter
	revokedAt time.Time // of the first credential, if the world revokes it
}

func (w World) newPoolServer() *poolServer {
	s := &poolServer{world: w, limiters: w.poolLimiters()}
	if w.revokes {
		now := time.Now()
		s.revokedAt = now.Add(s.idealTime(0, w.Batch, now) / 2)
	}
	return s
}

func (w World) poolLimiters() (limiters []limiter) {
	for _, limit := range w.poolLimits {
		limiters = append(limiters, w.algorithm(limit, w.Window))
	}
	return limiters
}

func (s *poolServer) isRevoked(credential int, now time.Time) bool {
	return credential == 0 && !s.revokedAt.IsZero() && !now.Before(s.revokedAt)
}

func (s *poolServer) handle(request *http.Request, now time.Time) (answer, bool) {
	credential := slices.Index(PoolCredentials, request.Header.Get("Authorization"))
	if credential < 0 || s.isRevoked(credential, now) {
		return answer{status: http.StatusUnauthorized}, false
	}
	l := s.limiters[credential]
	accepted := l.take(now)
	if accepted {
		return s.world.acceptance(l.state(now), now), false
	}
	return s.world.refusal(l.state(now), now), true
}

// idealTime is that of a client that gives each request to the credential which can accept it first.
func (s *poolServer) idealTime(_, count int, start time.Time) time.Duration {
	oneWay := meanLegsOneWay * s.world.Leg
	limiters := s.world.poolLimiters()
	last := start.Add(oneWay)
	for range count {
		var first limiter
		var soonest time.Time
		for credential, l := range limiters {
			next := l.state(last).next
			if !s.isRevoked(credential, next) && (first == nil || next.Before(soonest)) {
				first, soonest = l, next
			}
		}
		last = lastAcceptance(first, 1, soonest, 0)
	}
	return last.Sub(start) + s.world.Work + oneWay
}
