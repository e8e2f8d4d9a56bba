// Package slowserver simulates a server that slows down under load and never refuses, and clients
// that have more work for it than it can do. Tests and bench/adaptive use it to judge a gate.
//
// A run is one goroutine that sleeps from each event to the next, so it belongs in a synctest bubble.
package slowserver

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/policy"
)

// Server has workers that take requests from one queue, oldest first.
type Server struct {
	Workers int
	Service Times // how long a worker takes over a request

	Others int  // requests that other clients keep at the server, whatever happens
	Sheds  bool // whether a request that finds every worker busy fails

	// These shares of the requests fail whatever the load, and take no worker.
	ErrorShare float64 // with an error
	DeadShare  float64 // with no answer, so the world needs a Timeout

	ErrorTime time.Duration // how long an error takes to come back, if that is over a millisecond
}

// Times draws a service time.
type Times func(*rand.Rand) time.Duration

// Jittered returns log-normal times with the given mean. sigma is the standard deviation of
// their logarithm: 0 is constant, and 1 is heavy-tailed.
func Jittered(mean time.Duration, sigma float64) Times {
	return func(random *rand.Rand) time.Duration {
		return time.Duration(float64(mean) * math.Exp(sigma*random.NormFloat64()-sigma*sigma/2))
	}
}

// Mixed returns the times of two routes, of which the slow one has a share of the requests.
func Mixed(fast, slow Times, slowShare float64) Times {
	return func(random *rand.Rand) time.Duration {
		if random.Float64() < slowShare {
			return slow(random)
		}
		return fast(random)
	}
}

// LLM returns heavy-tailed times of between 0.5 and 60 s.
func LLM(random *rand.Rand) time.Duration {
	return min(max(Jittered(7*time.Second, 1.1)(random), time.Second/2), time.Minute)
}

// World is a server and the work that there is for it.
type World struct {
	Server
	Later *Server // what the server becomes after half of the jobs, if it changes

	// From OutageAt, and for as long as Outage, every request fails: with no answer if the server
	// has a DeadShare, and otherwise with an error.
	OutageAt, Outage time.Duration

	Jobs    int
	Timeout time.Duration // after which a job gives up, though the server works on; 0 for none
	Seed    uint64
}

// Gate is a client's gate. It returns nil if a job may not start now, and otherwise what to call
// when the job ends.
type Gate func() (finish func(error))

// Through returns the gate of a client that has a limiter with one policy.
func Through(p policy.Policy) Gate {
	limiter := policy.NewLimiter(p)
	return func() func(error) {
		held, err := limiter.TryReserve()
		if err != nil {
			return nil
		}
		return held.Finish
	}
}

// Result is how the jobs fared.
type Result struct {
	// Busy is the share of the server's capacity that went on jobs that succeeded, up to the
	// start of the last job. After that no gate can keep the server busy.
	Busy float64

	// Latency leaves out the wait at the gate. Slowdown is its mean, over what that would be with no queue.
	P99      time.Duration
	Slowdown float64

	Failed int
}

// errBroken is the error of a request that fails before its timeout.
var errBroken = errors.New("the server failed")

// request is a job's, or another client's if finish is nil.
type request struct {
	finish  func(error)
	sent    time.Duration
	service time.Duration
	over    bool // whether its job has ended
}

// run is a world in motion. Times count from its start.
type run struct {
	World
	gates  []Gate
	random *rand.Rand
	now    time.Duration
	events events

	queue           []*request
	working, others int
	started         int

	latencies        []time.Duration
	failed           int
	service          time.Duration // drawn for all the jobs that reached the queue
	capacity, useful float64       // in workers times seconds, up to the start of the last job
	wanted           int           // workers that are serving a job which has not given up
}

// Run sends the world's jobs through the gates, each of which is a client of its own.
func (w World) Run(gates ...Gate) Result {
	r := &run{World: w, gates: gates, random: rand.New(rand.NewPCG(w.Seed, 0))}
	r.send()
	for len(r.latencies) < w.Jobs {
		next := heap.Pop(&r.events).(event)
		r.advanceTo(next.at)
		next.do()
		r.send()
	}
	return r.result()
}

func (r *run) advanceTo(at time.Duration) {
	if r.started < r.Jobs {
		r.capacity += float64(r.Workers) * (at - r.now).Seconds()
		r.useful += float64(r.wanted) * (at - r.now).Seconds()
	}
	time.Sleep(at - r.now)
	r.now = at
}

// send starts all the requests that can start, and gives work to the idle workers.
func (r *run) send() {
	for r.others < r.Others {
		r.others++
		r.queue = append(r.queue, &request{service: r.Service(r.random)})
	}
	for _, gate := range r.gates {
		r.sendThrough(gate)
	}
	for r.working < r.Workers && len(r.queue) > 0 {
		r.serve(r.queue[0])
		r.queue = r.queue[1:]
	}
}

func (r *run) sendThrough(gate Gate) {
	for r.started < r.Jobs {
		q := &request{finish: gate(), sent: r.now, service: r.Service(r.random)}
		if q.finish == nil {
			return
		}
		r.started++
		if r.Later != nil && r.started == r.Jobs/2 {
			r.Server = *r.Later
		}
		r.receive(q)
	}
}

// receive queues a job's request, or arranges for it to fail.
func (r *run) receive(q *request) {
	luck := r.random.Float64()
	down := r.now >= r.OutageAt && r.now < r.OutageAt+r.Outage
	full := r.Sheds && r.working+len(r.queue) >= r.Workers
	switch {
	case luck < r.DeadShare, down && r.DeadShare > 0: // only the timeout ends it
	case luck < r.DeadShare+r.ErrorShare, down, full:
		r.after(max(r.ErrorTime, time.Millisecond), func() { r.end(q, errBroken) })
		return
	default:
		r.queue = append(r.queue, q)
		r.service += q.service
	}
	if r.Timeout > 0 {
		r.after(r.Timeout, func() { r.end(q, context.DeadlineExceeded) })
	}
}

func (r *run) serve(q *request) {
	inTime := r.Timeout == 0 || r.now+q.service < q.sent+r.Timeout
	wanted := 0
	if q.finish != nil && inTime {
		wanted = 1
	}
	r.working++
	r.wanted += wanted
	r.after(q.service, func() {
		r.working--
		r.wanted -= wanted
		if q.finish == nil {
			r.others--
		} else {
			r.end(q, nil)
		}
	})
}

func (r *run) end(q *request, err error) {
	if q.over {
		return
	}
	q.over = true
	q.finish(err)
	r.latencies = append(r.latencies, r.now-q.sent)
	if err != nil {
		r.failed++
	}
}

func (r *run) result() Result {
	slices.Sort(r.latencies)
	var sum time.Duration
	for _, latency := range r.latencies {
		sum += latency
	}
	return Result{
		Busy:     r.useful / r.capacity,
		P99:      r.latencies[len(r.latencies)*99/100],
		Slowdown: sum.Seconds() / r.service.Seconds(),
		Failed:   r.failed,
	}
}

func (r *run) after(d time.Duration, do func()) { heap.Push(&r.events, event{r.now + d, do}) }

type event struct {
	at time.Duration
	do func()
}

// events is a heap, earliest first.
type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
