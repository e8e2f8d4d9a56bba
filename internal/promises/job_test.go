package promises_test

import (
	"math"
	"slices"
	"time"
)

// forever is the time of something that has not happened. A duration can be added to it
// without overflow.
const forever = time.Duration(math.MaxInt64 / 2)

// A state is how far a job has come.
type state int

const (
	awaitingRoom state = iota // its Submit is blocked at the queue limit
	queued
	running
	carried // it is an item in a running batch
	forming // it is a batch that starts later in this moment
	backingOff
	finished // its last attempt has ended, but it has not resolved
	done
)

// A job is the checker's record of one job.
type job struct {
	*jobSpec
	id     int
	parent *job // nil unless it was submitted inside a job
	node   *node
	meters []*meter // those on its node's path, which a pool's member adds to
	items  []*job   // if it is a batch

	// paidBy is set for an inner reservation that its host's admission pays for.
	paidBy *run

	callerCtx *scope // the context that it was submitted with
	funcCtx   *scope // the context that its func is given

	state state
	// since is when its present wait began, which a QueueTimeout counts from. In backoff,
	// it is when the backoff will end.
	since time.Duration
	runs  []*run

	queuedAt time.Duration // when it last joined its queue

	// These are moments.
	submittedIn int
	joinedIn    int // when it first joined the queue
	movedIn     int // when its state last changed

	shutOut     bool  // it had not joined the queue when Shutdown was called
	withdrawn   bool  // its future was cancelled while it waited
	urgent      bool  // it is an inner reservation, or has been awaited while it may have needed a loan
	mayJumpLine bool  // it is urgent, or a pool's member may take it or another job out of turn
	left        bool  // it is an item that has given up, instead of taking a batch's result
	outcome     event // once it is done
}

// A run is one attempt of a job, as the trace shows it.
type run struct {
	job    *job
	site   *node    // the lowest node that it was charged at
	meters []*meter // those that it was charged to
	batch  *job     // that carried it, if the job is an item

	// Each of these is forever until it happens. seen is the time of the first Observe.
	start, sent, seen, end time.Duration
	startedIn, endedIn     int // moments

	// takenBackAfter has how long its request had been sent at each call of Unsent.
	takenBackAfter []time.Duration

	waited    time.Duration // in the queue
	throttled bool          // its latest report was a refusal
	ends      ending

	wait   *wait   // the wait that it is blocked in, or nil
	behind []*wait // the waits that could lend to it when it started

	inner         *job // the latest reservation that was made inside it, or nil
	admissionUsed bool // a reservation that its admission paid for has been granted
}

// A scope is the checker's view of a context.
type scope struct {
	parent    *scope
	cancelled bool
	deadline  time.Duration

	desertedIn int // if it is a batch's, the moment in which the last item left
}

// wasDesertedIn reports whether s was cancelled at some point within a moment, and not by its step.
func (s *scope) wasDesertedIn(moment int) bool {
	return s != nil && (s.desertedIn == moment || s.parent.wasDesertedIn(moment))
}

func (s *scope) isCancelled() bool { return s != nil && (s.cancelled || s.parent.isCancelled()) }

func (j *job) cancelled() bool { return j.withdrawn || j.funcCtx.isCancelled() }

func (j *job) lastRun() *run { return j.runs[len(j.runs)-1] }

// waitsToStart reports whether the job has an attempt to come, and none under way.
func (j *job) waitsToStart() bool {
	return j.state == awaitingRoom || j.state == queued || j.state == backingOff
}

// startBy returns when a waiting job runs out of time.
func (j *job) startBy() time.Duration {
	if j.QueueTimeout > 0 && j.state != backingOff {
		return min(j.callerCtx.deadline, j.since+j.QueueTimeout)
	}
	return j.callerCtx.deadline
}

func (j *job) lacksCost() bool { return j.refusedForEver(j.lacksCostAt) }
func (j *job) tooCostly() bool { return j.refusedForEver(j.tooCostlyAt) }

func (j *job) lacksCostAt(m *meter) bool { return m.costOf(j) == unstated }
func (j *job) tooCostlyAt(m *meter) bool { return m.costOf(j) > m.capacity() }

// couldPass reports whether some meters would admit j once they had recovered.
func (j *job) couldPass(meters []*meter) bool {
	return !slices.ContainsFunc(meters, j.lacksCostAt) && !slices.ContainsFunc(meters, j.tooCostlyAt)
}

// refusedForEver reports whether j can never start, and a meter that refuses is one reason.
func (j *job) refusedForEver(refuses func(*meter) bool) bool {
	atMember := func(m *member) bool { return slices.ContainsFunc(m.meters, refuses) }
	never := len(j.takers()) == 0 || !j.couldPass(j.meters)
	return slices.ContainsFunc(j.meters, refuses) || never && slices.ContainsFunc(j.members(), atMember)
}

// precedes reports whether j is sure to be ahead of other, which has the same node.
func (j *job) precedes(other *job) bool {
	if j.Priority == other.Priority && j.Tenant != other.Tenant { // that is up to their shares
		return false
	}
	if j.Priority != other.Priority {
		return j.Priority > other.Priority
	}
	return j.olderThan(other)
}

// olderThan reports whether j is sure to have joined the queue before other. Submitters
// that are given room in the same moment race, so neither of their jobs is older.
func (j *job) olderThan(other *job) bool {
	if j.joinedIn != other.joinedIn {
		return j.joinedIn < other.joinedIn
	}
	return !j.waitedForRoom() && !other.waitedForRoom() && j.id < other.id
}

func (j *job) waitedForRoom() bool { return j.joinedIn > j.submittedIn }
