package lend

import (
	"iter"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/quota"
)

// Job is what this package needs of a scheduler's job.
type Job interface {
	// Scheduler and Finished need no lock.
	Scheduler() *Scheduler
	Finished() bool

	Queued() bool
	Running() bool
	Stage() *admit.Stage

	// Party returns the party of a job that has not finished, and makes it with [NewParty] if there is none.
	Party() *Party

	// The rest are for a queued job. These three ask the methods of [fairq.Tree] that have their names.
	LacksSlot(m *admit.Meter) bool
	ReadyAt(slotless []*admit.Meter) quota.Instant
	MayJumpAhead() bool

	Rank() int64

	// Options returns the job's options, for a loan to change. Requeue then moves the job to its new place.
	Options() *fairq.Options
	Requeue()

	Fail(err error)
}

// Scheduler is what this package needs of the scheduler that a job is in.
type Scheduler struct {
	Lock   *admit.Lock
	Alarms *alarm.Set
	Limit  RunningLimit

	// Running yields the running jobs, apart from reservations.
	Running iter.Seq[Job]
}

// Refused must be called when a policy that gives out slots refuses a job. A waiting parent may have one to lend.
func (s *Scheduler) Refused(m *admit.Meter) { s.refusedAt(policyGate{m}) }

// RefusedByLimit is Refused for the running limit.
func (s *Scheduler) RefusedByLimit() { s.refusedAt(&s.Limit) }

func (s *Scheduler) refusedAt(g gate) {
	g.occupancy().Refused.Raise(s.Lock)
	s.checkGateLater(g)
}
