package scheduler

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/internal/list"
)

// completions hands one goroutine the results of many futures as they resolve, each with its key.
type completions[K, T any] struct {
	ctx      context.Context
	wait     *lend.Wait
	ownsJobs bool // whether nobody else holds the futures, so that it must see them end

	pending list.List[completion[K, T], pendingLinks[K, T]] // not yet yielded, oldest first
	count   int                                             // of those
	taken   []*completion[K, T]                             // resolved, and taken from arrived

	// The futures may belong to several schedulers, so their results meet under a lock of their own.
	mu      sync.Mutex
	arrived []*completion[K, T]
	bell    chan struct{} // has a token when arrived may have grown
}

// completion is one future, and listens to its job.
type completion[K, T any] struct {
	owner  *completions[K, T]
	links  list.Links[completion[K, T]]
	key    K
	future *Future[T] // nil once yielded
}

type pendingLinks[K, T any] struct{}

func (pendingLinks[K, T]) Links(e *completion[K, T]) *list.Links[completion[K, T]] { return &e.links }

func newCompletions[K, T any](ctx context.Context, ownsJobs bool) *completions[K, T] {
	return &completions[K, T]{ctx: ctx, wait: newWait(ctx), ownsJobs: ownsJobs, bell: make(chan struct{}, 1)}
}

func (c *completions[K, T]) add(key K, f *Future[T]) {
	e := &completion[K, T]{owner: c, key: key, future: f}
	c.pending.Push(e)
	c.count++
	// Awaiting a job from inside itself fails at once, so that result is ready too.
	awaitsItself := c.wait != nil && f.job.encloses(c.ctx)
	if awaitsItself || !f.job.listen(e) {
		c.taken = append(c.taken, e)
		return
	}
	c.wait.Add(lendJob{&f.job})
}

// jobChanged implements listener.
func (e *completion[K, T]) jobChanged(j *job) {
	if !j.Finished() {
		return
	}
	c := e.owner
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrived = append(c.arrived, e)
	if len(c.arrived) == 1 {
		select {
		case c.bell <- struct{}{}:
		default:
		}
	}
}

func (c *completions[K, T]) hasArrivals() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.arrived) > 0
}

// ready reports whether a result can be yielded without waiting. If so, it is the first in taken.
func (c *completions[K, T]) ready() bool {
	for {
		// A future that was yielded because the context ended may still arrive.
		for len(c.taken) > 0 && c.taken[0].future == nil {
			c.taken = c.taken[1:]
		}
		if len(c.taken) > 0 {
			return true
		}
		c.mu.Lock()
		c.taken = c.arrived
		c.arrived = nil
		c.mu.Unlock()
		if len(c.taken) == 0 {
			return false
		}
	}
}

// yieldAll yields every result that is pending, until yield returns false.
func (c *completions[K, T]) yieldAll(yield func(K, Result[T]) bool) {
	for more := true; more && c.count > 0; {
		more = c.yieldNext(yield)
	}
}

// yieldNext yields one result, which must be pending, and returns what yield does. Once the context
// has ended it waits for no more to arrive, and goes on oldest first.
func (c *completions[K, T]) yieldNext(yield func(K, Result[T]) bool) bool {
	for !c.ready() && c.ctx.Err() == nil {
		c.wait.Block(c.hasArrivals)
		select {
		case <-c.bell:
		case <-c.ctx.Done():
		}
		c.wait.Resume()
	}
	e := c.pending.Front()
	if c.ready() {
		e = c.taken[0]
	}
	f := c.remove(e)
	if c.ownsJobs {
		return yield(e.key, f.ownResultIn(c.ctx, c.wait))
	}
	return yield(e.key, f.result(c.ctx))
}

func (c *completions[K, T]) remove(e *completion[K, T]) *Future[T] {
	f := e.future
	f.job.unlisten(e)
	c.pending.Remove(e)
	c.count--
	e.future = nil
	return f
}

// abandon lets go of the futures that were not yielded. It goes newest first, so that no cancelled
// job makes way for the next.
func (c *completions[K, T]) abandon() {
	c.wait.End()
	for e := c.pending.Back(); e != nil; e = c.pending.Back() {
		f := c.remove(e)
		if c.ownsJobs {
			f.Cancel()
		}
	}
}

// listen adds a listener and returns true, unless the job has finished.
func (j *job) listen(l listener) bool {
	if j.Finished() {
		return false
	}
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if j.Finished() {
		return false
	}
	j.listenLocked(l)
	return true
}

func (j *job) unlisten(l listener) {
	if j.Finished() {
		return
	}
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	j.unlistenLocked(l)
}
