package promises_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// A player acts out a script and writes down what it sees. It judges nothing.
//
// Jobs run, end and time out concurrently. Before each of its own steps the player lets
// the library come to rest, so the trace says which starts came before the step.
type player struct {
	*rig
	script *script
	t      *testing.T
	begin  time.Time

	latest   *played      // the job that was submitted last
	present  map[int]bool // which members are in their pools
	batchers []*scheduler.Batcher[*played, int]

	shared      context.Context // given to every job with a sharedContext
	endShared   context.CancelFunc
	shutdown    context.Context // given to Shutdown
	endShutdown context.CancelFunc

	mu      sync.Mutex // guards the rest
	jobs    []*played  // batches add themselves, so steps may read this without the lock only at rest
	trace   []event
	beat    int
	running map[int]*attempt // by job
}

// play returns the trace of a script. stuck is not nil if goroutines were left blocked.
// The trace up to that point usually shows why.
func play(t *testing.T, s *script) (trace []event, stuck error) {
	p := &player{script: s, present: map[int]bool{}, running: map[int]*attempt{}}
	defer func() {
		if r := recover(); r != nil {
			stuck = fmt.Errorf("%v", r)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		trace = p.trace
	}()
	synctest.Test(t, func(t *testing.T) {
		p.rig = newRig(s)
		p.t = t
		p.addMembersAndBatchers()
		p.begin = time.Now()
		p.shared, p.endShared = context.WithCancel(t.Context())
		p.shutdown, p.endShutdown = context.WithCancel(t.Context())
		for _, st := range slices.Concat(s.Steps, p.epilogue()) {
			if !p.followsInHaste(&st) {
				p.rest()
			}
			p.take(&st)
		}
		p.rest()
		p.lookAgain()
	})
	return
}

// followsInHaste reports whether st is taken without a rest before it. That is so for a
// job that follows a hasty one into the scheduler, so that it races with the workers.
func (p *player) followsInHaste(st *step) bool {
	previous := p.latest
	if st.Kind != submitStep || previous == nil {
		return false
	}
	needsRest := st.Job.Call.onLimiter() || st.Job.Context == childContext
	return previous.Hasty && !previous.mayWaitForRoom && previous.beat == p.beat && !needsRest
}

// epilogue returns the steps that end every script. They give each job the time to run,
// and leave no goroutine behind.
func (p *player) epilogue() (steps []step) {
	for i := range len(p.endpoints) {
		steps = append(steps, step{Kind: resumeStep, Pick: i})
	}
	for i := range p.script.Members {
		steps = append(steps, step{Kind: addStep, Pick: i})
	}
	// The longest script at one job a month needs about 40 years.
	long := step{Kind: sleepStep, For: 60 * 365 * day}
	return append(steps, long, step{Kind: finishStep}, step{Kind: closeStep}, step{Kind: sleepStep, For: day})
}

// lookAgain reads every future a second time, which would show an outcome that had been
// overwritten.
func (p *player) lookAgain() {
	ended, cancel := context.WithCancel(p.t.Context())
	cancel()
	for _, j := range p.jobs {
		if future := j.future.Load(); future != nil {
			value, err := future.Await(ended)
			p.record(event{Kind: resolved, Job: j.id, Value: value, Err: err})
		}
	}
}

// rest waits until every other goroutine is blocked.
func (p *player) rest() {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beat++
}

func (p *player) record(e event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.At = time.Since(p.begin)
	e.Beat = p.beat
	p.trace = append(p.trace, e)
}

// note records a step that is about to be taken.
func (p *player) note(st *step, job, other int) {
	p.record(event{Kind: stepped, Step: st, Job: job, Other: other})
}

func (p *player) take(st *step) {
	switch st.Kind {
	case submitStep:
		p.submit(st)
	case awaitStep:
		p.await(st)
	case sleepStep:
		time.Sleep(st.For)
		p.note(st, none, none)
	case settleStep:
		p.settle(st)
	case observeStep:
		p.observe(st)
	case sentStep, unsentStep:
		p.markSent(st)
	case cancelStep, endCtxStep:
		p.cancel(st)
	case setStep:
		p.note(st, none, none)
		require.NoError(p.t, p.values[st.Pick].set(*st.Spec))
	case rebuildStep:
		p.note(st, none, none)
		p.places[st.Pick].PerKey = st.PerKey
		if err := p.keyed[st.Pick].Rebuild(); !errors.Is(err, scheduler.ErrClosed) {
			require.NoError(p.t, err)
		}
	case pauseStep, resumeStep:
		p.pauseOrResume(st)
	case shutdownStep:
		p.note(st, none, none)
		go func() { p.record(event{Kind: drained, Job: none, Err: p.Shutdown(p.shutdown)}) }()
	case abortStep:
		p.note(st, none, none)
		p.endShutdown()
		p.shutdown, p.endShutdown = context.WithCancel(p.t.Context())
	case closeStep:
		p.note(st, none, none)
		require.NoError(p.t, p.Close())
	case addStep, removeStep:
		p.addOrRemove(st)
	case statsStep, finishStep:
		p.record(event{Kind: stepped, Step: st, Job: none, Other: none, Stats: new(p.Stats().TargetStats)})
	}
}

// pickRunning returns one of the running attempts that suit a step, or nil.
func (p *player) pickRunning(st *step, suits func(*attempt) bool) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	var suitable []*attempt
	for _, id := range slices.Sorted(maps.Keys(p.running)) {
		if suits(p.running[id]) {
			suitable = append(suitable, p.running[id])
		}
	}
	if len(suitable) == 0 {
		return nil
	}
	return suitable[st.Pick%len(suitable)]
}

// settle settles an attempt's cost. No attempt settles twice, since the manual does not
// say which of two charges a second settlement would refund.
func (p *player) settle(st *step) {
	a := p.pickRunning(st, func(a *attempt) bool { return !a.settled && !a.hosting })
	if a == nil {
		return
	}
	a.settled = true
	p.note(st, a.job, none)
	require.NoError(p.t, a.settle(unit(st.Tokens), st.Actual))
}

func (p *player) observe(st *step) {
	a := p.pickRunning(st, func(a *attempt) bool { return !a.hosting })
	if a == nil {
		return
	}
	a.observed = true
	p.note(st, a.job, none)
	refused := st.For > 0
	a.observe(quota.Report{Throttled: refused, HasRetryAfter: refused, RetryAfter: st.For, Global: st.Global})
}

// markSent calls Sent on an unsent reservation, or Unsent on a sent one. A request that
// has been settled has had its answer, so it is never taken back.
func (p *player) markSent(st *step) {
	sending := st.Kind == sentStep
	a := p.pickRunning(st, func(a *attempt) bool {
		canChange := sending || !a.settled
		return a.reservation != nil && a.sent != sending && canChange
	})
	if a == nil {
		return
	}
	a.sent = sending
	p.note(st, a.job, none)
	if sending {
		a.reservation.Sent()
	} else {
		a.reservation.Unsent()
	}
}

// cancel cancels the future or the context of a recent job.
func (p *player) cancel(st *step) {
	if len(p.jobs) == 0 {
		return
	}
	j := p.jobs[len(p.jobs)-1-st.Pick%len(p.jobs)]
	switch future := j.future.Load(); {
	case st.Kind == cancelStep && future != nil:
		p.note(st, j.id, none)
		future.Cancel()
	case st.Kind == endCtxStep && j.endCtx != nil:
		p.note(st, j.id, none)
		j.endCtx()
	}
}

func (p *player) pauseOrResume(st *step) {
	at := slices.Sorted(maps.Keys(p.endpoints))[st.Pick%len(p.endpoints)]
	p.note(st, none, at)
	if st.Kind == pauseStep {
		p.endpoints[at].Pause()
	} else {
		p.endpoints[at].Resume()
	}
}
