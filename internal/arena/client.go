package arena

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// workerPool is the number of workers of a caller that bounds its own concurrency.
const workerPool = 64

// A Client wraps a transport in the code under test.
type Client func(base http.RoundTripper) http.RoundTripper

// Plain is the client that adds nothing to its transport.
func Plain(base http.RoundTripper) http.RoundTripper {
	return base
}

// A call is one GET that a caller wants made.
type call struct {
	path    string
	token   string        // the caller's credential, if any
	timeout time.Duration // 0 for no deadline

	// Only troubles use these.
	due       time.Duration // since the world began
	bystander bool
}

// send makes the call, and reports whether it ended in a 200.
func (c call) send(transport http.RoundTripper) bool {
	ctx := context.Background()
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+Host+c.path, nil)
	if err != nil {
		panic(err) // the arena made up a bad path
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode == http.StatusOK
}

// runBatch has workers take the items from 0 to size-1 in order, and waits for them all.
func runBatch(size, workers int, do func(worker, item int)) {
	var taken atomic.Int64
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for {
				item := int(taken.Add(1)) - 1
				if item >= size {
					return
				}
				do(worker, item)
			}
		})
	}
	group.Wait()
}
