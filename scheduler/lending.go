package scheduler

import (
	"context"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/quota"
)

// This file joins the scheduler to package lend, which lets an awaited child run in its parent's slots.

// newWait returns the wait of a call that is made with ctx, or nil if ctx is not inside a job.
func newWait(ctx context.Context) (w *lend.Wait) {
	for parent := range jobctx.Unfinished[*job](ctx) {
		if w == nil {
			w = lend.NewWait(ctx, lendJob{parent}, parent == jobctx.JobOf[*job](ctx))
		} else {
			w.AddParent(lendJob{parent})
		}
	}
	return w
}

// partyLocked returns the job's party, which is nil unless the job has awaited another or been awaited by one.
func (j *job) partyLocked() *lend.Party {
	if o := j.outcome.Load(); o != nil {
		return o.party
	}
	return nil
}

// lendJob implements [lend.Job].
type lendJob struct{ *job }

func (j lendJob) Scheduler() *lend.Scheduler { return &j.node.s.lending }
func (j lendJob) Queued() bool               { return j.phase == queued }
func (j lendJob) Running() bool              { return j.phase == running }
func (j lendJob) Stage() *admit.Stage        { return &j.site().Stage }

// site returns the node at whose gates the job has slots, or needs them.
func (j lendJob) site() *node {
	if j.phase == queued && j.options != nil && j.options.borrowsAt != nil {
		return j.options.borrowsAt
	}
	return j.siteLocked()
}

func (j lendJob) ChooseStage(lenders iter.Seq[*admit.Stage]) (hasChoice bool) {
	o := j.options
	if o == nil || o.pool == nil {
		return false
	}
	o.borrowsAt = j.lendingSiteLocked(lenders)
	return true
}

func (j lendJob) KeyFamily(m *admit.Meter) *lend.Family {
	for n := range j.site().path {
		isOwn := slices.ContainsFunc(n.Links(), func(l admit.Link) bool { return l.Meter == m })
		if isOwn && n.kind == keyNode {
			return &n.parent.children.gates
		}
	}
	return nil
}

func (j lendJob) Party() *lend.Party {
	o := j.waitersLocked()
	if o.party == nil {
		o.party = lend.NewParty(j)
		if j.phase == carried {
			o.party.CarriedBy(lendJob{&j.options.carriedBy.job}.Party(), false)
		}
	}
	return o.party
}

func (j lendJob) MayJumpAhead() bool { return j.node.s.queues.MayJumpAhead(j.job) }

func (j lendJob) LacksSlot(m *admit.Meter) bool {
	return j.node.s.queues.LacksSlot(j.job, &j.site().Node, m)
}

func (j lendJob) ReadyAt(slotless []*admit.Meter) (quota.Instant, *admit.Signal) {
	return j.node.s.queues.ReadyAt(j.job, &j.site().Node, slotless)
}

func (j lendJob) Rank() int64 {
	if j.options == nil {
		return 0
	}
	return j.options.Rank
}

func (j lendJob) Options() *fairq.Options { return &j.ensureOptionsLocked(j.node.s).Options }

// Requeue puts off the dispatch, since the queues may be in the middle of one.
func (j lendJob) Requeue() {
	s := j.node.s
	s.queues.Requeue(j.job)
	s.lock.Later(&s.workers)
}
