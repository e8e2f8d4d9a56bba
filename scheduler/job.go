package scheduler

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/admit"
)

// job is a queue entry, the context that its func is given, and the untyped half
// of its future, all in the future's one allocation. Its size decides what a
// waiting job costs.
type job struct {
	scope
	terms *terms // nil for most jobs
	node  *node  // fixed once queued

	// cell holds the job's task until it resolves, and then its error, which may be
	// read without the lock. A reservation has no task.
	cell any

	// The scheduler's lock guards these.
	slot  int32 // its place in its lane or, while it runs, among the runs
	watch int32 // its place in its context's watch, or unlisted, or 0
	state state
}

// task is the typed half of a future.
type task interface {
	call(ctx context.Context, j *job) error
	dropValue(j *job)
}

type inQueue struct{}

func (inQueue) Slot(j *job) *int32 { return &j.slot }

// open makes p ask on j's behalf.
func (j *job) open(p *admit.Permit) {
	t := j.terms
	if t == nil {
		p.Open(&j.node.stage, nil)
		return
	}
	p.Open(&j.node.stage, t.costs)
	if j.reserved() {
		p.SetLastCall(t.loan.lastCall)
	}
	if j.nested() {
		p.Nest(t.loan.within, t.loan.paid)
	}
}

// attempt tells one attempt from the next. A job with no terms has only one.
func (j *job) attempt() int32 {
	if j.terms == nil {
		return 1
	}
	return j.terms.attempts
}

// reserved reports whether j stands for a reservation.
func (j *job) reserved() bool { return j.terms != nil && j.terms.loan != nil }

// nested reports whether j is work that a running job is part-way through.
func (j *job) nested() bool {
	return j.reserved() && j.terms.loan.within != nil
}

// resolve publishes the job's outcome. It happens once.
func (j *job) resolve(err error) {
	j.cell = err
	j.state.Store(resolved)
	if g := j.signal.Load(); g != nil {
		g.announce()
	}
}

// err returns the outcome of a job that has resolved, or of a reservation.
func (j *job) err() error {
	err, _ := j.cell.(error)
	return err
}

// interrupted is the error of a job that fails while it waits, which keeps that of
// any earlier attempt.
func (j *job) interrupted(err error) error {
	if j.terms == nil || j.terms.lastErr == nil {
		return err
	}
	return fmt.Errorf("%w; the last attempt failed with: %w", err, j.terms.lastErr)
}
