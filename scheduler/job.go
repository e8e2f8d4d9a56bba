package scheduler

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// job is the scheduler's record of one piece of work. It lies inside its [Future] or its
// [Reservation], so that submitting makes one allocation. Its size decides what a waiting job costs.
//
// A job goes through these phases, and this file has the steps that leave the queue:
//
//	accepted -> queued -> running -> finished
//	               ^         |
//	               +-- backingOff
//
// It can skip the queue if nobody waits, and it can finish from any phase. A batcher's item is carried by a
// batch, in place of running.
type job struct {
	ctx     jobctx.Context[*job]
	outcome atomic.Pointer[outcome] // nil until the job has finished or is waited for

	// task is the func for a worker to run. It is nil for a reservation, whose caller does the work.
	task task

	// node is where it waits. It is set when the job is accepted. Only Move changes it, and only for a reservation.
	node    *node
	options *jobOptions // nil for most jobs

	index list.Index // its position in its queue or, while it runs, in the running set
	phase phase
}

type phase uint8

const (
	accepted phase = iota
	queued
	running
	carried
	backingOff
	finished
)

// task is the typed half of a job.
type task interface {
	// run calls the func, and keeps the value that it returns.
	run(ctx context.Context) error

	// discardValue forgets the value of an attempt that is to be followed by another.
	discardValue()

	// discardFunc lets the func, and all that it refers to, be collected.
	discardFunc()
}

// These methods are what packages fairq and jobctx need of a job.

func (j *job) Index() *list.Index          { return &j.index }
func (j *job) Node() *fairq.Node[*job]     { return &j.node.Node }
func (j *job) Err() error                  { return j.ctx.Err() }
func (j *job) Deadline() (time.Time, bool) { return j.ctx.Deadline() }

func (j *job) Options() *fairq.Options {
	if j.options == nil {
		return nil
	}
	return &j.options.Options
}

// Finished reports whether the job has its result. It needs no lock.
func (j *job) Finished() bool {
	o := j.outcome.Load()
	return o != nil && o.final
}

// siteLocked returns the node at which the job is charged, pinned and counted. That is its own, except from the start of
// an attempt on a pool's member, and for a batch or a tenant's job, which runs at its target.
func (j *job) siteLocked() *node {
	if j.options != nil && j.options.site != nil {
		return j.options.site
	}
	return j.node
}

// moveToSiteLocked makes another node the site of a job that has options.
func (j *job) moveToSiteLocked(to *node) {
	from := j.siteLocked()
	j.options.site = to
	to.pinLocked()
	from.unpinLocked()
}

// addRunningLocked changes how many jobs are running, at each node that counts the job.
func (j *job) addRunningLocked(change int32) {
	for n := range j.siteLocked().path {
		n.running += change
	}
	for n := range j.tenantPath {
		n.running += change
	}
}

// addTotalsLocked is addRunningLocked for the totals.
func (j *job) addTotalsLocked(more totals) {
	for n := range j.siteLocked().path {
		n.totals.add(more)
	}
	for n := range j.tenantPath {
		n.totals.add(more)
	}
}

func (j *job) moveToMemberLocked(m *member) {
	j.options.member = m
	j.moveToSiteLocked(m.node)
}

// enqueueLocked puts a job into its node's queue. A job that is hopeless fails before this returns.
func (j *job) enqueueLocked() {
	s := j.node.s
	j.phase = queued
	s.room.waiting++
	o := j.options
	if o != nil && o.StartBy != quota.Forever {
		s.alarms.Set(j, o.StartBy)
	}
	j.partyLocked().Queued()
	if o != nil && o.batcher != nil {
		o.batcher.pushLocked(j)
	} else {
		s.queues.Push(j)
	}
}

// stopWaitingLocked undoes what queued jobs and those in backoff have in common.
func (j *job) stopWaitingLocked() {
	s := j.node.s
	s.contexts.Remove(&j.ctx)
	if j.options != nil {
		s.alarms.Clear(j)
	}
	s.room.waiting--
	s.room.letNextInLocked()
}

// failLocked fails a job if it is queued, carried or in backoff. The caller must then dispatch, since the job
// may have been holding up others.
func (j *job) failLocked(err error) {
	queues := j.node.s.queues
	switch j.phase {
	case queued:
		err = queues.Explain(j, err)
		queues.Remove(j)
	case backingOff:
	case carried:
		j.leaveBatchLocked(err)
		return
	default:
		return
	}
	j.giveUpLocked(err)
}

// giveUpLocked fails a waiting job that is in no queue.
func (j *job) giveUpLocked(err error) {
	j.stopWaitingLocked()
	j.resolveLocked(j.withLastError(err))
}

// withdrawLocked is failLocked and then the dispatch.
func (j *job) withdrawLocked(err error) {
	j.failLocked(err)
	j.node.s.workers.Dispatch()
}

// waitingJobs is a scheduler as its watcher of contexts sees it.
type waitingJobs struct{ s *Scheduler }

// Waiting implements [jobctx.WatchOwner].
func (ws waitingJobs) Waiting() int { return ws.s.room.waiting }

// Queued implements [jobctx.WatchOwner].
func (ws waitingJobs) Queued() []*jobctx.Context[*job] {
	jobs := ws.s.root.node.Jobs()
	contexts := make([]*jobctx.Context[*job], len(jobs))
	for i, j := range jobs {
		contexts[i] = &j.ctx
	}
	return contexts
}

// Ended implements [jobctx.WatchOwner]. It dispatches only once all the jobs have failed, so that none
// makes way for another.
func (ws waitingJobs) Ended(jobs []*job, err error) {
	for _, j := range jobs {
		j.failLocked(err)
	}
	ws.s.workers.Dispatch()
}

// resolveLocked gives its result to a job that is neither waiting nor running.
func (j *job) resolveLocked(err error) {
	if j.options != nil && j.options.asBatch != nil { // its items are counted instead
		j.retireLocked(err)
		return
	}
	if err == nil {
		j.addTotalsLocked(totals{succeeded: 1})
	} else {
		j.addTotalsLocked(totals{failed: 1})
	}
	j.emitLocked(Finished, err)
	j.retireLocked(err)
}

// retireLocked is resolveLocked without the counts and the event. It is for a job that the user does
// not see as one, such as an attempt at a reservation that is about to be retried.
func (j *job) retireLocked(err error) {
	j.phase = finished
	if j.task != nil {
		j.task.discardFunc()
	}
	j.publishLocked(err)
	if j.atTenant() {
		j.leaveTenantLocked()
	}
	j.siteLocked().unpinLocked()
}

// Alarm implements [alarm.Owner].
func (j *job) Alarm() *alarm.Alarm { return &j.options.alarm }

// Wake implements [alarm.Owner]. What the job's alarm means depends on its phase.
func (j *job) Wake(now quota.Instant) {
	switch j.phase {
	case queued:
		j.failLocked(ErrQueueTimeout)
	case running:
		j.attemptLocked().ctx.Expire()
	case backingOff:
		j.endBackoffLocked(now)
	}
}

// enclosingLocked returns the innermost running job of s that ctx descends from, or nil.
func (s *Scheduler) enclosingLocked(ctx context.Context) *job {
	for j := range jobctx.Unfinished[*job](ctx) {
		if j.node.s == s && j.phase == running {
			return j
		}
	}
	return nil
}

// insideJob reports whether ctx descends from an unfinished job of any scheduler.
func insideJob(ctx context.Context) bool {
	for range jobctx.Unfinished[*job](ctx) {
		return true
	}
	return false
}
