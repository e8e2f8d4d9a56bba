package scheduler

import (
	"context"
	"runtime"

	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// queueRoom keeps the queue limit. Submitters who find the queue full wait here, in order.
type queueRoom struct {
	limit   int
	waiting int // jobs that are queued or in backoff
	kept    int // places kept for submitters who have been woken, so that nobody takes them first

	submitters list.List[submitter, submitterLinks]
}

type submitter struct {
	links list.Links[submitter]
	room  *queueRoom
	woken chan struct{}
	alarm alarm.Alarm // for its queue timeout

	letIn bool
	err   error // why it was turned away
}

type submitterLinks struct{}

func (submitterLinks) Links(s *submitter) *list.Links[submitter] { return &s.links }

func (r *queueRoom) fullLocked() bool { return r.waiting+r.kept >= r.limit }

// letNextInLocked wakes the first submitter, if there is room for it.
func (r *queueRoom) letNextInLocked() {
	if first := r.submitters.Front(); first != nil && !r.fullLocked() {
		r.letInLocked(first)
	}
}

// letAllInLocked wakes every submitter, so that they see that the scheduler is closing.
func (r *queueRoom) letAllInLocked() {
	for first := r.submitters.Front(); first != nil; first = r.submitters.Front() {
		r.letInLocked(first)
	}
}

func (r *queueRoom) letInLocked(s *submitter) {
	r.submitters.Remove(s)
	r.kept++
	s.letIn = true
	close(s.woken)
}

// Alarm implements [alarm.Owner].
func (s *submitter) Alarm() *alarm.Alarm { return &s.alarm }

// Wake implements [alarm.Owner].
func (s *submitter) Wake(quota.Instant) { s.turnAway(ErrQueueTimeout) }

// turnAway ends the submitter's wait with an error, unless it is over. The lock must be held.
func (s *submitter) turnAway(err error) {
	if !s.letIn && s.err == nil {
		s.room.submitters.Remove(s)
		s.err = err
		close(s.woken)
	}
}

// awaitRoomLocked is called when the queue is full. It releases the lock, and returns when room has
// been kept for the job, when it is worth looking again, or with the job's error. The caller must
// stop keeping that room once it no longer needs to release the lock.
func (j *job) awaitRoomLocked(ctx context.Context, to Target) (kept bool, err error) {
	s, o := j.node.s, j.options
	// A job that waited for room could be holding the very slot that would make some.
	if o != nil && o.failIfFull || insideJob(ctx) {
		return false, s.awaitImminentRoomLocked()
	}

	self := &submitter{room: &s.room, woken: make(chan struct{})}
	if err := onCancelLocked(to, self.turnAway); err != nil {
		return false, err
	}
	s.room.submitters.Push(self)
	if o != nil && o.StartBy != quota.Forever {
		s.alarms.Set(self, o.StartBy)
	}
	s.lock.Await(self.woken, j.ctx.Done())
	s.alarms.Clear(self)
	if err := j.ctx.Err(); err != nil {
		self.turnAway(err)
	}
	return self.letIn, self.err
}

// awaitImminentRoomLocked returns ErrQueueFull, unless a worker is on its way to start a queued job.
// That job is not really waiting, so it lets the worker arrive and returns nil.
func (s *Scheduler) awaitImminentRoomLocked() error {
	if s.workers.searching.Load() == 0 {
		return ErrQueueFull
	}
	// Next fails the hopeless jobs that it comes across, which may itself make room.
	next := s.queues.Next()
	if next == nil && s.room.fullLocked() {
		return ErrQueueFull
	}
	s.lock.Unlock()
	runtime.Gosched()
	s.lock.Lock()
	return nil
}
