// Package scheduler runs funcs as fast as a set of limits allows, and no faster.
//
// [Submit] queues a job at a [Target] and returns its [Future]; [Do] also waits. Targets form a
// tree: the [Scheduler], its endpoints, and keys such as one for each tenant. A job's path is its
// target and all those above it. The job starts when every policy on its path agrees, and is then
// charged to all of them.
//
// Inside a job, [Observe] passes on what the server said and [Settle] corrects the job's cost. A job
// may submit and await children. For many jobs there are [AwaitAll], [AsCompleted], [Map] and [Stream].
// A [Pool] spreads one queue over several quotas, and a [Batcher] joins waiting items into one request.
// [Reserve] is for work that its caller does itself, such as a transport's request.
//
// A waiting job has no goroutine, timer or channel, and an idle scheduler has no goroutine, so a
// scheduler works inside a testing/synctest bubble.
package scheduler

// For those who change this package: docs/architecture.md follows one job through it, and defines
// its words. The order of waiting jobs is in internal/fairq, charging in internal/admit, a job's
// context in internal/jobctx, and the lending of slots to children in internal/lend.
//
// One lock guards a scheduler and everything in it. A func whose name ends in Locked needs that lock
// to be held. So do the methods by which those packages call back, such as Wake and Notify.

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/internal/report"
	"github.com/sluice/sluice/policy"
)

var (
	// ErrClosed fails a job that was queued at Close, or submitted after Close or Shutdown. It is
	// also the cause with which running jobs are cancelled.
	ErrClosed = errors.New("scheduler is closed")

	// ErrQueueFull fails a job that met the queue limit and could not wait for room.
	ErrQueueFull = errors.New("scheduler's queue is full")

	// ErrDeadlock means that a wait could never end. A job waited for itself, for a job that it
	// descends from, or for its whole scheduler.
	ErrDeadlock = errors.New("deadlock: the wait could only end after the jobs that are waiting")

	// ErrGoexit fails a job that called runtime.Goexit.
	ErrGoexit = errors.New("job called runtime.Goexit")

	// ErrQueueTimeout fails a job whose [QueueTimeout] ran out. It also matches
	// [context.DeadlineExceeded].
	ErrQueueTimeout = fairq.ErrQueueTimeout

	// ErrRunTimeout is the cause with which a [RunTimeout] ends a job's context. It also matches
	// [context.DeadlineExceeded].
	ErrRunTimeout error = admit.TimeoutError("job ran for longer than its timeout")
)

// PanicError is a panic in a job, a policy or a key's builder, to be matched as *PanicError. It does
// not unwrap, so panic(context.Canceled) cannot pass for a cancellation. Its fields are:
//
//	Value any    // what was passed to panic
//	Stack []byte // the stack at that point
type PanicError = admit.PanicError

const (
	defaultQueueLimit   = 1 << 24
	defaultRunningLimit = 250_000

	// highestQueueLimit keeps the counts of jobs within an int32, with room for those that are running.
	highestQueueLimit = math.MaxInt32 - defaultQueueLimit
)

// Scheduler queues jobs and starts them when their policies agree. It is the root [Target], and is
// safe for concurrent use.
type Scheduler struct {
	config
	timeouts jobctx.Timeouts[*job]
	batchers atomic.Uint64 // how many have been made, which gives each its name

	// lock is shared with every policy in the tree, and guards all that follows.
	lock admit.Lock
	root Endpoint

	room     queueRoom             // counts the jobs that wait, against the queue limit
	queues   *fairq.Tree[*job]     // has those that wait for their policies
	contexts *jobctx.Watcher[*job] // fails waiting jobs whose contexts end
	alarms   *alarm.Set            // has everything that waits for a time
	workers  workers               // starts the jobs whose turn has come
	running  runningSet            // has the attempts that are under way
	lending  lend.Scheduler        // keeps the running limit, and lends waiting parents' slots

	history *report.History // counts the starts and refusals of the last minutes

	restored restored // saved state whose endpoints and keys have not been made yet

	state lifecycle
	idle  chan struct{} // closed when no job is left; nil unless someone waits for that
}

type config struct {
	policies     []policy.Policy
	clock        clock.Clock
	queueLimit   int
	runningLimit int
	maxPause     time.Duration
	feeds        []*feed
}

// Option configures a [Scheduler]. An impossible argument panics.
type Option func(*config)

// WithPolicies applies ps to every job, on top of its endpoint's.
func WithPolicies(ps ...policy.Policy) Option {
	return func(c *config) { c.policies = append(c.policies, ps...) }
}

// WithClock replaces the real clock. Contexts' deadlines are on the real one, so they then fail a
// job when they pass, and never ahead of time.
func WithClock(c clock.Clock) Option {
	must(c != nil, "WithClock: clock is nil")
	return func(cfg *config) { cfg.clock = c }
}

// WithQueueLimit caps the jobs that are queued or in backoff. The default is 16,777,216. At the
// limit [Submit] waits for room, unless the job has [FailIfFull] or comes from inside a job.
func WithQueueLimit(n int) Option {
	must(n > 0, "WithQueueLimit: n is %d: it must be positive", n)
	return func(c *config) { c.queueLimit = min(n, highestQueueLimit) }
}

// WithRunningLimit caps the jobs that run at once. The default is 250,000.
func WithRunningLimit(n int) Option {
	must(n > 0, "WithRunningLimit: n is %d: it must be positive", n)
	return func(c *config) { c.runningLimit = n }
}

// WithMaxPause caps how long one refusal can pause its scope, whatever the server asks for. The
// default is 24 hours.
func WithMaxPause(d time.Duration) Option {
	must(d > 0, "WithMaxPause: d is %v: it must be positive", d)
	return func(c *config) { c.maxPause = d }
}

// New returns a scheduler. It starts no goroutine until it has a job to run.
func New(opts ...Option) *Scheduler {
	s := &Scheduler{config: config{
		clock:        clock.New(),
		queueLimit:   defaultQueueLimit,
		runningLimit: defaultRunningLimit,
		maxPause:     admit.DefaultMaxPause,
	}}
	for _, opt := range opts {
		opt(&s.config)
	}
	s.lock.Bind(s.clock)
	root := &s.root.node
	root.s = s
	err := root.Attach(&s.lock, nil, policy.Chain(s.policies...))
	must(err == nil, "New: %v", err)

	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	s.history = report.NewHistory(s.lock.Now())
	root.Enter()
	s.timeouts = jobctx.Timeouts[*job]{Clock: s.clock, RealTime: s.lock.RealTime(), Cause: ErrRunTimeout}
	s.room.limit = s.queueLimit
	s.workers.s = s
	s.alarms = alarm.NewSet(&s.lock, s.workers.onTimer)
	s.lending = lend.Scheduler{Lock: &s.lock, Alarms: s.alarms, Dispatch: &s.workers}
	s.lending.Limit.Init(&s.lock, s.runningLimit)
	s.queues = fairq.New[*job](&s.workers, &s.lock, s.alarms, &root.Node)
	s.contexts = jobctx.NewWatcher[*job](&s.lock, waitingJobs{s})
	return s
}

// must panics if a caller's argument is impossible.
func must(ok bool, format string, args ...any) {
	if !ok {
		panic("scheduler: " + fmt.Sprintf(format, args...))
	}
}
