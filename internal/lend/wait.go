package lend

import (
	"context"

	"github.com/sluice/sluice/internal/list"
)

// Wait is one call that is made inside a job and may block on other jobs. It is used in one of three ways:
//
//	for one job:  NewWait, BlockOn, End
//	for Do:       NewWait, then BlockOnLocked and PassLocked under the lock, End
//	for many:     NewWait, any number of Adds and of Blocks each followed by Resume, End
//
// The other calls there, and AddParent and Reaches, must be made without the lock. Outside a job the wait is nil, and they
// do nothing.
type Wait struct {
	ctx     context.Context
	s       *Scheduler // of the innermost parent; every job below shares its lock
	parents []Job      // the unfinished jobs that the call's context descends from, innermost first
	caller  Job        // the first of them, unless the context's own job has finished

	// These are the jobs that it awaits. One job has a field of its own, which spares Do and Await a map.
	only         link
	many         map[*Party]*link    // those that have not finished
	queued       queuedJobs          // those of them that are queued
	awaitingJobs map[*Party]struct{} // those that are awaiting in turn

	// These are for a call that is blocked.
	blocked       bool
	ready         func() bool // whether a call that awaits many will go on, now that a job has finished
	blockedCaller *Party      // nil unless the caller is running
	position      int         // among the caller's waits
	pass          pass

	firstParent [1]Job // spares most waits an allocation
}

// link says that a wait awaits a job. The job's party has a list of them.
type link struct {
	wait  *Wait
	party *Party
	links list.Links[link]

	group   *stageGroup // nil unless the job is queued, and one of many
	inGroup list.Links[link]
}

type linksOf struct{}

func (linksOf) Links(l *link) *list.Links[link] { return &l.links }

// NewWait returns the wait of a call that is made with ctx. innermost is the nearest unfinished job that ctx
// descends from, and isCaller says whether ctx is that job's own.
func NewWait(ctx context.Context, innermost Job, isCaller bool) *Wait {
	w := &Wait{ctx: ctx, s: innermost.Scheduler()}
	w.parents = append(w.firstParent[:0], innermost)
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
// are on different clocks, and nothing is lent to or through that scheduler's jobs.
func (w *Wait) Reaches(s *Scheduler) bool {
	return w != nil && (s == w.s || w.s.Lock.Join(s.Lock) == nil)
}

// BlockOn notes that the call is about to block until a job has finished, or its context ends.
func (w *Wait) BlockOn(j Job) {
	if !w.Reaches(j.Scheduler()) {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if !j.Finished() {
		w.BlockOnLocked(j)
	}
}

// BlockOnLocked is BlockOn for a caller that holds the lock, and an unfinished job that the wait reaches.
func (w *Wait) BlockOnLocked(j Job) {
	w.only = link{wait: w, party: j.Party()}
	w.only.attach()
	w.block()
}

// Add makes a job one of many that the call awaits.
func (w *Wait) Add(j Job) {
	if j.Finished() || !w.Reaches(j.Scheduler()) {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	if !j.Finished() {
		w.add(j.Party())
	}
}

func (w *Wait) add(p *Party) {
	if w.many[p] != nil {
		return
	}
	if w.many == nil {
		w.many = map[*Party]*link{}
	}
	l := &link{wait: w, party: p}
	w.many[p] = l
	l.attach()
}

// Block notes that a call which awaits many is about to block until ready returns true, or its context ends. ready is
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
	}
}

// Resume notes that such a call is no longer blocked. It returns when the caller may go back to work.
func (w *Wait) Resume() {
	if w == nil {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	w.unblock()
	w.holdCaller()
}

// End is the last Resume. It must be called.
func (w *Wait) End() {
	if w == nil {
		return
	}
	w.s.Lock.Lock()
	defer w.s.Lock.UnlockOrCrash()
	w.unblock()
	if w.only.party != nil {
		w.only.detach()
	}
	for _, l := range w.many {
		l.detach()
	}
	w.holdCaller()
}

func (w *Wait) block() {
	w.blocked = true
	if w.caller != nil && w.caller.Running() {
		w.blockedCaller = w.caller.Party()
		w.blockedCaller.beginWait(w)
	}
	w.passLater()
}

func (w *Wait) unblock() {
	w.blocked = false
	w.stopListening()
	w.setCandidate(nil)
	if caller := w.blockedCaller; caller != nil {
		w.blockedCaller = nil
		caller.endWait(w)
	}
}

func (w *Wait) holdCaller() {
	if w.caller != nil && w.caller.Running() {
		w.caller.Party().holdWhileReturning(w.ctx)
	}
}

func (l *link) attach() {
	w, p := l.wait, l.party
	p.awaitedBy.Push(l)
	p.waiterCount++
	l.jobChanged()
	w.noteAwaiting(p, p.phase == awaiting)
	if p.waiterCount <= mostWaitsFollowed { // no walk would reach a later one
		p.lendersAdded.Raise(w.s.Lock)
	}
	if p.carrier != nil && p.carrier.phase != finished {
		w.add(p.carrier)
	}
}

func (l *link) detach() {
	l.party.awaitedBy.Remove(l)
	l.party.waiterCount--
}

// noteAwaiting is called when an awaited job begins or ceases to await others.
func (w *Wait) noteAwaiting(p *Party, isAwaiting bool) {
	switch {
	case !isAwaiting:
		delete(w.awaitingJobs, p)
	case w.awaitingJobs == nil:
		w.awaitingJobs = map[*Party]struct{}{p: {}}
	default:
		w.awaitingJobs[p] = struct{}{}
	}
}

// jobChanged is called when the job is queued, starts or finishes.
func (l *link) jobChanged() {
	w, p := l.wait, l.party
	w.queued.remove(l)
	switch {
	case p.phase == queued && p != w.only.party:
		w.queued.add(l)
	case p.phase == finished:
		delete(w.many, p)
		// The call is unblocked here, and not when its goroutine wakes, because by then the job's
		// slots may have gone to others. The caller may need one of them to go back to work.
		if w.blocked && (p == w.only.party || w.ready != nil && w.ready()) {
			w.unblock()
		}
	}
	if p == w.pass.candidate || p.phase == queued {
		w.passLater()
	}
}
