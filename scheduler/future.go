package scheduler

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/lend"
)

// Future is the outcome of a job, which arrives exactly once. It is safe for concurrent use.
type Future[T any] struct {
	job   job
	fn    func(context.Context) (T, error)
	value T
}

var errNilJob = errors.New("scheduler: job is nil")

// newFuture makes a job's one allocation. If it returns an error too, the job must fail with that.
func newFuture[T any](ctx context.Context, s *Scheduler, fn func(context.Context) (T, error), opts []JobOption) (f *Future[T], invalid error) {
	if len(opts) == 0 && s.feeds == nil {
		f = new(Future[T])
	} else {
		both := new(struct {
			future  Future[T]
			options jobOptions
		})
		f = &both.future
		f.job.options = &both.options
		invalid = both.options.init(opts)
	}
	f.fn = fn
	f.job.task = f
	f.job.ctx.Init(ctx, &f.job)
	if fn == nil {
		invalid = errNilJob
	}
	return f, invalid
}

func (f *Future[T]) run(ctx context.Context) (err error) {
	f.value, err = f.fn(ctx)
	return err
}

func (f *Future[T]) discardValue() { f.value = *new(T) }
func (f *Future[T]) discardFunc()  { f.fn = nil }

// Await returns the job's result once it has one. If ctx ends first, Await returns ctx's error and
// the job goes on.
//
// Inside a job, pass that job's context, or one derived from it. The awaited job can then run in the
// gate slots of the one that waits for it.
func (f *Future[T]) Await(ctx context.Context) (T, error) {
	if !f.job.Finished() && insideJob(ctx) {
		// A child that was just submitted is probably about to run. If it is quick, letting it go
		// first spares the parent the work of blocking and lending.
		runtime.Gosched()
	}
	if !f.job.Finished() {
		w := newWait(ctx)
		defer w.End()
		w.BlockOn(lendJob{&f.job})
	}
	r := f.result(ctx)
	return r.Value, r.Err
}

// result waits for the job's result, or for ctx to end.
func (f *Future[T]) result(ctx context.Context) Result[T] {
	if err := f.job.await(ctx); err != nil {
		return Result[T]{Err: err}
	}
	return Result[T]{f.value, f.job.err()}
}

// ownResult is result for a future that nobody else holds. If ctx ends, it withdraws a job that is
// waiting, and goes on waiting for one that is running.
func (f *Future[T]) ownResult(ctx context.Context) Result[T] {
	if err := f.job.await(ctx); err != nil {
		f.job.withdraw(err)
		<-f.Done()
	}
	return Result[T]{f.value, f.job.err()}
}

// Done returns a channel that is closed once the job has a result. A job that waits on this channel
// keeps its gate slots to itself, so inside a job use Await.
func (f *Future[T]) Done() <-chan struct{} { return f.job.done() }

// Cancel fails a waiting job at once with [context.Canceled]. Of a running job it cancels the
// context, and the result is whatever the job then returns.
func (f *Future[T]) Cancel() {
	j := &f.job
	if j.Finished() {
		return
	}
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if j.phase == running {
		j.ctx.Cancel(context.Canceled)
	} else {
		j.withdrawLocked(context.Canceled)
	}
}

func (j *job) withdraw(err error) {
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	j.withdrawLocked(err)
}

// outcome is a job's result or, until it has one, those who wait for it.
type outcome struct {
	// These never change, and may be read without the lock.
	final bool
	err   error

	done      chan struct{} // nil unless someone has asked for it
	listeners []listener
	party     *lend.Party // nil unless the job is awaited by a job, or awaits one
}

// listener hears of a job's progress, with the lock held: when the job starts or finishes.
type listener interface{ jobChanged(j *job) }

// These outcomes are shared, so that most jobs need no allocation to finish, even a million at once.
var (
	succeeded = &outcome{final: true}
	cancelled = &outcome{final: true, err: context.Canceled}
)

func outcomeOf(err error) *outcome {
	switch err {
	case nil:
		return succeeded
	case context.Canceled: //nolint:errorlint // an error that wraps it must be kept whole
		return cancelled
	}
	return &outcome{final: true, err: err}
}

// publishLocked makes the job's result visible, and wakes those who wait for it.
func (j *job) publishLocked(err error) {
	waiting := j.outcome.Swap(outcomeOf(err))
	if waiting == nil {
		return
	}
	for _, l := range waiting.listeners {
		l.jobChanged(j)
	}
	waiting.party.Finished() // after the listeners, since a wait for many asks whether its result has arrived
	if waiting.done != nil {
		close(waiting.done)
	}
}

// err returns the job's error, or nil if it has not finished.
func (j *job) err() error {
	if o := j.outcome.Load(); o != nil {
		return o.err
	}
	return nil
}

// waitersLocked returns those who wait for a job that has not finished.
func (j *job) waitersLocked() *outcome {
	if j.outcome.Load() == nil {
		j.outcome.Store(new(outcome))
	}
	return j.outcome.Load()
}

// listenLocked adds a listener to a job that has not finished.
func (j *job) listenLocked(l listener) {
	o := j.waitersLocked()
	o.listeners = append(o.listeners, l)
}

func (j *job) unlistenLocked(l listener) {
	if o := j.outcome.Load(); o != nil && !o.final {
		o.listeners = slices.DeleteFunc(o.listeners, func(other listener) bool { return other == l })
	}
}

func (j *job) tellListenersLocked() {
	if o := j.outcome.Load(); o != nil {
		for _, l := range o.listeners {
			l.jobChanged(j)
		}
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// done returns a channel that is closed once the job has finished.
func (j *job) done() <-chan struct{} {
	if j.Finished() {
		return closedChannel
	}
	s := j.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	if j.Finished() {
		return closedChannel
	}
	o := j.waitersLocked()
	if o.done == nil {
		o.done = make(chan struct{})
	}
	return o.done
}

// await blocks until the job has finished, and otherwise returns why it gave up.
func (j *job) await(ctx context.Context) error {
	if j.Finished() {
		return nil
	}
	if j.encloses(ctx) {
		return ErrDeadlock
	}
	jobctx.Await[*job](ctx, j.done())
	if j.Finished() { // a result that is there wins, even if ctx has ended too
		return nil
	}
	return ctx.Err()
}

// encloses reports whether ctx descends from the job, which must not have finished.
func (j *job) encloses(ctx context.Context) bool {
	for ancestor := range jobctx.Unfinished[*job](ctx) {
		if ancestor == j {
			return true
		}
	}
	return false
}
