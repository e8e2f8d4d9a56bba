package arena

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

// hugeLimit is a quota that no trouble's traffic comes near.
const hugeLimit = 100_000

// A Trouble is a family of worlds in which something other than the host's quota goes wrong.
type Trouble struct {
	Name string
	// draw must depend on nothing but its arguments, since two clients play the result.
	draw func(r *rand.Rand, start time.Time) scenario
}

// A scenario is one world of a trouble: a server and the calls that it gets.
type scenario struct {
	calls   []call // in the order in which they are due
	handle  handler
	workers int // if not 0, the calls are all due at once and this many workers share them
}

// TroubleNamed returns the trouble that has a name, from any list. It panics if there is none.
func TroubleNamed(name string) Trouble {
	for _, trouble := range slices.Concat(Troubles, MoreTroubles) {
		if trouble.Name == name {
			return trouble
		}
	}
	panic(fmt.Sprintf("arena: no trouble is named %q", name))
}

// An Outcome is how one client fared in one world of a trouble.
type Outcome struct {
	Calls  int
	Served int // calls that ended in a 200
	Sent   int // requests that reached the server, retries included
	// Latency is the time within which nine bystanders in ten ended. It runs from when a
	// call was due, so it includes any wait for a worker.
	Latency time.Duration
}

// String gives the outcome on one line.
func (o Outcome) String() string {
	return fmt.Sprintf("served %d of %d, sent %d, latency %v", o.Served, o.Calls, o.Sent, o.Latency.Round(time.Millisecond))
}

// Play makes the calls of a seed's world through a client. If the seed is even, the server
// reports a daily quota that never binds, since clients act differently once they see one.
func (tr Trouble) Play(t *testing.T, client Client, seed uint64) Outcome {
	var outcome Outcome
	onVirtualTime(t, seed, func() {
		r := newRandom(seed, troubleStream)
		start := time.Now()
		leg := between(r, minLeg, maxLeg)
		world := tr.draw(r, start)
		reportsQuota := seed%2 == 0
		tomorrow := unixSeconds(start.Add(24 * time.Hour))
		sent := 0
		network := newWire(leg, func(request *http.Request, now time.Time) answer {
			sent++
			reply := world.handle(request, now)
			if reportsQuota && reply.status == http.StatusOK && reply.header == nil {
				reply.header = countHeaders(hugeLimit, hugeLimit-sent, tomorrow)
			}
			return reply
		})
		outcome = world.makeCalls(client(network), start)
		outcome.Sent = sent
	})
	return outcome
}

// makeCalls returns what the callers saw, which is all of an outcome but Sent.
func (s scenario) makeCalls(transport http.RoundTripper, start time.Time) Outcome {
	var mu sync.Mutex // guards outcome and latencies
	outcome := Outcome{Calls: len(s.calls)}
	var latencies []time.Duration
	s.dispatch(start, func(c call) {
		served := c.send(transport)
		mu.Lock()
		defer mu.Unlock()
		if served {
			outcome.Served++
		}
		if c.bystander {
			latencies = append(latencies, time.Since(start)-c.due)
		}
	})
	if len(latencies) > 0 {
		slices.Sort(latencies)
		outcome.Latency = latencies[len(latencies)*9/10]
	}
	return outcome
}

// dispatch begins each call when its time comes, and waits for them all.
func (s scenario) dispatch(start time.Time, do func(call)) {
	if s.workers > 0 {
		runBatch(len(s.calls), s.workers, func(_, item int) { do(s.calls[item]) })
		return
	}
	var group sync.WaitGroup
	for _, c := range s.calls {
		time.Sleep(time.Until(start.Add(c.due)))
		group.Go(func() { do(c) })
	}
	group.Wait()
}
