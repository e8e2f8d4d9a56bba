package scheduler

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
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

// must panics if a caller's argument is impossible.
func must(ok bool, format string, args ...any) {
	if !ok {
		panic("scheduler: " + fmt.Sprintf(format, args...))
	}
}
