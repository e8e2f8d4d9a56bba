package lend

import (
	"context"
	"slices"
)

// Wait is one call, such as Await or Map, that is made inside a job and may block on other jobs. While it is
// blocked, it finds slots for the jobs that it awaits.
//
// Its methods take the lock themselves, unless their names end in Locked. Outside a job the wait is nil, and
// those that take the lock do nothing.
type Wait struct {
	ctx     context.Context
	s       *Scheduler // of the innermost parent; every job below shares its lock
	parents []Job      // the unfinished jobs that the call's context descends from, innermost first
	caller  Job        // the first of them, unless the context's own job has finished

	only     *Party              // the one job of an Await or a Do
	batch    map[*Party]struct{} // the unfinished jobs of a batch
	queued   []*Party            // oldest first; some may have started or finished since
	awaiting map[*Party]struct{} // the awaited jobs that are blocked on others in turn

	// These are for a call that is blocked.
	blocked  bool
	ready    func() bool // whether a batch's call will return, now that a job has finished
	blocks   *Party      // the caller, if it is running
	position int         // among the caller's waits
	search   search

	firstParent [1]Job // these spare most waits two allocations
	firstQueued [1]*Party
}

// NewWait returns the wait of a call that is made with ctx. innermost is the nearest unfinished job that ctx
// descends from, and isCaller says whether ctx is that job's own.
func NewWait(ctx context.Context, innermost Job, isCaller bool) *Wait {
	w := &Wait{ctx: ctx, s: innermost.Scheduler()}
	w.parents = append(w.firstParent[:0], innermost)
	w.queued = w.firstQueued[:0]
	if isCaller {
		w.caller = innermost
	}
	return w
}

// AddParent names the next unfinished job that a new wait's context descends from.
func (w *Wait) AddParent(j Job) {
	if w.Reaches(j.Scheduler()) {
		w.parents = append(w.parents, j)
	}
}

// Reaches joins the lock of another scheduler to the wait's, and reports whether it could. It cannot if they
// are on different clocks. They then share no gate either, so no loan is missed.
func (w *Wait) Reaches(s *Scheduler) bool {
	return w != nil && (s == w.s || w.s.Lock.Join(s.Lock) == nil)
}

// Add makes a job one of those that a batch awaits.
func (w *Wait) Add(j Job) {
	if j.Finished() || !w.Reaches(j.Scheduler()) {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if j.Finished() {
		return
	}
	p := j.Party()
	if _, known := w.batch[p]; known {
		return
	}
	if w.batch == nil {
		w.batch = map[*Party]struct{}{}
	}
	w.batch[p] = struct{}{}
	w.listenTo(p)
}

// Block notes that a batch's call is about to block until ready returns true, or its context ends. ready is
// called with the lock held, each time that an awaited job finishes.
func (w *Wait) Block(ready func() bool) {
	if w == nil {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if !ready() {
		w.ready = ready
		w.block()
		w.LendLocked()
	}
}

// BlockOn is Add and Block, for a call that awaits one job.
func (w *Wait) BlockOn(j Job) {
	if !w.Reaches(j.Scheduler()) {
		w.Block(j.Finished) // the job's own children may still need the caller's slots
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if !j.Finished() {
		w.BlockOnLocked(j)
		w.LendLocked()
	}
}

// BlockOnLocked is BlockOn for an unfinished job that the wait reaches. It leaves the lending to [Wait.LendLocked].
func (w *Wait) BlockOnLocked(j Job) {
	w.only = j.Party()
	w.listenTo(w.only)
	w.block()
}

func (w *Wait) block() {
	w.blocked = true
	if w.caller != nil && w.caller.Running() {
		w.blocks = w.caller.Party()
		w.blocks.beginWait(w)
	}
}

func (w *Wait) unblock() {
	w.blocked = false
	w.stopSearching()
	w.setCandidate(nil)
	if caller := w.blocks; caller != nil {
		w.blocks = nil
		caller.endWait(w)
	}
}

// Resume notes that the call is no longer blocked. It returns when the caller may go back to work.
func (w *Wait) Resume() {
	if w == nil {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	w.resume()
}

func (w *Wait) resume() {
	w.unblock()
	if w.caller != nil && w.caller.Running() {
		w.caller.Party().awaitReturn(w.ctx)
	}
}

// End is Resume for a call that is returning. It must be called.
func (w *Wait) End() {
	if w == nil {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if w.only != nil {
		w.stopListeningTo(w.only)
	}
	for p := range w.batch {
		w.stopListeningTo(p)
	}
	w.resume()
}

func (w *Wait) listenTo(p *Party) {
	p.awaitedBy = append(p.awaitedBy, w)
	w.jobChanged(p)
	if p.phase == awaiting {
		w.noteAwaiting(p, true)
	}
	p.lendersAdded.Raise(w.s.Lock)
}

func (w *Wait) stopListeningTo(p *Party) {
	if p.phase != finished { // a finished job may have had a million waiters, and tells them nothing more
		p.awaitedBy = slices.DeleteFunc(p.awaitedBy, func(other *Wait) bool { return other == w })
	}
}

func (w *Wait) noteAwaiting(p *Party, isAwaiting bool) {
	switch {
	case !isAwaiting:
		delete(w.awaiting, p)
	case w.awaiting == nil:
		w.awaiting = map[*Party]struct{}{p: {}}
	default:
		w.awaiting[p] = struct{}{}
	}
}

// jobChanged is called when an awaited job is queued, starts or finishes.
func (w *Wait) jobChanged(p *Party) {
	switch p.phase {
	case queued:
		w.queued = append(w.queued, p)
	case finished:
		delete(w.batch, p)
		// The call is unblocked here, and not when its goroutine wakes, because by then the job's
		// slots may have gone to others. The caller may need one of them to go back to work.
		if w.blocked && (p == w.only || w.ready != nil && w.ready()) {
			w.unblock()
		}
	}
	if w.blocked && (p == w.search.candidate || p.phase == queued) {
		w.s.Lock.Later(w)
	}
	// A long batch must not keep the jobs that it has finished with.
	for len(w.queued) > 0 && w.queued[0].phase != queued {
		w.queued[0] = nil
		w.queued = w.queued[1:]
	}
}

// ancestry yields the unfinished jobs that may be held up by this wait, nearest first: its parents, then
// those who await them, and so on.
func (w *Wait) ancestry(yield func(*Party) bool) {
	waits := append(make([]*Wait, 0, 4), w)
	for i := 0; i < len(waits); i++ {
		for _, job := range waits[i].parents {
			if job.Finished() {
				continue
			}
			parent := job.Party()
			if !yield(parent) {
				return
			}
			for _, above := range parent.awaitedBy {
				if parent.running() && !slices.Contains(waits, above) {
					waits = append(waits, above)
				}
			}
		}
	}
}

// lenders yields the running jobs of the wait's ancestry, and then its candidate's hosts.
func (w *Wait) lenders(yield func(*Party) bool) {
	for p := range w.ancestry {
		if p.running() && !yield(p) {
			return
		}
	}
	if w.search.candidate == nil {
		return
	}
	for _, host := range w.search.candidate.hosts {
		if !yield(host) {
			return
		}
	}
}
