package report

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/admit"
)

// Waiting records are kept in pages and not in one slice. Push then never copies more
// than a page, which matters because its caller holds the scheduler's lock, and memory
// is freed page by page as the observer catches up.
const (
	pageSize = 1024

	// smallestPage holds the events of a job or so. Pages grow with the number of waiting
	// records, so an observer that keeps up does not cost a whole page for each event.
	smallestPage = 4
)

// Feed carries events to one observer, in order, without ever making the sender wait.
//
// The sender pushes a record, of type R, which is cheap to make. The feed's goroutine passes
// it to the observer. That goroutine exists only while records wait. A Feed is safe for
// concurrent use.
type Feed[R any] struct {
	limit   int
	observe func(record *R, dropped int)

	// newlyDropped counts the records dropped since the observer was last called.
	newlyDropped atomic.Int64

	mu      sync.Mutex    // guards the fields below
	pages   [][]R         // oldest first
	waiting int           // how many records the pages hold
	idle    chan struct{} // closed when the goroutine stops; nil while there is none
	losses  Losses
}

// NewFeed returns a feed in which up to limit records may wait. observe gets each record,
// and the number dropped since the one before. It may run the user's code: the feed
// survives its panics and its calls of runtime.Goexit.
func NewFeed[R any](limit int, observe func(record *R, dropped int)) *Feed[R] {
	return &Feed[R]{limit: limit, observe: observe}
}

// Push queues a copy of record, or drops it if the feed is full.
func (f *Feed[R]) Push(record *R) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting == f.limit {
		f.losses.Dropped++
		f.newlyDropped.Add(1)
		return
	}
	if len(f.pages) == 0 || len(f.pages[len(f.pages)-1]) == pageSize {
		f.pages = append(f.pages, make([]R, 0, min(f.waiting+smallestPage, pageSize)))
	}
	newest := &f.pages[len(f.pages)-1]
	*newest = append(*newest, *record)
	f.waiting++
	if f.idle == nil {
		f.idle = make(chan struct{})
		go f.deliver(nil)
	}
}

// Flush waits until the observer has caught up, or until ctx ends.
func (f *Feed[R]) Flush(ctx context.Context) error {
	f.mu.Lock()
	idle := f.idle
	f.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Losses is what has gone wrong in a feed so far.
type Losses struct {
	Dropped   uint64 // records that found the feed full
	Panics    uint64 // events on which the observer panicked
	LastPanic error  // the latest of those panics, with its stack, or nil
}

// Losses returns the feed's losses so far.
func (f *Feed[R]) Losses() Losses {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.losses
}

// deliver passes on the records in page, and then all that wait.
func (f *Feed[R]) deliver(page []R) {
	caughtUp := false
	defer func() {
		// If the observer ended this goroutine with runtime.Goexit, another takes over.
		if !caughtUp {
			go f.deliver(page)
		}
	}()
	for !caughtUp {
		for len(page) > 0 {
			record := &page[0]
			page = page[1:] // before the call, so that a successor does not repeat the record
			f.notify(record)
		}
		page = f.takePage()
		caughtUp = page == nil
	}
}

// notify calls the observer with one record.
func (f *Feed[R]) notify(record *R) {
	err := admit.Try(func() { f.observe(record, int(f.newlyDropped.Swap(0))) })
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.losses.Panics++
		f.losses.LastPanic = err
	}
}

// takePage removes and returns the oldest page. If there is none it returns nil and marks
// the feed idle, in the same hold of the lock, so that the next Push starts a goroutine.
func (f *Feed[R]) takePage() []R {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pages) == 0 {
		close(f.idle)
		f.idle = nil
		f.pages = nil
		return nil
	}
	page := f.pages[0]
	f.pages[0] = nil // lets the page be collected once it has been delivered
	f.pages = f.pages[1:]
	f.waiting -= len(page)
	return page
}
