package arena

import (
	"math/rand/v2"
	"time"
)

// Conditions put one of [Algorithms] in circumstances that make it harder to learn.
var Conditions = []Kind{
	{"slow answers", answersSlowly},
	{"sequential", hasOneWorker},
	{"random errors", failsAtRandom},
	{"few routes", sharesLimitAmongRoutes},
	{"word paths", sharesLimitAmongWords},
}

// RouteQuotas give each of 2 to 5 routes a quota that no header names. The ideal time is
// the slowest route's, and [Score.QuickestShare] shows whether the others waited for it.
var RouteQuotas = []Kind{
	{"equal routes", limitsEachRoute(1, 1)},
	{"unequal routes", limitsEachRoute(1.5, 3)},
}

// ConcurrencyCaps limit the requests in progress, and not their rate. A refusal is a bare
// 503 under [Only503], and a bare 429 under any other [Tells].
var ConcurrencyCaps = []Kind{
	{"concurrency", capsConcurrency},
}

// answersSlowly makes accepted requests take seconds, while refusals come back at once.
func answersSlowly(w *World, r *rand.Rand) {
	useAnyAlgorithm(w, r)
	w.Work = between(r, time.Second, 10*time.Second).Round(time.Millisecond)
	w.note("work %v", w.Work)
	w.setTimeout(w.Timeout + w.Work)
	w.Workers = w.Batch // or the workers would bind before the limit did
}

func hasOneWorker(w *World, r *rand.Rand) {
	useAnyAlgorithm(w, r)
	w.sequential = true
	w.Workers = w.Clients
	// The limit has to bind, so it is at most half of what one worker could send.
	unhindered := int(w.Window / w.roundTrip())
	w.setLimit(min(w.Limit, unhindered/2))
}

func failsAtRandom(w *World, r *rand.Rand) {
	useAnyAlgorithm(w, r)
	w.ErrorRate = between(r, 0.01, 0.03)
	w.note("%.1f%% errors", percent*w.ErrorRate)
}

func sharesLimitAmongRoutes(w *World, r *rand.Rand) {
	useAnyAlgorithm(w, r)
	w.note("%d routes", len(routeNames))
	spreadOverRoutes(w, len(routeNames))
}

func sharesLimitAmongWords(w *World, r *rand.Rand) {
	useAnyAlgorithm(w, r)
	w.path = wordPath
}

// spreadOverRoutes deals the items to the routes in turn. Workers are dealt to clients in
// turn too, so each route takes a run of items, lest a client meet only one route.
func spreadOverRoutes(w *World, routes int) {
	run := w.Clients
	w.path = func(item int) string { return routePath(item/run%routes, item) }
}

// limitsEachRoute gives one route the world's limit, and each of the others from low to
// high times as much. All routes get the same number of requests.
func limitsEachRoute(low, high float64) func(*World, *rand.Rand) {
	const minRoutes = 2
	return func(w *World, r *rand.Rand) {
		useAnyAlgorithm(w, r)
		routes := minRoutes + r.IntN(len(routeNames)-minRoutes+1)
		w.setLimit(max(w.Limit/routes, minLimit)) // keeps the whole batch near the usual size
		w.Batch *= routes
		w.Workers = w.Batch // or all of them would end up waiting for the slowest route
		for range routes {
			w.routeLimits = append(w.routeLimits, int(between(r, low, high)*float64(w.Limit)))
		}
		w.routeLimits[r.IntN(routes)] = w.Limit
		w.note("by route %v", w.routeLimits)
		spreadOverRoutes(w, routes)
	}
}

func capsConcurrency(w *World, r *rand.Rand) {
	const (
		minCap = 2
		maxCap = 50
		// A round is as many requests as the cap. There are more rounds than a rate limit
		// has windows, so that the uneven end of the batch counts for little.
		minRounds   = 20
		maxRounds   = 30
		ampleRounds = 120
	)
	pooled := w.Workers < w.Batch
	w.Window = 0
	w.Skew = 0
	w.Limit = between(r, minCap, maxCap+1)
	w.Work = between(r, 200*time.Millisecond, 10*time.Second).Round(time.Millisecond)
	w.note("work %v", w.Work)
	w.Batch = between(r, minRounds*w.Limit, maxRounds*w.Limit)
	w.setTimeout(ampleRounds * (w.Work + w.roundTrip()).Round(time.Millisecond))
	if !pooled {
		w.Workers = w.Batch
	}
}
