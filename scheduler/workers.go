package scheduler

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
)

// workers starts the jobs whose turn has come. It is the [fairq.Host] of the scheduler's queues.
//
// A worker is a goroutine that takes the next job, charges it, runs it, and repeats until no job can
// start. It charges the job itself, just before running it, so that the moment of admission is the
// moment of starting. A job that was charged first and then waited for a goroutine could start too
// close to the next one.
//
// There is no fixed pool. Any job may block for long, so whenever another job could start, one worker
// is kept searching, which means on its way to ask for a job. Quick jobs therefore share a couple of
// goroutines, slow ones get one each, and an idle scheduler has none.
//
// A search begins in Dispatch, when a worker's job returns, or when the timer fires. If it finds a job and
// nobody is there to run it, it is handed to a new worker, and stays counted. Otherwise it ends. While one is counted,
// Dispatch does nothing, since that search will find whatever has changed.
type workers struct {
	s          *Scheduler
	searching  atomic.Int32 // it may rise without the lock, but falls only with it
	goroutines sync.WaitGroup
}

// Dispatch sees to it that a job which can start does. Whatever may have let one start ends by
// calling it, with the lock held.
func (ws *workers) Dispatch() {
	if ws.searching.Load() > 0 {
		return
	}
	ws.searching.Add(1) // on behalf of the worker that it may start
	s := ws.s
	s.lock.WakeDue()
	if s.queues.HasOffer() {
		ws.catchUpLocked()
		ws.startOrStopSearchLocked()
	} else {
		ws.endSearchLocked()
	}
}

// endSearchLocked counts one search fewer. After the last, the jobs that are left may have long to wait.
func (ws *workers) endSearchLocked() {
	if ws.searching.Add(-1) == 0 {
		ws.s.contexts.WatchNoted()
		ws.s.lending.Settled()
	}
}

// catchUpLocked reads the clock and fires the alarms that are due. That must come before a job is
// chosen, or it could overtake one whose wait has just ended and whose timer is late.
func (ws *workers) catchUpLocked() {
	s := ws.s
	if s.alarms.FireDue(s.lock.Now()) {
		s.lock.Now() // the alarms may have taken a while
	}
}

// Notify implements [admit.Listener], for those who cannot dispatch at once.
func (ws *workers) Notify() { ws.Dispatch() }

// FreePlaces implements [fairq.Host]. It keeps the running limit. If that holds the job up, a waiting parent
// may have a place to lend.
func (ws *workers) FreePlaces(j *job) int {
	lending := &ws.s.lending
	room := lending.Limit.Free()
	if room > 0 {
		return room
	}
	if j.options != nil && j.options.SharesPlace {
		return 1
	}
	lending.RefusedByLimit()
	return 0
}

// Blocked implements [fairq.Host]. A waiting parent may have a slot to lend at the policy that refused.
func (ws *workers) Blocked(hold *admit.Refusal) {
	if m := hold.Meter; m != nil && m.Kind.Holds {
		ws.s.lending.RefusedBy(m)
	}
}

// Fail implements [fairq.Host].
func (ws *workers) Fail(j *job, err error) { j.failLocked(err) }

// startOrStopSearchLocked hands a search that has been counted to a new worker, or ends it if no job
// needs one.
func (ws *workers) startOrStopSearchLocked() {
	if ws.nextJobLocked() != nil {
		ws.goroutines.Go(ws.work)
	} else {
		ws.endSearchLocked()
	}
}

// nextJobLocked returns the next job that needs a worker, or nil. The jobs ahead of it whose callers
// do the work are started on the way. The search must be counted, so that what it wakes does not
// dispatch meanwhile.
func (ws *workers) nextJobLocked() *job {
	s := ws.s
	for {
		if s.lock.WakeDue() {
			s.lock.Now()
		}
		j := s.queues.Next()
		if j == nil || j.task != nil {
			return j
		}
		j.startLocked()
		s.lock.Now()
	}
}

// work is the life of a worker.
func (ws *workers) work() { runAll(ws.firstAttempt()) }

func (ws *workers) firstAttempt() *attempt {
	lock := &ws.s.lock
	lock.Lock()
	defer lock.UnlockOrCrash()
	lock.Now()
	return ws.nextAttemptLocked()
}

// runAll runs an attempt, if there is one, and those that its worker is given afterwards.
func runAll(a *attempt) {
	for a != nil {
		a = a.run(takeNext)
	}
}

// nextAttemptLocked ends a worker's search. It starts a job for the worker to run, or returns nil.
// The lock's latest reading of the clock must be fresh.
func (ws *workers) nextAttemptLocked() (a *attempt) {
	s := ws.s
	// This is catchUpLocked, without a second reading of the clock for each job.
	if s.alarms.FireDue(s.lock.Latest()) {
		s.lock.Now()
	}
	for j := ws.nextJobLocked(); j != nil; j = ws.nextJobLocked() {
		a = j.startLocked()
		if a != nil {
			break
		}
		s.lock.Now() // a user's rule panicked, and failed the job
	}
	if a != nil && ws.searching.Load() == 1 {
		ws.startOrStopSearchLocked() // this worker may now block, and no other is searching
	} else {
		ws.endSearchLocked()
	}
	return a
}

// onTimer is called when an alarm may be due. A real timer gives it a goroutine of its own, which
// goes on as a worker instead of starting one.
func (ws *workers) onTimer() { runAll(ws.fireAlarms()) }

func (ws *workers) fireAlarms() *attempt {
	s := ws.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	s.alarms.TimerFired(s.lock.Now())
	if ws.searching.Load() > 0 || !s.lock.RealTime() {
		ws.Dispatch()
		return nil
	}
	ws.searching.Add(1)
	s.lock.Now()
	return ws.nextAttemptLocked()
}

var _ fairq.Host[*job] = (*workers)(nil)
