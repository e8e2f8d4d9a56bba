package lend

import (
	"iter"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// gate is anything that gives each running job a slot. Two values are equal if they are the same gate.
type gate interface {
	// covers reports whether a job needs a slot here.
	covers(j Job) bool

	// lacksSlot reports whether a queued job would be admitted here, if only it had a slot.
	lacksSlot(j Job) bool

	// cooldown returns how long a slot must rest between two jobs.
	cooldown(now quota.Instant) time.Duration

	// isGuess reports whether the gate is a Tracker, whose slots are its guess at what a server can take.
	isGuess() bool

	// freeAt returns when to ask again for a free slot: now if there is one, and Forever if that depends
	// on a job ending.
	freeAt(now quota.Instant) quota.Instant

	// take takes a slot for jobs that are already running, whether or not one is free.
	take(now quota.Instant) *quota.Claim

	// release gives back a slot, given what take returned.
	release(now quota.Instant, claim *quota.Claim)

	// freed returns a signal that is raised when a slot may have come free.
	freed() *admit.Signal

	// keyFamily returns the family of the set of keys from which a job's path has the gate, or nil.
	keyFamily(j Job) *Family

	record() *gateRecord
}

// gatesOf yields the gates at which a job needs a slot.
func gatesOf(j Job) iter.Seq[gate] {
	return func(yield func(gate) bool) {
		if !yield(&j.Scheduler().Limit) {
			return
		}
		for m := range j.Stage().SlotMeters {
			if !yield(policyGate{m}) {
				return
			}
		}
	}
}

// metersOf returns the meters of those gates that are policies, and whether the running limit is among them too.
func metersOf(gates []gate) (meters []*admit.Meter, hasLimit bool) {
	for _, g := range gates {
		if policy, ok := g.(policyGate); ok {
			meters = append(meters, policy.meter)
		} else {
			hasLimit = true
		}
	}
	return meters, hasLimit
}

// policyGate is a policy that gives out slots.
type policyGate struct{ meter *admit.Meter }

func (g policyGate) covers(j Job) bool                        { return j.Stage().Has(g.meter) }
func (g policyGate) lacksSlot(j Job) bool                     { return j.LacksSlot(g.meter) }
func (g policyGate) cooldown(now quota.Instant) time.Duration { return g.meter.Cooldown(now) }
func (g policyGate) isGuess() bool                            { return g.meter.Kind.Tracks }
func (g policyGate) freed() *admit.Signal                     { return g.meter.Freed() }

func (g policyGate) keyFamily(j Job) *Family { return j.KeyFamily(g.meter) }

func (g policyGate) record() *gateRecord {
	field := g.meter.Lending()
	if *field == nil {
		*field = &gateRecord{gate: g}
	}
	return (*field).(*gateRecord)
}

// A Tracker would count a further slot as a further request to its server, so none is ever taken from one.

func (g policyGate) freeAt(now quota.Instant) quota.Instant {
	if g.isGuess() {
		return quota.Forever
	}
	return g.meter.SlotFreeAt(now)
}

func (g policyGate) take(now quota.Instant) *quota.Claim {
	if g.isGuess() {
		return nil
	}
	return g.meter.TakeSlot(now)
}

func (g policyGate) release(now quota.Instant, claim *quota.Claim) {
	if !g.isGuess() {
		g.meter.ReleaseSlot(now, claim)
	}
}

// RunningLimit caps the jobs that a scheduler runs at once. It is a gate that covers all of them, and its
// slots are called places.
type RunningLimit struct {
	lock         *admit.Lock
	limit, taken int
	placeFreed   admit.Signal
	asGate       gateRecord
}

// Init sets the limit.
func (l *RunningLimit) Init(lock *admit.Lock, limit int) {
	l.lock = lock
	l.limit = limit
	l.asGate.gate = l
}

// Free returns how many places are free.
func (l *RunningLimit) Free() int { return l.limit - l.taken }

// Take takes a place.
func (l *RunningLimit) Take() { l.taken++ }

// Release gives a place back.
func (l *RunningLimit) Release() {
	l.taken--
	l.placeFreed.Raise(l.lock)
}

func (l *RunningLimit) covers(j Job) bool                    { return l == &j.Scheduler().Limit }
func (l *RunningLimit) lacksSlot(Job) bool                   { return l.Free() <= 0 }
func (l *RunningLimit) cooldown(quota.Instant) time.Duration { return 0 }
func (l *RunningLimit) isGuess() bool                        { return false }
func (l *RunningLimit) freed() *admit.Signal                 { return &l.placeFreed }
func (l *RunningLimit) keyFamily(Job) *Family                { return nil }
func (l *RunningLimit) record() *gateRecord                  { return &l.asGate }

func (l *RunningLimit) freeAt(now quota.Instant) quota.Instant {
	if l.Free() > 0 {
		return now
	}
	return quota.Forever
}

func (l *RunningLimit) take(quota.Instant) *quota.Claim {
	l.Take()
	return nil
}

func (l *RunningLimit) release(quota.Instant, *quota.Claim) { l.Release() }
