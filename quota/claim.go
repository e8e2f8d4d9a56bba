package quota

import "time"

// Cost is an amount in one unit. Compare units with [SameUnit].
type Cost struct {
	Unit string
	N    int64

	// Estimated means that a transport worked N out, where the job had stated no cost. A
	// Tracker corrects such a cost by the server's counts, and never fails a job for it.
	Estimated bool
}

// Claim is one job as one policy sees it. It is valid only during the call that
// it is passed to, and a policy may write only its Mark.
type Claim struct {
	// Cost is what the job costs in the unit that this policy meters.
	Cost int64

	// Costs is every cost that the job stated.
	Costs []Cost

	// Mark is the policy's own note about this job. What it writes in Take
	// comes back in every Update.
	Mark int64

	// Start is when the job was charged.
	Start Instant

	// Sent is when the job's request left. That is Start, unless the job is a scheduler's
	// reservation or makes one. Then it is [Forever] until the request leaves. During the
	// Update that tells of a change, Sent still has its old value.
	Sent Instant

	// Seen is when the request was known to have reached the server: at its first answer, or
	// at the job's end. It is [Forever] until then, and during the Update that tells of it.
	Seen Instant

	// LastCall is when a scheduler's reservation has used half of the time to its
	// deadline. A policy that holds it only on a guess should let it go then. It is
	// [Forever] for other work, and in the retries of a request that has had its last call.
	LastCall Instant

	// Waiting is how many jobs are queued behind this policy.
	Waiting int

	// Slotless means that the work is part of a job which already holds a slot
	// of this policy. It pays its cost but must not wait for a second slot.
	Slotless bool
}

// CostIn returns the cost that the job stated in unit. A job that states no
// cost in [Requests] costs 1.
func (c *Claim) CostIn(unit string) (n int64, stated bool) {
	for _, cost := range c.Costs {
		if SameUnit(cost.Unit, unit) {
			return cost.N, true
		}
	}
	if SameUnit(unit, Requests) {
		return 1, true
	}
	return 0, false
}

// EventKind is something that happens to a job after it has been charged.
type EventKind uint8

const (
	// Ended is the last event of every job.
	Ended EventKind = iota
	// Unsent means that the request has not left yet; Sent will tell when it does.
	Unsent
	// Sent means that the request has just left.
	Sent
	// Observed brings the server's answer, or word that it is unavailable.
	Observed
	// Lost means that the request got no answer, though the job goes on.
	Lost
	// Settled brings the job's real cost in one unit.
	Settled
)

// Event tells a policy what happened to a job that it charged.
type Event struct {
	Kind EventKind

	// Err is why the work failed, when Kind is Ended, or nil if it did not. It wraps what the job
	// returned or what was passed to a reservation's Finish. It matches [context.DeadlineExceeded]
	// if the job ran out of time, and [context.Canceled] if the work was called off, which says
	// nothing of the server.
	Err error

	// Actual is the real cost, when Kind is Settled. Change is how far that
	// moves the claim's Cost: negative for a refund, 0 for another unit.
	Actual Cost
	Change int64

	// Report is the answer, when Kind is Observed. Time is the present on the
	// clock of its readings.
	Report Report
	Time   time.Time

	// Nearest is set for the policy that the readings describe: the nearest one
	// up the job's path that tracks.
	Nearest bool

	// Paused means that the report was a refusal which pauses this policy's work until
	// Resume. The nearest tracking policy hears of it first, and may move Resume, even back to now.
	Paused bool
	Resume Instant
}
