package jobctx

import (
	"context"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
)

// Watcher tells its owner when the contexts of waiting jobs end. A million jobs are commonly
// submitted with one context, so those whose contexts would end together share one callback.
//
// Setting up a callback costs more than the rest of a job, and many jobs start before anything could end
// their context. So a job that would need a new one is at first only noted, until [Watcher.WatchNoted].
//
// The lock that it is made with guards it.
type Watcher[J Job] struct {
	lock    *admit.Lock
	owner   WatchOwner[J]
	watches list.Map[watchKey[J], *watch[J]]
	latest  *watch[J] // the last one that was added to, which spares most jobs the map

	noted     []*Context[J] // some may have been removed since
	notedMark watch[J]      // what a context has for a watch while it is only noted
	changes   int           // how many jobs have been noted or removed since WatchNoted
}

// mostChanges bounds how many other jobs may come or go while one is only noted. A scheduler that is never at
// rest then still sees that job's context end within microseconds.
const mostChanges = 64

// WatchOwner is the user of a [Watcher]. Its methods are called with the lock held.
type WatchOwner[J Job] interface {
	// Waiting returns how many jobs wait, watched or not.
	Waiting() int

	// Queued returns the context of every job that is in a queue.
	Queued() []*Context[J]

	// Ended is given jobs whose contexts have ended with err. It must remove them.
	Ended(jobs []J, err error)
}

// watchKey is equal for contexts that end together.
type watchKey[J Job] struct {
	baseDone <-chan struct{}
	ancestor *Context[J]
}

// watch is the waiting jobs that have one key.
type watch[J Job] struct {
	key  watchKey[J]
	stop func() bool

	// scans means that the watch does not list its queued jobs, and looks through the queues if it fires. That saves
	// each job a tenth of its cost. Only a watch that is made while there is no other, and few jobs wait, does so.
	// Then each job is passed over by at most one scan, and most programs need no other watch.
	scans bool

	// contexts also has some that have been removed, which no longer point back to this watch.
	// Leaving them for later saves each job from keeping its position here.
	contexts []*Context[J]
	count    int // how many have not been removed
}

// NewWatcher returns a watcher with no jobs.
func NewWatcher[J Job](lock *admit.Lock, owner WatchOwner[J]) *Watcher[J] {
	return &Watcher[J]{lock: lock, owner: owner}
}

// Add begins to watch a job's context, unless nothing can end it. queued says whether the job is about to
// join a queue, where the owner can find it.
func (ws *Watcher[J]) Add(c *Context[J], queued bool) {
	key := keyOf(c)
	needsNoCallback := key == (watchKey[J]{}) || ws.latest != nil && ws.latest.key == key
	if needsNoCallback || !queued { // a job that is not queued is in backoff, and sure to wait
		ws.join(key, c, queued)
		return
	}
	ws.countChange()
	c.watch = &ws.notedMark
	ws.noted = append(ws.noted, c)
}

func keyOf[J Job](c *Context[J]) watchKey[J] { return watchKey[J]{c.base.Done(), c.liveAncestor()} }

func (ws *Watcher[J]) countChange() {
	ws.changes++
	if ws.changes == mostChanges {
		ws.WatchNoted()
	}
}

// WatchNoted watches the jobs that have only been noted. The owner must call it whenever it stops starting jobs.
func (ws *Watcher[J]) WatchNoted() {
	for _, c := range ws.noted {
		if c.watch == &ws.notedMark {
			c.watch = nil
			ws.join(keyOf(c), c, true)
		}
	}
	clear(ws.noted)
	ws.noted = ws.noted[:0]
	ws.changes = 0
}

// join adds a context to the watch for its key.
func (ws *Watcher[J]) join(key watchKey[J], c *Context[J], queued bool) {
	if key == (watchKey[J]{}) {
		return
	}
	w := ws.latest
	if w == nil || w.key != key {
		w = ws.watches.Get(key)
		if w == nil {
			w = ws.begin(key, c)
		}
		ws.latest = w
	}
	c.watch = w
	w.count++
	if !w.scans || !queued {
		w.contexts = append(w.contexts, c)
	}
}

// fewJobs is how many jobs may be waiting when a watch that scans is made. Those that were noted for it are among them.
const fewJobs = mostChanges

// begin makes the watch for a key, of which c is the first context.
func (ws *Watcher[J]) begin(key watchKey[J], c *Context[J]) *watch[J] {
	w := &watch[J]{key: key, scans: ws.watches.Len() == 0 && ws.owner.Waiting() <= fewJobs}
	ws.watches.Set(key, w)
	fire := func() { ws.fire(w) }
	if key.ancestor == nil {
		w.stop = context.AfterFunc(c.ordinaryBase(), fire)
		return w
	}
	call := &callback{f: fire}
	c.followAbove(call)
	w.stop = call.stop
	return w
}

func (ws *Watcher[J]) fire(w *watch[J]) {
	ws.lock.Lock()
	defer ws.lock.UnlockOrCrash()
	if w.count == 0 {
		return
	}
	if w.scans {
		w.contexts = append(ws.owner.Queued(), w.contexts...)
	}
	w.prune()
	jobs := make([]J, len(w.contexts))
	for i, c := range w.contexts {
		jobs[i] = c.job
	}
	ws.owner.Ended(jobs, w.contexts[0].Err())
}

// Remove stops watching a job's context, if it is watched.
func (ws *Watcher[J]) Remove(c *Context[J]) {
	w := c.watch
	c.watch = nil
	if w != nil && w != &ws.notedMark {
		ws.leave(w, c)
	}
	if len(ws.noted) > 0 {
		ws.countChange()
	}
}

func (ws *Watcher[J]) leave(w *watch[J], c *Context[J]) {
	w.count--
	switch {
	case w.count == 0:
		w.stop()
		ws.watches.Delete(w.key)
		if ws.latest == w {
			ws.latest = nil
		}
	case len(w.contexts) == 0: // it scans, and has listed none
	case w.contexts[0] == c: // jobs mostly leave in the order in which they came
		w.contexts[0] = nil
		w.contexts = w.contexts[1:]
	case w.count < len(w.contexts)/2:
		w.prune()
	}
}

// prune drops the contexts that have been removed. A job that was removed and added again, as for a
// retry, is there twice, and is kept once.
func (w *watch[J]) prune() {
	kept := make([]*Context[J], 0, w.count)
	for _, c := range w.contexts {
		if c.watch == w {
			c.watch = nil // for a moment, so that a second entry for it is dropped
			kept = append(kept, c)
		}
	}
	for _, c := range kept {
		c.watch = w
	}
	w.contexts = kept
}
