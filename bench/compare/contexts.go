package main

import (
	"context"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/work"
	"github.com/sluice/sluice/scheduler"
)

// This file has the rows in which every job has a context of its own. Sluice and its
// peer run the same jobs.

// A job is the work of job number i. It returns i.
type job func(ctx context.Context, i int) (int, error)

func doNothing(_ context.Context, i int) (int, error) { return i, nil }

// selectOnDone checks for cancellation, as a job does that waits on a channel.
func selectOnDone(ctx context.Context, i int) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	default:
		return i, nil
	}
}

// deriveTimeout bounds its work with a timeout, as a job does that calls a server.
func deriveTimeout(ctx context.Context, i int) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return i, ctx.Err()
}

// sluiceRunning returns a runner that submits the job to a scheduler.
func sluiceRunning(run job) runner {
	return func(ctx context.Context, l work.Load) (measure.Sample, error) {
		s := work.Scheduler()
		defer s.Close()
		submit := func(i int) *scheduler.Future[int] {
			return scheduler.Submit(ctx, s, func(ctx context.Context) (int, error) { return run(ctx, i) })
		}
		return work.Jobs(l, submit, work.Await(ctx))
	}
}

// contextTiming is when the peer makes a job's cancellable context.
type contextTiming bool

const (
	// atSubmit gives the submitter a way to cancel each job, even while it waits, as a future does.
	atSubmit contextTiming = true

	// atStart is the cheapest way: a waiting job holds no context, and the limiter is not given it.
	// Only the job itself can then cancel it.
	atStart contextTiming = false
)

// limitedPond is a pond pool with a rate, whose jobs each get a cancellable context.
type limitedPond struct {
	pool    pond.ResultPool[int]
	limiter *rate.Limiter
	timing  contextTiming
}

func newLimitedPond(ctx context.Context, timing contextTiming) *limitedPond {
	return &limitedPond{pool: newPond(ctx), limiter: looseLimiter(), timing: timing}
}

// submit queues job number i.
func (p *limitedPond) submit(ctx context.Context, run job, i int) pond.ResultTask[int] {
	if p.timing == atSubmit {
		jobCtx, cancel := context.WithCancel(ctx)
		return p.pool.SubmitErr(func() (int, error) {
			defer cancel()
			if err := p.limiter.Wait(jobCtx); err != nil {
				return 0, err
			}
			return run(jobCtx, i)
		})
	}
	return p.pool.SubmitErr(func() (int, error) {
		if err := p.limiter.Wait(ctx); err != nil {
			return 0, err
		}
		jobCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		return run(jobCtx, i)
	})
}

// pondRunning returns a runner that submits the job to a limitedPond.
func pondRunning(run job, timing contextTiming) runner {
	return func(ctx context.Context, l work.Load) (measure.Sample, error) {
		p := newLimitedPond(ctx, timing)
		defer p.pool.StopAndWait()
		submit := func(i int) pond.ResultTask[int] { return p.submit(ctx, run, i) }
		return work.Jobs(l, submit, pond.ResultTask[int].Wait)
	}
}

// pondsRunning returns both peers for a job. speedup is the aim against the one that can do what Sluice can.
func pondsRunning(run job, speedup float64) []contender {
	return []contender{
		{pondWithContexts, pondRunning(run, atSubmit), speedup},
		{"the same, with WithCancel inside the job", pondRunning(run, atStart), 0},
	}
}

// underBackground returns a runner whose jobs are submitted with a context that cannot end.
func underBackground(run runner) runner {
	return func(_ context.Context, l work.Load) (measure.Sample, error) { return run(context.Background(), l) }
}

// perRequest times one job at a time, each under a context that ends after it, as in a server's handler.
func perRequest(ctx context.Context, l work.Load, submitAndAwait job) (measure.Sample, error) {
	return l.Calls(func(i int) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		got, err := submitAndAwait(ctx, i)
		return work.Check(i, got, err)
	})
}

func sluicePerRequest(ctx context.Context, l work.Load) (measure.Sample, error) {
	s := work.Scheduler()
	defer s.Close()
	return perRequest(ctx, l, func(ctx context.Context, i int) (int, error) {
		return scheduler.Submit(ctx, s, func(ctx context.Context) (int, error) { return selectOnDone(ctx, i) }).Await(ctx)
	})
}

func sluiceDoPerRequest(ctx context.Context, l work.Load) (measure.Sample, error) {
	s := work.Scheduler()
	defer s.Close()
	return perRequest(ctx, l, func(ctx context.Context, i int) (int, error) {
		return scheduler.Do(ctx, s, func(ctx context.Context) (int, error) { return selectOnDone(ctx, i) })
	})
}

func pondPerRequest(ctx context.Context, l work.Load) (measure.Sample, error) {
	p := newLimitedPond(ctx, atSubmit)
	defer p.pool.StopAndWait()
	return perRequest(ctx, l, func(ctx context.Context, i int) (int, error) { return p.submit(ctx, selectOnDone, i).Wait() })
}

// In the rows below, each job awaits one child that does nothing. The children have a
// scheduler or pool of their own, because parents that filled a pond pool would wait
// for ever for children queued behind them.

func sluiceChildDo(ctx context.Context, l work.Load) (measure.Sample, error) {
	children := work.Scheduler()
	defer children.Close()
	parent := func(ctx context.Context, i int) (int, error) {
		return scheduler.Do(ctx, children, func(context.Context) (int, error) { return i, nil })
	}
	return sluiceRunning(parent)(ctx, l)
}

func sluiceChildAwait(ctx context.Context, l work.Load) (measure.Sample, error) {
	children := work.Scheduler()
	defer children.Close()
	parent := func(ctx context.Context, i int) (int, error) {
		return work.Submit(ctx, children, i).Await(ctx)
	}
	return sluiceRunning(parent)(ctx, l)
}

// pondChild is the peer of both rows, since pond has only one way to await a job.
func pondChild(ctx context.Context, l work.Load) (measure.Sample, error) {
	children := newLimitedPond(ctx, atSubmit)
	defer children.pool.StopAndWait()
	parent := func(ctx context.Context, i int) (int, error) {
		return children.submit(ctx, doNothing, i).Wait()
	}
	return pondRunning(parent, atSubmit)(ctx, l)
}
