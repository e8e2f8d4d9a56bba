package scheduler

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// attempt is what a job has only while it is running. Attempts are reused.
type attempt struct {
	job    *job
	permit admit.Permit
	ctx    *jobctx.Context[*job] // what the func is given: the job's own, unless it has a run timeout

	hasPlace      bool // whether it has taken a place of its own under the running limit
	hadTurn       bool // whether it started from the queue, and so counts against its share
	blamesMember  bool // see Reservation.BlameMember
	admissionUsed bool // whether a reservation inside the job has used what the attempt was charged

	// throttled is whether the latest report was a refusal. The worker reads it without the lock.
	throttled atomic.Bool
}

// runningSet is the attempts that are under way.
type runningSet struct {
	attempts []*attempt // the first size of them are in use, and the rest are spare
	size     int
}

// keptAttempts is how many attempts an idle scheduler keeps for reuse.
const keptAttempts = 128

func (r *runningSet) allLocked() []*attempt { return r.attempts[:r.size] }

// spareLocked returns the attempt that the next call of addLocked will take into use.
func (r *runningSet) spareLocked() *attempt {
	if r.size == len(r.attempts) {
		r.attempts = append(r.attempts, new(attempt))
	}
	return r.attempts[r.size]
}

func (r *runningSet) addLocked(j *job) {
	a := r.attempts[r.size]
	a.job = j
	j.index = list.Index(r.size)
	r.size++
}

func (r *runningSet) removeLocked(a *attempt) {
	j := a.job
	r.size--
	if last := r.attempts[r.size]; last != a {
		r.attempts[j.index], r.attempts[r.size] = last, a
		last.job.index = j.index
	}
	j.index = 0
	if len(r.attempts) > keptAttempts && r.size < len(r.attempts)/8 { // give back the memory of a burst
		r.attempts = slices.Clone(r.attempts[:len(r.attempts)/2])
	}
}

// attemptLocked returns the attempt of a running job.
func (j *job) attemptLocked() *attempt { return j.node.s.running.attempts[j.index] }

// startLocked charges a job that the queues have just found free to start. It returns nil if a
// user's rule panicked, which fails the job.
func (j *job) startLocked() *attempt {
	switch o := j.options; {
	case o == nil:
	case o.batcher != nil:
		return startBatchLocked(j)
	case o.pool != nil:
		j.moveToMemberLocked(j.chooseMemberLocked())
	}
	s, site := j.node.s, j.siteLocked()
	now := s.lock.Latest()
	a := s.running.spareLocked()
	a.permit.Open(&site.Stage, j.Options().AsRequest())
	fault := a.permit.Take(now)
	a.hadTurn = j.phase == queued
	if a.hadTurn { // Do and Reserve skip the queue if it is empty
		s.queues.Served(j)
		j.stopWaitingLocked()
	}
	if fault != nil {
		j.resolveLocked(fault)
		return nil
	}

	j.phase = running
	s.running.addLocked(j)
	a.hasPlace = j.options == nil || !j.options.SharesPlace
	if a.hasPlace {
		s.lending.Limit.Take()
	}
	j.addRunningLocked(1)
	s.history.At(now).Started++
	a.ctx = &j.ctx
	if o := j.options; o != nil {
		o.attempts++
		if o.member != nil {
			o.member.Started(now)
		}
		if o.runTimeout > 0 && j.task != nil {
			a.ctx = s.timeouts.Begin(&j.ctx, o.runTimeout)
			s.alarms.Set(j, s.lock.Now().Add(o.runTimeout))
		}
		j.emitLocked(Started, nil)
	}
	j.partyLocked().Started()
	j.tellListenersLocked()
	return a
}

// afterwards is what the goroutine that runs an attempt wants when that is over.
type afterwards bool

const (
	takeNext afterwards = true  // it is a worker
	takeNone afterwards = false // it is a caller of Do, or is exiting
)

// run calls the job's func and ends the attempt. It returns the next to run, or nil.
func (a *attempt) run(then afterwards) (next *attempt) {
	j := a.job
	// runtime.Goexit runs deferred calls and nothing else.
	exited := true
	defer func() {
		if exited {
			a.finish(ErrGoexit, false, takeNone)
		}
	}()
	var err error
	retry := false
	panicked := admit.Try(func() {
		err = j.task.run(a.ctx)
		retry = j.options != nil && j.options.retry.wants(j.options.attempts, err, a.throttled.Load())
	})
	exited = false
	if panicked != nil {
		err = panicked
	}
	return a.finish(err, retry, then)
}

func (a *attempt) finish(err error, retry bool, then afterwards) (next *attempt) {
	j := a.job
	s := j.node.s
	if then == takeNext { // before the lock, so that no worker is started in place of one that is waiting for it
		s.workers.searching.Add(1)
	}
	failure := err
	if err != nil {
		failure = a.withContextError(err)
	}
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	now := s.lock.Now()
	a.permit.EndWith(now, failure)
	a.releaseLocked(failure)
	j.endAttemptLocked(now, err, retry)
	if then == takeNone {
		s.workers.Dispatch()
		return nil
	}
	return s.workers.nextAttemptLocked()
}

// endAttemptLocked moves on a job whose attempt is over, to its backoff or to its result.
func (j *job) endAttemptLocked(now quota.Instant, err error, retry bool) {
	if retry && j.node.s.state != closed && j.ctx.Err() == nil {
		j.backOffLocked(now, err)
	} else {
		j.resolveLocked(err)
	}
}

// withContextError returns a job's error as its policies get it. They must be able to tell a timeout
// or a cancellation from other failures, and many clients' errors do not wrap their context's.
func (a *attempt) withContextError(err error) error {
	ended := a.ctx.Err()
	if ended == nil {
		return err
	}
	return errors.Join(err, ended)
}

// releaseLocked takes an attempt whose permit has ended with err out of use. The caller must move the job on
// to its next phase.
func (a *attempt) releaseLocked(err error) {
	j := a.job
	s := j.node.s
	j.addRunningLocked(-1)
	if j.options != nil && j.options.member != nil {
		took := s.lock.Latest().Sub(a.permit.Started())
		s.queues.Ended(j.options.member.Record, took, a.outcomeAtMember(err))
	}
	if a.ctx != &j.ctx {
		s.alarms.Clear(j)
		a.ctx.AttemptReturned()
	}
	if a.hasPlace {
		s.lending.Limit.Release()
	}
	j.partyLocked().AttemptEnded()
	s.running.removeLocked(a)

	a.job = nil
	a.ctx = nil
	a.admissionUsed = false
	a.blamesMember = false
	if a.throttled.Load() { // an atomic write costs as much as a lock, and a read next to nothing
		a.throttled.Store(false)
	}
}
