package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/quota"
)

// RetryPolicy says when a job is tried again. The zero RetryPolicy retries a
// throttled attempt, up to five attempts in all.
type RetryPolicy struct {
	// Attempts is the most attempts, counting the first. 0 means 5.
	Attempts int

	// Backoff is the wait after the first attempt, and doubles after each later
	// one, up to MaxBackoff. 0 means 100 ms, and 30 s or Backoff, if that is longer.
	Backoff, MaxBackoff time.Duration

	// NoJitter waits exactly the backoff, instead of between half and all of it.
	NoJitter bool

	// If says whether to retry an attempt that failed or was throttled, which is
	// to say that its latest [Observe] was of a refusal. Nil retries only the
	// throttled. A job that panicked or was cancelled is never retried.
	If func(err error, throttled bool) bool
}

// Retry tries the job again as p says. Each attempt passes through the policies,
// and goes ahead of newer jobs. A job in backoff holds no slot. When attempts run
// out, the last one's result stands.
func Retry(p RetryPolicy) JobOption {
	p.Attempts = cmp.Or(p.Attempts, 5)
	p.Backoff = cmp.Or(p.Backoff, 100*time.Millisecond)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, max(30*time.Second, p.Backoff))
	return JobOption{kind: optRetry, retry: &p}
}

func (p *RetryPolicy) validate() error {
	if p.Attempts < 0 || p.Backoff < 0 || p.MaxBackoff < 0 {
		return fmt.Errorf("a RetryPolicy's Attempts (%d), Backoff (%v) and MaxBackoff (%v) must not be negative",
			p.Attempts, p.Backoff, p.MaxBackoff)
	}
	return nil
}

// delay returns the wait after the given number of attempts.
func (p *RetryPolicy) delay(attempts int32) time.Duration {
	wait := quota.Backoff{First: p.Backoff, Max: p.MaxBackoff}.After(int(attempts))
	if p.NoJitter {
		return wait
	}
	return quota.Jitter(wait)
}

// wants reports whether the last of some attempts should be followed by another. p may be nil. It runs
// a user's code, so it is called without the lock.
func (p *RetryPolicy) wants(attempts int32, err error, throttled bool) bool {
	succeeded := err == nil && !throttled
	switch {
	case p == nil, succeeded, int(attempts) >= p.Attempts:
		return false
	case p.If == nil:
		return throttled
	}
	return p.If(err, throttled)
}

// backOffLocked has a job whose attempt failed with err wait to be queued again. If the job's
// deadline comes first, it fails at once.
func (j *job) backOffLocked(now quota.Instant, err error) {
	s, o := j.node.s, j.options
	j.task.discardValue()
	o.lastErr = err
	o.KeepsAge = true
	o.LastRetry = int(o.attempts)+1 >= o.retry.Attempts
	o.StartBy = quota.Forever // the queue timeout is for each attempt
	until := now.Add(o.retry.delay(o.attempts))
	if until > s.queues.Deadline(j) {
		refusal := &admit.LimitedError{Policy: "backoff", Wait: until.Sub(now), Until: until.Time()}
		j.resolveLocked(j.withLastError(admit.TooLate(context.DeadlineExceeded, refusal)))
		return
	}
	j.countRetryLocked(err)
	if o.site != nil {
		j.moveToSiteLocked(j.targetLocked())
	}
	j.phase = backingOff
	s.room.waiting++
	s.contexts.Add(&j.ctx, false)
	s.alarms.Set(j, until)
}

// endBackoffLocked queues a job whose backoff is over.
func (j *job) endBackoffLocked(now quota.Instant) {
	j.node.s.room.waiting-- // enqueueLocked counts it again
	j.options.startQueueTimeout(now)
	j.enqueueLocked()
}

func (j *job) countRetryLocked(err error) {
	j.addTotalsLocked(totals{retried: 1})
	j.emitLocked(Retrying, err)
}

// withLastError adds to the error of a job that fails while it waits that of any earlier attempt.
func (j *job) withLastError(err error) error {
	if j.options == nil || j.options.lastErr == nil {
		return err
	}
	return fmt.Errorf("%w; the last attempt failed with: %w", err, j.options.lastErr)
}

// Retry releases r, waits for backoff and reserves again with the same options, ahead of requests
// that are newer than r. to must belong to the same scheduler.
func (r *Reservation) Retry(ctx context.Context, to Target, backoff time.Duration) (*Reservation, error) {
	s := r.s
	must(to.scheduler() == s, "Retry: the target belongs to another scheduler")
	must(ctx != nil, "Retry: ctx is nil")
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()

	next := &Reservation{s: s}
	next.own.copyFrom(ctx, &r.own)
	next.own.options.KeepsAge = !r.steppedBack
	if r.own.startedAt >= r.own.options.LastCall {
		next.own.options.LastCall = quota.Forever // a request gets one last call
	}

	// The pin keeps Wait and Shutdown from taking the gap between the attempts for the end.
	next.own.pinned = &s.root.node
	next.own.pinned.pinLocked()
	defer next.own.unpinLocked()
	r.endLocked(errRetried, func(j *job) {
		j.countRetryLocked(nil)
		j.retireLocked(nil)
	})
	if backoff > 0 {
		s.workers.Dispatch()
		s.awaitBackoffLocked(ctx, to, backoff)
	}
	held, err := next.reserveLocked(ctx, to)
	if next.own.job.node == nil { // its surcharge failed, so it was never accepted
		r.own.job.emitLocked(Finished, err)
	}
	s.workers.Dispatch()
	return held, err
}

// StepBack makes the next Retry queue behind the requests that are waiting, so that one
// which keeps failing does not hold them up.
func (r *Reservation) StepBack() {
	r.s.lock.Lock()
	defer r.s.lock.UnlockOrCrash()
	r.steppedBack = true
}

// errRetried is what policies hear of a request that ends in Retry, which is given no error.
var errRetried = errors.New("the request failed, and is being retried")

// retryingCaller is a caller of Retry in its backoff.
type retryingCaller struct {
	alarm alarm.Alarm
	end   func()
}

func (b *retryingCaller) Alarm() *alarm.Alarm { return &b.alarm }
func (b *retryingCaller) Wake(quota.Instant)  { b.end() }

// awaitBackoffLocked releases the lock until a time has passed. It returns early if ctx ends, to is
// cancelled or the scheduler is closed, and leaves it to the reservation that follows to report that.
func (s *Scheduler) awaitBackoffLocked(ctx context.Context, to Target, d time.Duration) {
	over := make(chan struct{})
	b := &retryingCaller{end: sync.OnceFunc(func() { close(over) })}
	if s.state == closed || onCancelLocked(to, func(error) { b.end() }) != nil {
		return
	}
	s.alarms.Set(b, s.lock.Now().Add(d))
	s.lock.Await(over, ctx.Done())
	s.alarms.Clear(b)
}
