package promises_test

import (
	"slices"
	"time"
)

// A script is one case: a scheduler, some Limiters, and what a user does with them. It
// is plain data, and it is all that the player and the checker have in common.
type script struct {
	Values       []spec  // policy values, which several places and Limiters may share
	Places       []place // the first is the scheduler itself
	Limiters     [][]int // for each Limiter, the indexes of its values
	RunningLimit int     // 0 for the default
	QueueLimit   int     // 0 for the default
	Members      []memberSpec
	Batchers     []batcherSpec
	Steps        []step
}

// metersTokens reports whether some policy needs jobs to state a cost in tokens.
func (s *script) metersTokens() bool {
	specs := slices.Clone(s.Values)
	for _, p := range s.Places {
		specs = append(specs, p.PerKey...)
	}
	return slices.ContainsFunc(specs, func(p spec) bool { return p.Tokens })
}

// A place is an endpoint, a set of keys or a pool.
type place struct {
	Parent int    // an index into the script's places
	Depth  int    // how many keys name a target here; 0 for an endpoint
	Values []int  // the shared values that are attached here, or to every key
	PerKey []spec // the policies that are built anew for each key
	Pool   bool   // a pool has no policies, and no place under it
}

// A memberSpec describes one member of a pool. Steps may remove it, and add it again.
type memberSpec struct {
	Pool     int // an index into the script's places
	Values   []int
	Fallback bool
	After    time.Duration
	Absent   bool // whether the pool begins without it
}

// A batcherSpec describes one batcher.
type batcherSpec struct {
	Place int
	Keys  []string
	Most  int
}

type policyKind string

const (
	gateKind    policyKind = "gate"
	windowsKind policyKind = "windows"
	dripKind    policyKind = "drip"
	rateKind    policyKind = "rate"
)

// A spec describes one policy.
type spec struct {
	Kind   policyKind
	Tokens bool          // whether it meters tokens instead of requests
	Size   int64         // a gate's slots, a Drip's capacity or a Rate's burst
	Refill int64         // what a Drip or a Rate gets back in each Period
	Period time.Duration // for a gate, the cooldown
	Spans  []span        // the limits of a Windows
	Margin time.Duration // the margin of a Windows, or unstated
}

// unstated is a cost or a margin that the script leaves at the library's default.
const unstated = -1

type spanKind string

const (
	rollingSpan   spanKind = "rolling"
	fixedSpan     spanKind = "fixed"
	calendarSpan  spanKind = "calendar"
	monthSpan     spanKind = "month"
	unlimitedSpan spanKind = "unlimited"
)

// A span is one limit of a Windows.
type span struct {
	Kind  spanKind
	Count int64
	Per   time.Duration // for a month, the longest that one can be

	BillingDay int // of a month
}

const day = 24 * time.Hour

// zoneOffset is how far east of UTC the calendar windows are. A case starts at midnight
// UTC, so without an offset every calendar window would be in step with it.
const zoneOffset = time.Second

// monthsLag is how far west of UTC the months are, so that one ends while the steps are taken.
const monthsLag = 2 * time.Second

type stepKind string

const (
	submitStep   stepKind = "submit" // makes a job's call, whichever that is
	awaitStep    stepKind = "await"  // has a running job wait for futures
	sleepStep    stepKind = "sleep"
	settleStep   stepKind = "settle"
	observeStep  stepKind = "observe"
	sentStep     stepKind = "sent"
	unsentStep   stepKind = "unsent"
	setStep      stepKind = "set"
	cancelStep   stepKind = "cancel future"
	endCtxStep   stepKind = "cancel context"
	pauseStep    stepKind = "pause"
	resumeStep   stepKind = "resume"
	shutdownStep stepKind = "shutdown"
	abortStep    stepKind = "end shutdown's context"
	closeStep    stepKind = "close"
	addStep      stepKind = "add member"
	removeStep   stepKind = "remove member"
	rebuildStep  stepKind = "rebuild"
	statsStep    stepKind = "stats"

	// finishStep is never drawn. The player takes it after the script, once every job
	// has had the time to resolve.
	finishStep stepKind = "finish"
)

// A step is one thing that the user does. A step that finds nothing to act on, such as a
// settle while no job runs, is skipped.
type step struct {
	Kind stepKind
	// Pick chooses the job, value, member or place to act on, modulo how many there are.
	// That keeps a step valid when rapid drops the ones before it.
	Pick int

	For    time.Duration // how long to sleep, or a report's RetryAfter (0 is no refusal)
	Global bool          // whether the report is global
	Tokens bool          // whether to settle tokens instead of requests
	Actual int64         // the cost to settle at
	Spec   *spec         // the settings to set
	PerKey []spec        // the policies to rebuild a set's keys with
	Job    *jobSpec      // the job to submit
	Wait   *waitSpec     // how to await
}

// An awaitCall is a way to wait for futures. Do and Map wait too, but for a job of their own.
type awaitCall string

const (
	awaitOne    awaitCall = "Await"
	awaitAll    awaitCall = "AwaitAll"
	asCompleted awaitCall = "AsCompleted"
	stream      awaitCall = "Stream"
)

// A waitSpec describes how a running job waits for futures.
type waitSpec struct {
	Call      awaitCall
	Most      int           // how many futures it waits for, if there are so many
	Strangers bool          // whether they may be those of jobs other than its children
	Timeout   time.Duration // of the context that it derives for the wait; 0 for none
	Abandoned bool          // whether the job may return while another goroutine still waits
}

// A call is the way in which a job asks to start.
type call string

const (
	submitCall  call = "Submit"
	doCall      call = "Do"
	mapCall     call = "Map" // with one input
	reserveCall call = "Reserve"
	innerCall   call = "Reserve inside a job"
	itemCall    call = "Batcher.Submit"
	batchCall   call = "batch" // never drawn: the library makes a batch of items

	allowCall          call = "Limiter.Allow"
	consumeCall        call = "Limiter.Consume"
	waitCall           call = "Limiter.Wait"
	limiterReserveCall call = "Limiter.Reserve"
	tryReserveCall     call = "Limiter.TryReserve"
)

// runsFunc reports whether the scheduler runs the job's func. With the other calls the
// caller does the work.
func (c call) runsFunc() bool { return c.returnsFuture() || c.awaitsFunc() || c == batchCall }

func (c call) returnsFuture() bool { return c == submitCall || c == itemCall }

// awaitsFunc reports whether the call submits a func and then waits for it.
func (c call) awaitsFunc() bool { return c == doCall || c == mapCall }

// reserves reports whether the call is the scheduler's Reserve.
func (c call) reserves() bool { return c == reserveCall || c == innerCall }

func (c call) onLimiter() bool { return !c.runsFunc() && !c.reserves() }

// takesNoTime reports whether the call counts work that ends as it starts.
func (c call) takesNoTime() bool { return c == allowCall || c == consumeCall || c == waitCall }

// neverWaits reports whether the call returns a refusal instead of queueing.
func (c call) neverWaits() bool { return c == allowCall || c == consumeCall || c == tryReserveCall }

type contextKind string

const (
	noContext     contextKind = "background"
	ownContext    contextKind = "own"    // one that the script can cancel, perhaps with a deadline
	sharedContext contextKind = "shared" // one that several jobs have
	childContext  contextKind = "child"  // that of a running job, if there is one
)

// A jobSpec describes one job. Here a reservation and a call to a Limiter are jobs too.
type jobSpec struct {
	Call     call
	Place    int // an index into the script's places or, for a Limiter's call, its Limiters
	Keys     []string
	Batcher  int // for an item, an index into the script's batchers
	Priority int
	Tenant   string  // "" for none
	Weight   float64 // 0 for none
	Requests int64   // the cost in requests, or unstated
	Tokens   int64   // the cost in tokens, or unstated

	Context    contextKind
	FailIfFull bool
	// Each of these is 0 for none.
	Deadline, QueueTimeout, RunTimeout, MaxWait time.Duration

	Attempts     []attemptSpec // more than one asks for retries
	Backoff      time.Duration // after the first attempt; it doubles after each later one
	RetryFailure bool          // whether to retry an error as well as a refusal

	// Hasty lets the next job follow this one before the scheduler has come to rest.
	Hasty bool
}

// requests returns the job's cost in requests. What an item states is ignored.
func (j *jobSpec) requests() int64 {
	if j.Requests == unstated || j.Call == itemCall {
		return 1
	}
	return j.Requests
}

// backoffAfter returns the wait that follows the given number of attempts.
func (j *jobSpec) backoffAfter(attempts int) time.Duration { return j.Backoff << (attempts - 1) }

// mayWaitForRoom reports whether the job's call blocks while the queue is full.
func (s *script) mayWaitForRoom(j *jobSpec, isChild bool) bool {
	return s.QueueLimit > 0 && !j.Call.onLimiter() && !j.FailIfFull && !isChild
}

// An ending is how an attempt ends.
type ending string

const (
	succeeds    ending = "succeeds"
	fails       ending = "fails"
	panics      ending = "panics"
	exits       ending = "exits"       // by runtime.Goexit
	fallsShort  ending = "falls short" // a batch returns one result too few
	interrupted ending = "interrupted" // by its context; it is seen, but never scripted
)

// An attemptSpec describes what a job does once it has started.
type attemptSpec struct {
	Takes       time.Duration
	Heeds       bool // whether it returns early when its context ends
	SendsAtOnce bool // whether a scheduler's reservation calls Sent as it starts
	Ends        ending

	// A batch does as its first item says, and ends as that item's BatchEnds. If the batch
	// succeeds, each item ends as its own Ends.
	BatchEnds ending
}

// asBatch returns the attempt of a batch whose first item has a.
func (a attemptSpec) asBatch() []attemptSpec {
	a.Ends = a.BatchEnds
	return []attemptSpec{a}
}

// valueOf returns the value of an attempt that succeeds. It tells jobs apart, and their
// attempts too, of which there are fewer than ten.
func valueOf(job, attempt int) int { return 10*job + attempt }
