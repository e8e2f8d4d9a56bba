package arena

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A Kind is a family of worlds whose servers limit in the same way.
type Kind struct {
	Name string
	// shape turns a world with only its basics drawn into one of this kind.
	shape func(w *World, r *rand.Rand)
}

// Algorithms are the six that common middleware uses.
var Algorithms = slices.Concat([]Kind{
	{"fixed", uses(fixedWindows(onDemand))},
	{"aligned", uses(fixedWindows(onClock))},
	{"rolling", uses(newRollingLog)},
	{"sliding", uses(newSlidingEstimate)},
}, Buckets)

// Buckets are the last two of [Algorithms], and the ones that real servers pair with [Only503].
var Buckets = []Kind{
	{"bucket", uses(newBucket)},
	{"shallow", uses(newShallowBucket)},
}

// MoreAlgorithms are rarer. They show whether a client has merely learned [Algorithms].
var MoreAlgorithms = []Kind{
	{"stepped", refillsInSteps},
	{"slots", countsInSlots},
	{"grid", uses(fixedWindows(onFirstRequest))},
	{"refusals count", uses(countsRefusals)},
	{"whole-window wait", uses(asksForWholeWindow)},
	{"stacked", stacksTwoLimits},
	{"doubles", scalesMidway(2)},
	{"halves", scalesMidway(0.5)},
	{"lockout", locksOut},
	{"costly", chargesUnits},
}

// KindNamed returns the kind that has a name, from any list. It panics if there is none.
func KindNamed(name string) Kind {
	for _, kind := range slices.Concat(Algorithms, MoreAlgorithms, Conditions, RouteQuotas, ConcurrencyCaps) {
		if kind.Name == name {
			return kind
		}
	}
	panic(fmt.Sprintf("arena: no kind is named %q", name))
}

func uses(a algorithm) func(*World, *rand.Rand) {
	return func(w *World, _ *rand.Rand) { w.algorithm = a }
}

// useAnyAlgorithm gives a world one of Algorithms, for kinds that are about something else.
func useAnyAlgorithm(w *World, r *rand.Rand) {
	kind := pick(r, Algorithms...)
	kind.shape(w, r)
	w.note("%s", kind.Name)
}

func refillsInSteps(w *World, r *rand.Rand) {
	const minStep = 2
	step := between(r, minStep, w.Limit/2)
	w.note("%d at a time", step)
	w.algorithm = func(limit int, window time.Duration) limiter {
		return newSteppedBucket(limit, window, step)
	}
}

func countsInSlots(w *World, r *rand.Rand) {
	slots := pick(r, 2, 4, 5, 10, 20) // each divides any window exactly
	w.note("%d slots", slots)
	w.algorithm = func(limit int, window time.Duration) limiter {
		return &rollingLog{limit: limit, window: window, slot: window / time.Duration(slots)}
	}
}

// countsRefusals is like haproxy: a client that keeps trying is never let in again.
func countsRefusals(limit int, window time.Duration) limiter {
	return &slidingEstimate{limit: limit, window: window, countsRefusals: true}
}

// asksForWholeWindow is like httprate, whose Retry-After is usually far too long.
func asksForWholeWindow(limit int, window time.Duration) limiter {
	return &slidingEstimate{limit: limit, window: window, retryAfter: window}
}

// stacksTwoLimits adds a short limit that allows twice the long one's rate, so that
// each binds for about half of every long window.
func stacksTwoLimits(w *World, r *rand.Rand) {
	const burstFactor = 2
	parts := pick(r, 4, 5, 10)
	shortLimit := max(burstFactor*w.Limit/parts, 1)
	shortWindow := w.Window / time.Duration(parts)
	w.note("and %d per %v", shortLimit, shortWindow)
	w.algorithm = func(limit int, window time.Duration) limiter {
		return &stackedLimit{
			short: &fixedWindow{limit: shortLimit, window: shortWindow, anchor: onClock},
			long:  &fixedWindow{limit: limit, window: window},
		}
	}
}

func scalesMidway(factor float64) func(*World, *rand.Rand) {
	return func(w *World, r *rand.Rand) {
		start := pick(r, onDemand, onClock)
		midway := w.Batch / 2
		w.algorithm = func(limit int, window time.Duration) limiter {
			return &changingLimit{
				fixedWindow: fixedWindow{limit: limit, window: window, anchor: start},
				newLimit:    int(factor * float64(limit)),
				untilChange: midway,
			}
		}
	}
}

func locksOut(w *World, r *rand.Rand) {
	const (
		minWindows = 3
		maxWindows = 40
		maxPenalty = time.Hour // a client may refuse to wait much longer
		// A client that is told nothing can find the limit only by overrunning it, so
		// the timeout leaves room for a few penalties.
		amplePenalties = 4
	)
	penalty := time.Duration(between(r, minWindows, maxWindows)) * w.Window
	penalty = min(penalty, max(maxPenalty, w.Window))
	w.note("locked for %v", penalty)
	w.setTimeout(w.Timeout + amplePenalties*penalty)
	w.algorithm = func(limit int, window time.Duration) limiter {
		return &lockout{limiter: newRollingLog(limit, window), penalty: penalty}
	}
}

func chargesUnits(w *World, r *rand.Rand) {
	const (
		minCost = 2
		maxCost = 100
	)
	useAnyAlgorithm(w, r)
	inRequests := w.algorithm
	cost := between(r, minCost, maxCost+1)
	spare := r.IntN(cost)
	w.note("%d units each", cost)
	w.algorithm = func(limit int, window time.Duration) limiter {
		return &costlyLimit{limiter: inRequests(limit, window), cost: cost, spare: spare}
	}
}
