package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/quota"
)

// EventKind is a step in a job's life.
type EventKind uint8

// A job is Submitted once and Finished once. Between them each attempt is Started,
// may be Refused by the server, and is followed by Retrying if there will be another.
const (
	Submitted EventKind = iota + 1
	Started
	Refused
	Retrying
	Finished
)

var eventNames = [...]string{Submitted: "submitted", Started: "started", Refused: "refused", Retrying: "retrying", Finished: "finished"}

// String returns the kind's name in lower case.
func (k EventKind) String() string {
	if k < Submitted || k > Finished {
		return "EventKind(" + strconv.Itoa(int(k)) + ")"
	}
	return eventNames[k]
}

// Event is one step in the life of one job.
type Event struct {
	Kind EventKind

	// Job is the same in all of a job's events, and unique in its scheduler.
	Job uint64

	// Context is the one that the job was submitted with.
	Context context.Context

	// Endpoint is the names on the job's path, joined by "/", without the keys.
	// Keys has those, outermost first.
	Endpoint string
	Keys     []string

	// Attempt counts the attempts that have started.
	Attempt int

	// Time is when the event happened. Submitted is when the job was submitted.
	// Queued is when the job began to wait for its current attempt, which for a retry is
	// when the attempt before ended. Started is when that wait ended, or zero if it has not.
	Time, Submitted, Queued, Started time.Time

	// Err is the job's error, or for Retrying the attempt's.
	Err error

	// Dropped is how many events the observer has lost, by being too slow, since it
	// was last called.
	Dropped int
}

// WithObserver calls observe for every event, in order, on a goroutine of its own.
// The option may be given more than once.
//
// An observer cannot hold up jobs. A panic in it is recovered, and if it falls 2,097,152
// events behind, new events are dropped until it catches up. [Stats] counts both.
//
// [Scheduler.Shutdown] waits for observers to catch up. To stop the scheduler from inside
// observe, call Close, which does not wait.
func WithObserver(observe func(Event)) Option {
	must(observe != nil, "WithObserver: observe is nil")
	return withFeed(observe, feedLimit)
}

// feedLimit is how many events may wait for an observer. At three events each, it covers
// a burst of 690,000 jobs.
const feedLimit = 1 << 21

// feed carries events to one observer.
type feed = report.Feed[eventRecord]

func withFeed(observe func(Event), limit int) Option {
	deliver := func(r *eventRecord, dropped int) { observe(r.event(dropped)) }
	return func(c *config) { c.feeds = append(c.feeds, report.NewFeed(limit, deliver)) }
}

// flushFeeds waits until every observer has caught up, or until ctx ends.
func (s *Scheduler) flushFeeds(ctx context.Context) error {
	for _, f := range s.feeds {
		if err := f.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// eventRecord is an event in the form that is cheapest to make under the scheduler's lock.
// The feed's goroutine turns it into an Event.
type eventRecord struct {
	kind    EventKind
	attempt int32
	job     uint64
	ctx     context.Context
	node    *node
	err     error

	// These are the times of an Event. started is notStarted while the job waits.
	at, submitted, queued, started quota.Instant
}

const notStarted = quota.Forever

// jobHistory is what an observed job must remember for its events.
type jobHistory struct {
	ctx                        context.Context
	submitted, queued, started quota.Instant
}

// newHistoryLocked returns the history of a job that is being submitted, or nil if nobody observes.
func (s *Scheduler) newHistoryLocked(ctx context.Context) *jobHistory {
	if s.feeds == nil {
		return nil
	}
	return &jobHistory{ctx: ctx, submitted: s.lock.Now()}
}

// beginWait notes that the job has begun to wait for an attempt.
func (h *jobHistory) beginWait(at quota.Instant) {
	h.queued = at
	h.started = notStarted
}

// emitLocked tells the observers of a step in j's life. It is small enough to be inlined,
// so a scheduler without observers pays for no call.
func (j *job) emitLocked(kind EventKind, err error) {
	if j.options != nil && j.options.history != nil {
		j.recordLocked(kind, err)
	}
}

// recordLocked brings j's history up to date, and pushes the event to every feed.
func (j *job) recordLocked(kind EventKind, err error) {
	s, o, h := j.node.s, j.options, j.options.history
	var at quota.Instant
	switch {
	case kind == Submitted && o.attempts > 0:
		// A reservation is submitted again for each retry, but to an observer it is one job.
		h.beginWait(s.lock.Now())
		return
	case kind == Submitted:
		at = h.submitted
		h.beginWait(at)
	case kind == Started:
		at = s.lock.Latest()
		if j.phase == running {
			at = j.attemptLocked().permit.Started()
		}
		h.started = at
	default:
		at = s.lock.Now()
	}
	record := eventRecord{
		kind: kind, attempt: o.attempts, job: o.Arrival, ctx: h.ctx, node: j.siteLocked(), err: err,
		at: at, submitted: h.submitted, queued: h.queued, started: h.started,
	}
	for _, f := range s.feeds {
		f.Push(&record)
	}
	switch kind {
	case Retrying:
		h.beginWait(at)
	case Finished:
		o.history = nil // or each job in a chain would keep its parent's context
	}
}

// event returns the Event for r. It runs without the scheduler's lock, so it reads only
// those fields of a node that never change.
func (r *eventRecord) event(dropped int) Event {
	e := Event{
		Kind: r.kind, Job: r.job, Context: r.ctx, Attempt: int(r.attempt), Err: r.err, Dropped: dropped,
		Time: r.at.Time(), Submitted: r.submitted.Time(), Queued: r.queued.Time(),
	}
	if r.started != notStarted {
		e.Started = r.started.Time()
	}
	const usualDepth = 4 // the names of a path this short stay on the stack
	names := make([]string, 0, usualDepth)
	for n := r.node; n.parent != nil; n = n.parent {
		switch {
		case n.isBatchers(), n.parent.isBatchers(): // an item is reported at its batcher's target
		case n.kind == keyNode:
			e.Keys = append(e.Keys, n.name)
		default:
			names = append(names, n.name)
		}
	}
	slices.Reverse(e.Keys)
	slices.Reverse(names)
	e.Endpoint = strings.Join(names, "/")
	return e
}

// WithLogger adds an observer that logs each job's events, at these levels:
//
//   - Error: a job panicked.
//   - Warn: a job failed, a server refused an attempt, or events were dropped.
//   - Info: a job will be retried.
//   - Debug: a job was submitted, started, finished or was cancelled.
//
// Records carry the submitter's context. They leave out keys, which may be credentials.
func WithLogger(logger *slog.Logger) Option {
	must(logger != nil, "WithLogger: logger is nil")
	return WithObserver(func(e Event) { logEvent(logger.Handler(), &e) })
}

// logEvent calls the handler and not a Logger, so that a record has the time of the event
// and not that of its delivery. It ignores the handler's errors, as a Logger does.
func logEvent(h slog.Handler, e *Event) {
	if e.Dropped > 0 && h.Enabled(e.Context, slog.LevelWarn) {
		r := slog.NewRecord(e.Time, slog.LevelWarn, "job events dropped", 0)
		r.AddAttrs(slog.Int("count", e.Dropped))
		_ = h.Handle(context.Background(), r)
	}
	level, message := e.summary()
	if !h.Enabled(e.Context, level) {
		return
	}
	r := slog.NewRecord(e.Time, level, message, 0)
	r.AddAttrs(slog.Uint64("job", e.Job), slog.String("endpoint", e.Endpoint))
	switch {
	case e.Kind == Submitted: // it has neither waited nor run
	case e.Started.IsZero(): // it failed while it waited
		r.AddAttrs(slog.Duration("waited", e.Time.Sub(e.Queued)))
	default:
		r.AddAttrs(slog.Int("attempt", e.Attempt), slog.Duration("waited", e.Started.Sub(e.Queued)))
		if e.Kind != Started {
			r.AddAttrs(slog.Duration("ran", e.Time.Sub(e.Started)))
		}
	}
	if e.Err != nil {
		r.AddAttrs(slog.Any("error", e.Err))
	}
	// The submitter may have left by now, and some handlers drop a record whose context has ended.
	_ = h.Handle(context.WithoutCancel(e.Context), r)
}

// summary returns the level and the message of e's record.
func (e *Event) summary() (slog.Level, string) {
	_, panicked := errors.AsType[*PanicError](e.Err)
	switch {
	case e.Kind == Refused:
		return slog.LevelWarn, "job refused"
	case e.Kind == Retrying:
		return slog.LevelInfo, "job retrying"
	case e.Err == nil:
		return slog.LevelDebug, "job " + e.Kind.String()
	case panicked:
		return slog.LevelError, "job panicked"
	case errors.Is(e.Err, context.Canceled), errors.Is(e.Err, ErrClosed):
		return slog.LevelDebug, "job cancelled"
	}
	return slog.LevelWarn, "job failed"
}
