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

	Stage() *admit.Stage

	// These serve where the job may have no party yet.
	Queued() bool
	Running() bool

	// KeyFamily returns the family of the set of keys from which the job's path has m, or nil if m is not a key's.
	KeyFamily(m *admit.Meter) *Family

	// Party returns the party of a job that has not finished, and makes it with [NewParty] if there is none.
	Party() *Party

	// ChooseStage lets a queued job that could start at any of several stages choose the one at which to borrow, given
	// those of its lenders. Stage returns that one until the job starts.
	ChooseStage(lenders iter.Seq[*admit.Stage]) (hasChoice bool)

	// The rest are for a queued job. These three ask the methods of [fairq.Tree] that have their names.
	LacksSlot(m *admit.Meter) bool
	ReadyAt(slotless []*admit.Meter) (at quota.Instant, eased *admit.Signal)
	MayJumpAhead() bool

	// Rank returns the rank in the job's options, without allocating options for a job that has none.
	Rank() int64

	// Options returns the job's options, for a loan to change. Requeue then moves the job to its new position.
	Options() *fairq.Options
	Requeue()
}

// Scheduler is what this package needs of the scheduler that a job is in.
type Scheduler struct {
	Lock     *admit.Lock
	Alarms   *alarm.Set
	Dispatch admit.Listener // starts the jobs that can start, and leads to a call of Settled
	Limit    RunningLimit

	settled admit.Signal
}

// RefusedBy must be called when a policy that gives out slots refuses a job. A waiting parent may have one to lend.
func (s *Scheduler) RefusedBy(m *admit.Meter) {
	if *m.Lending() != nil { // most gates never need a record
		policyGate{m}.record().refused.Raise(s.Lock)
	}
}

// RefusedByLimit is RefusedBy for the running limit.
func (s *Scheduler) RefusedByLimit() { s.Limit.record().refused.Raise(s.Lock) }

// Settled must be called whenever the scheduler has started all the jobs that it can.
func (s *Scheduler) Settled() { s.settled.Raise(s.Lock) }

func (s *Scheduler) whenSettled(subscription *admit.Subscription, listener admit.Listener) {
	s.settled.Subscribe(subscription, listener)
	s.Lock.Later(s.Dispatch)
}
