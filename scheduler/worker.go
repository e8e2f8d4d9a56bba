package scheduler

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/sourcegraph/conc/panics"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// run is what a job has only while an attempt is under way. Runs are reused.
type run struct {
	permit  admit.Permit
	job     *job
	timed   *timed         // nil without a run timeout
	catcher panics.Catcher // for Do, which it spares an allocation
	lent    bool           // a reservation has used the job's admission

	// throttled is whether the latest report was a refusal. The worker reads it
	// without the lock.
	throttled atomic.Bool
}

// spareRuns is how many runs an idle scheduler keeps.
const spareRuns = 128

// work runs jobs until none can start.
func (s *Scheduler) work() {
	s.lock.Lock()
	if s.inbox.usual != nil { // nothing follows a job's context while it is there
		s.emptyInboxLocked(true)
	}
	s.nowLocked()
	r := s.nextLocked()
	s.lock.Unlock()
	s.carryOn(r)
}

// carryOn runs the job that a worker has been given, if any, and those that follow.
func (s *Scheduler) carryOn(r *run) {
	for r != nil {
		r = s.execute(r, true)
	}
}

// nextLocked starts a job for a worker that is counted as looking, or returns nil.
// Since that job may block, it leaves another worker looking if more could start.
func (s *Scheduler) nextLocked() (r *run) {
	for stale := s.ringLocked(s.now); r == nil; stale = true {
		if s.lock.Flush() || stale {
			s.nowLocked()
		}
		j := s.pickLocked()
		if j == nil {
			break
		}
		if r = s.startLocked(j); j.reserved() {
			r = nil
		}
	}
	if s.looking--; s.looking == 0 && r != nil {
		s.summonLocked()
	}
	if s.looking == 0 && s.sealLocked() {
		s.kickLocked()
	}
	return r
}

// startLocked charges a job that has just passed its check. It returns nil if a
// policy panicked, which fails the job.
func (s *Scheduler) startLocked(j *job) *run {
	r, now, sent := s.runs[s.running], s.now, s.now
	if j.reserved() {
		sent = quota.Forever
	}
	err := r.permit.Take(now, sent, quota.Forever)
	if j.state.Load() == queued {
		s.dequeueLocked(j, true)
	}
	if err != nil {
		s.concludeLocked(j, err)
		return nil
	}
	r.job, j.slot = j, int32(s.running)
	s.running++
	for n := j.node; n != nil; n = n.parent {
		n.running++
	}
	if j.terms == nil || j.terms.attempts == 0 {
		j.relink()
	}
	j.state.Store(running)
	if j.terms != nil {
		s.startTermsLocked(r, now)
	}
	return r
}

func (s *Scheduler) startTermsLocked(r *run, now quota.Instant) {
	j, t := r.job, r.job.terms
	t.attempts++
	t.started = now
	switch {
	case t.loan != nil:
		if j.nested() {
			s.nested++
		}
		t.loan.decide()
	case t.runTimeout > 0:
		r.timed = &timed{scope: scope{parent: j}}
		if s.realTime {
			r.timed.deadline = s.clock.Now().Add(t.runTimeout)
		}
		s.setJobAlarmLocked(j, now.Add(t.runTimeout))
	}
	s.emitLocked(Started, j, nil)
}

// execute makes an attempt. A worker then goes on to its next job, and the next, so
// that they share the cost of being ready for a panic; after one, it gets its next
// job in return.
func (s *Scheduler) execute(r *run, worker bool) *run {
	inJob := false
	// Only a deferred call outlasts runtime.Goexit.
	defer func() {
		if inJob {
			s.finish(r, ErrGoexit, false, false)
		}
	}()
	catcher := &r.catcher
	if worker {
		catcher = new(panics.Catcher) // the run will go to others
	}
	catcher.Try(func() {
		for r != nil {
			inJob = true
			again, err := r.attempt()
			inJob = false
			r = s.finish(r, err, again, worker)
		}
	})
	if r == nil {
		return nil
	}
	caught := catcher.Recovered()
	*catcher = panics.Catcher{}
	if !inJob {
		panic(caught)
	}
	inJob = false
	return s.finish(r, admit.Caught(caught), false, worker)
}

// attempt calls the job's func, and reports whether to call it again.
func (r *run) attempt() (again bool, err error) {
	j := r.job
	var ctx context.Context = j
	if r.timed != nil {
		ctx = r.timed
	}
	err = j.cell.(task).call(ctx, j)
	return j.terms != nil && j.terms.wantsRetry(err, r.throttled.Load()), err
}

// finish ends an attempt. A worker gets its next job in return.
func (s *Scheduler) finish(r *run, err error, again, worker bool) (next *run) {
	s.lock.Lock()
	now := s.nowLocked()
	s.finishLocked(r, now, err, again)
	if worker {
		s.looking++
		next = s.nextLocked()
	} else {
		s.kickLocked()
	}
	s.lock.Unlock()
	return next
}

// finishLocked ends an attempt, and resolves the job unless it is to be retried.
func (s *Scheduler) finishLocked(r *run, now quota.Instant, err error, again bool) {
	j := r.job
	r.permit.End(now)
	s.vacateLocked(r)
	if again && s.phase != closed && j.Err() == nil {
		s.backOffLocked(j, now, err)
	} else {
		s.concludeLocked(j, err)
	}
}

func (s *Scheduler) vacateLocked(r *run) {
	j := r.job
	for n := j.node; n != nil; n = n.parent {
		n.running--
	}
	s.running--
	if last := s.runs[s.running]; last != r {
		s.runs[j.slot], s.runs[s.running] = last, r
		last.job.slot = j.slot
	}
	j.slot, r.job, r.lent = 0, nil, false
	if r.throttled.Load() {
		r.throttled.Store(false)
	}
	if r.timed != nil {
		r.timed.lifted.Store(j.terms.alarm != 0)
		s.clearJobAlarmLocked(j)
		r.timed = nil
	}
	if j.nested() {
		s.nested--
	}
	if len(s.runs) > spareRuns && s.running < len(s.runs)/8 {
		s.runs = slices.Clone(s.runs[:len(s.runs)/2])
	}
}
