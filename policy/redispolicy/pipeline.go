package redispolicy

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxBatch keeps a batch short enough that its grants are still usable when they arrive.
	maxBatch = 256

	// manyKeys is the number of calls at once from which a process counts as having many active
	// keys, such as one for each tenant. Calls then wait for each other, so it pays to put some
	// first and to leave some out.
	manyKeys = 32

	// batchTimeout is the deadline of a batch's context. By default go-redis applies that to dials
	// and retries but not to reads, so a batch that is still running at abandonAfter is abandoned.
	// The gap lets go-redis return its own, more telling, error first.
	batchTimeout = 2 * time.Second
	abandonAfter = batchTimeout + batchTimeout/4
)

var errNoReply = fmt.Errorf("no answer in %v", abandonAfter)

// pipeline sends members' calls to the server, one batch in each round trip. It has a goroutine
// only while it has work.
type pipeline struct {
	client redis.UniversalClient

	// mu guards the fields below. Members hold their own lock when they take it, so it is never
	// held while a member's lock is taken.
	mu      sync.Mutex
	urgent  []*member // are waiting to call, and go first
	normal  []*member // are waiting to call
	running bool      // a goroutine is sending batches
}

// add has a member's call sent in one of the next batches.
//
// An urgent call is for a quota that many jobs wait for, such as a global limit above thousands of
// tenants' keys. If it waited behind the tenants' calls, their grants would expire before it returned.
func (p *pipeline) add(m *member, urgent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if urgent {
		p.urgent = append(p.urgent, m)
	} else {
		p.normal = append(p.normal, m)
	}
	if !p.running {
		p.running = true
		go p.run()
	}
}

// run sends batches until no member is waiting to call, or a batch has to be abandoned.
func (p *pipeline) run() {
	for {
		calls := p.nextBatch()
		if len(calls) == 0 {
			return
		}
		watchdog := time.AfterFunc(abandonAfter, func() { p.abandon(calls) })
		results := p.send(calls)
		abandoned := !watchdog.Stop()
		if abandoned {
			return
		}
		for i, c := range calls {
			r, err := parseReply(results[i], len(c.Counters))
			c.member.finishCall(c, r, err)
		}
	}
}

// nextBatch begins the calls of the next batch. If there are none, the pipeline has stopped.
//
// A job under several shared policies queues a call for each, all under one lock. Beginning the
// first call waits for that lock, so the others are queued by then and go in the same batch.
func (p *pipeline) nextBatch() (calls []*call) {
	for len(calls) < maxBatch {
		m, behind := p.pop(len(calls) > 0)
		if m == nil {
			break
		}
		amongManyKeys := len(calls)+behind >= manyKeys
		calls = append(calls, m.beginCall(amongManyKeys))
	}
	return calls
}

// pop removes the member whose call goes next, and returns it with the number still waiting. If
// none is waiting it returns nil, and marks the pipeline as stopped unless it has a batch to send.
func (p *pipeline) pop(hasBatch bool) (m *member, behind int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.urgent) > 0:
		m, p.urgent = p.urgent[0], p.urgent[1:]
	case len(p.normal) > 0:
		m, p.normal = p.normal[0], p.normal[1:]
	default:
		p.urgent, p.normal = nil, nil // Their arrays would keep the members alive.
		p.running = hasBatch
	}
	return m, len(p.urgent) + len(p.normal)
}

// abandon fails the calls of a batch that hangs, and frees the pipeline for a new goroutine.
// The members that waited behind the batch would meet the same server, so their calls fail too.
func (p *pipeline) abandon(calls []*call) {
	p.mu.Lock()
	behind := slices.Concat(p.urgent, p.normal)
	p.urgent, p.normal = nil, nil
	p.running = false
	p.mu.Unlock()

	for _, m := range behind {
		calls = append(calls, m.beginCall(false))
	}
	for _, c := range calls {
		c.member.finishCall(c, nil, errNoReply)
	}
}

// send runs the script for each call, and returns the results in the same order.
func (p *pipeline) send(calls []*call) []*redis.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	results := make([]*redis.Cmd, len(calls))
	pipe := p.client.Pipeline()
	for i, c := range calls {
		results[i] = script().EvalSha(ctx, pipe, []string{c.member.key}, &c.callArgs)
	}
	_, _ = pipe.Exec(ctx) // Each result holds its own error.

	// A server that has not cached the script needs its text. An empty pipeline sends nothing.
	for i, c := range calls {
		if redis.HasErrorPrefix(results[i].Err(), "NOSCRIPT") {
			results[i] = script().Eval(ctx, pipe, []string{c.member.key}, &c.callArgs)
		}
	}
	_, _ = pipe.Exec(ctx)
	return results
}
