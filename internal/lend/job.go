package lend

import (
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

	Stage() *admit.Stage

	// These serve where the job may have no party yet.
	Queued() bool
	Running() bool

	// KeyFamily returns the family of the set of keys from which the job's path has m, or nil if m is not a key's.
	KeyFamily(m *admit.Meter) *Family

	// Party returns the party of a job that has not finished, and makes it with [NewParty] if there is none.
	Party() *Party

	// The rest are for a queued job. These three ask the methods of [fairq.Tree] that have their names.
	LacksSlot(m *admit.Meter) bool
	ReadyAt(slotless []*admit.Meter) (at quota.Instant, eased *admit.Signal)
	MayJumpAhead() bool

	// Rank is as in the options, which it spares the job if it has none.
	Rank() int64

	// Options returns the job's options, for a loan to change. Requeue then moves the job to its new position.
	Options() *fairq.Options
	Requeue()
}

// Scheduler is what this package needs of the scheduler that a job is in.
type Scheduler struct {
	Lock   *admit.Lock
	Alarms *alarm.Set
	Limit  RunningLimit
}

// Refused must be called when a policy that gives out slots refuses a job or, with nil, when the running limit
// does. A waiting parent may have a slot to lend.
func (s *Scheduler) Refused(m *admit.Meter) {
	var g gate = &s.Limit
	if m != nil {
		g = policyGate{m}
	}
	g.record().refused.Raise(s.Lock)
	s.checkGateLater(g)
}
