package arena

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	minLimit = 10 // for each independent client
	maxLimit = 400
	// maxPerLeg bounds the rate, or jitter alone would overrun a shallow bucket.
	maxPerLeg = 3

	// A batch is this many windows' worth of requests.
	minBatchWindows = 8
	maxBatchWindows = 12
	// ampleWindows is a timeout that only a very slow client reaches.
	ampleWindows = 40

	// One world in oddityOdds has a window of an odd length, one a skewed clock, and one
	// a pool of workers.
	oddityOdds    = 4
	oddWindowUnit = 100 * time.Millisecond
	skewRange     = 2 * time.Minute // centered on zero
)

// windowSeconds are the usual windows, repeated to make the common ones likelier.
var windowSeconds = []int{2, 3, 5, 10, 10, 30, 60, 60, 60, 300, 900, 3600}

// A World is a server, a network and a batch of requests. Make one with [NewWorld].
type World struct {
	Seed  uint64
	Kind  Kind
	Tells Tells

	Limit     int           // requests per window, or at once under a cap on concurrency
	Window    time.Duration // 0 under a cap on concurrency
	Work      time.Duration // the mean time that the server spends on an accepted request
	ErrorRate float64       // the fraction of requests that meet a random 502 or 503
	Skew      time.Duration // how far the server's clock is ahead
	Leg       time.Duration

	Batch   int           // requests in all
	Workers int           // requests that the callers make at once
	Timeout time.Duration // for each request; 0 for none
	Clients int           // independent instances of the client, which divide the workers

	// The kind sets these.
	algorithm   algorithm
	routeLimits []int // one for each route, if routes have quotas of their own
	path        func(item int) string
	sequential  bool     // each client has one worker, so round trips slow even the ideal one
	notes       []string // what the kind drew, for String

	// WithPool sets these.
	poolLimits []int // one for each credential
	revokes    bool
}

// NewWorld returns the world of a seed. Unless its kind says otherwise, it has a limit of
// 10 to 400 in about 2 s to an hour, and a mean round trip of 8 to 120 ms.
func NewWorld(seed uint64, kind Kind, tells Tells, clients int) World {
	w := World{Seed: seed, Kind: kind, Tells: tells, Clients: clients, path: itemPath}
	w.drawBasics(newRandom(seed, worldStream))
	kind.shape(&w, newRandom(seed, kindStream))
	return w
}

// drawBasics draws what worlds of every kind have.
func (w *World) drawBasics(r *rand.Rand) {
	w.Limit = between(r, minLimit*w.Clients, maxLimit)
	w.Window = time.Duration(pick(r, windowSeconds...)) * time.Second
	w.Leg = between(r, minLeg, maxLeg)
	w.Limit = min(w.Limit, int(maxPerLeg*w.Window/w.Leg))
	w.Batch = between(r, minBatchWindows*w.Limit, maxBatchWindows*w.Limit)
	w.Workers = w.Batch
	if oneIn(r, oddityOdds) {
		w.Window = between(r, w.Window*2/3, w.Window).Round(oddWindowUnit)
	}
	if oneIn(r, oddityOdds) {
		w.Skew = time.Duration((r.Float64() - 0.5) * float64(skewRange))
	}
	if oneIn(r, oddityOdds) {
		w.Workers = workerPool
	}
	if oneIn(r, 2) {
		w.Timeout = ampleWindows * w.Window
	}
}

// setLimit changes the limit, and keeps the batch the same number of windows' worth.
func (w *World) setLimit(limit int) {
	w.Batch = w.Batch * limit / w.Limit
	w.Limit = limit
}

// setTimeout changes the timeout, unless the world is one without deadlines.
func (w *World) setTimeout(timeout time.Duration) {
	if w.Timeout > 0 {
		w.Timeout = timeout
	}
}

func (w *World) note(format string, args ...any) {
	w.notes = append(w.notes, fmt.Sprintf(format, args...))
}

func (w World) roundTrip() time.Duration {
	return meanLegsRoundTrip * w.Leg
}

// String describes the world, beginning with what [NewWorld] needs to make it again.
func (w World) String() string {
	limit := fmt.Sprintf("%d per %v", w.Limit, w.Window)
	if w.Window == 0 {
		limit = fmt.Sprintf("%d at once", w.Limit)
	}
	server := strings.Join(append([]string{limit}, w.notes...), ", ")
	return fmt.Sprintf("seed %d, %q, %s, %d clients: %s, leg %v, skew %v, %d requests, %d workers, timeout %v",
		w.Seed, w.Kind.Name, w.Tells, w.Clients, server,
		w.Leg.Round(time.Millisecond), w.Skew.Round(time.Millisecond), w.Batch, w.Workers, w.Timeout)
}
