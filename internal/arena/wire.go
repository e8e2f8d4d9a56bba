package arena

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/fakeapi"
)

const (
	minLeg = 2 * time.Millisecond
	maxLeg = 30 * time.Millisecond

	// A message takes one to three legs.
	meanLegsOneWay    = 2
	meanLegsRoundTrip = 2 * meanLegsOneWay
)

// An answer is what a server does with a request.
type answer struct {
	status int
	header http.Header
	work   time.Duration // how long the server takes to answer
	err    error         // if set, the client gets this in place of a response
}

func success(work time.Duration) answer {
	return answer{status: http.StatusOK, work: work}
}

// A handler answers a request that arrives at now. It must not block.
type handler func(request *http.Request, now time.Time) answer

// A wire is the transport that a client wraps: a network with a handler at its far end.
type wire struct {
	leg time.Duration

	mu     sync.Mutex // guards jitter and calls of handle, so handlers need no lock
	jitter *rand.Rand
	handle handler
}

func newWire(leg time.Duration, handle handler) *wire {
	return &wire{leg: leg, jitter: newRandom(uint64(leg), jitterStream), handle: handle}
}

func (w *wire) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		defer request.Body.Close()
	}
	err := fakeapi.Sleep(request.Context(), w.travelTime())
	if err != nil {
		return nil, err
	}
	reply := w.deliver(request)
	err = fakeapi.Sleep(request.Context(), reply.work+w.travelTime())
	if err != nil {
		return nil, err
	}
	if reply.err != nil {
		return nil, reply.err
	}
	return &http.Response{StatusCode: reply.status, Header: reply.header, Body: http.NoBody, Request: request}, nil
}

// travelTime draws from one to three legs.
func (w *wire) travelTime() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.leg + time.Duration(w.jitter.Int64N(int64(2*w.leg)))
}

// deliver hands a request to the handler, and dates the answer if the handler did not.
func (w *wire) deliver(request *http.Request) answer {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	reply := w.handle(request, now)
	if reply.header == nil {
		reply.header = http.Header{}
	}
	if reply.header.Get("Date") == "" {
		reply.header.Set("Date", httpDate(now.Add(reply.work)))
	}
	return reply
}

func httpDate(t time.Time) string {
	return t.UTC().Format(http.TimeFormat)
}
