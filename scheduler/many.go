package scheduler

import (
	"context"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/lend"
)

// Result is what one job returned.
type Result[T any] struct {
	Value T
	Err   error
}

// AwaitAll returns each future's own result, in order. If ctx ends, those that have
// not resolved get its error, and their jobs go on.
func AwaitAll[T any](ctx context.Context, futures []*Future[T]) []Result[T] {
	if w := newWait(ctx); w != nil {
		defer w.End()
		for _, f := range futures {
			w.Add(lendJob{&f.job})
		}
		unfinished := futures
		w.Block(func() bool {
			for len(unfinished) > 0 && unfinished[0].job.Finished() {
				unfinished = unfinished[1:]
			}
			return len(unfinished) == 0
		})
	}
	results := make([]Result[T], len(futures))
	// The last is likely to resolve last, so the caller is woken once and not for each.
	for i, f := range slices.Backward(futures) {
		results[i] = f.result(ctx)
	}
	return results
}

// AsCompleted yields the index and the result of every future, as each resolves. If
// ctx ends, those that have not get its error. Neither that nor leaving the loop
// cancels a job.
func AsCompleted[T any](ctx context.Context, futures []*Future[T]) iter.Seq2[int, Result[T]] {
	return func(yield func(int, Result[T]) bool) {
		c := newCompletions[int, T](ctx, false)
		defer c.abandon()
		for i, f := range futures {
			c.add(i, f)
		}
		c.yieldAll(yield)
	}
}

// mapAhead is how many jobs Map keeps submitted and not yet yielded.
const mapAhead = 16384

// Map runs job for every input and yields the results in the inputs' order. It
// reads at most 16,384 inputs ahead, so they may be endless. Leaving the loop cancels
// the jobs that are left, without waiting for them. If ctx ends, Map stops reading,
// and yields an error for each job that was cut short and for the next input.
//
// Inputs are read between results, on the caller's goroutine.
func Map[In, Out any](ctx context.Context, to Target, inputs iter.Seq[In], job func(context.Context, In) (Out, error), opts ...JobOption) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		w := newWait(ctx)
		defer w.End()
		var window []*Future[Out] // oldest first
		defer func() {
			// From the back, so that no cancelled job makes way for the next.
			for _, f := range slices.Backward(window) {
				f.Cancel()
			}
		}()
		yieldOldest := func() bool {
			r := window[0].ownResultIn(ctx, w)
			window[0] = nil
			window = window[1:]
			return yield(r.Value, r.Err)
		}
		for in := range inputs {
			ended := ctx.Err() != nil
			f := Submit(ctx, to, func(ctx context.Context) (Out, error) { return job(ctx, in) }, opts...)
			w.Add(lendJob{&f.job})
			window = append(window, f)
			for len(window) == mapAhead || len(window) > 0 && window[0].job.Finished() {
				if !yieldOldest() {
					return
				}
			}
			if ended {
				break
			}
		}
		for len(window) > 0 {
			if !yieldOldest() {
				return
			}
		}
	}
}

// Stream is the general form of [Map]: submit chooses each input's target and
// options, and results come with their inputs, as they complete. At most ahead jobs
// are submitted and not yet yielded. It panics if ahead is not positive.
//
// Leaving the loop cancels the jobs that are left.
// Inputs are read between results, on the caller's goroutine.
func Stream[In, Out any](ctx context.Context, inputs iter.Seq[In], ahead int, submit func(context.Context, In) *Future[Out]) iter.Seq2[In, Result[Out]] {
	must(ahead > 0, "Stream: ahead is %d: it must be positive", ahead)
	return func(yield func(In, Result[Out]) bool) {
		c := newCompletions[In, Out](ctx, true)
		defer c.abandon()
		for in := range inputs {
			ended := ctx.Err() != nil
			c.add(in, submit(ctx, in))
			for c.count == ahead || c.ready() {
				if !c.yieldNext(yield) {
					return
				}
			}
			if ended {
				break
			}
		}
		c.yieldAll(yield)
	}
}

// ownResultIn is ownResult for one of many jobs, whose wait is blocked meanwhile.
func (f *Future[T]) ownResultIn(ctx context.Context, w *lend.Wait) Result[T] {
	if w != nil && !f.job.Finished() {
		w.Block(f.job.Finished)
		defer w.Resume()
	}
	return f.ownResult(ctx)
}
