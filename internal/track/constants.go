package track

import "time"

// These say how the learner behaves. docs/tracker.md explains each in its place.
const (
	// silence is how long a refusal can take to come back. A request that has been
	// unanswered for longer has probably been accepted.
	silence = time.Second

	// overdue is when an unanswered request has surely arrived, if it ever will.
	overdue = 10 * time.Second

	// linger is how long what was learned stays good on an idle quota.
	linger = 30 * time.Second

	// rampRate is how many requests the ramp lets out in its first second. After t
	// seconds it is rampRate×t², so 200 have left within 4 s.
	rampRate = 14

	// rampPart is the part of the time to its last call that a request may spend in
	// the ramp.
	rampPart = 1.0 / 6

	// doublingWidth is the width from which the ramp doubles in each round trip on a
	// server that gives no counts. A host that takes so many at once has room to spare.
	doublingWidth = 128

	// rivals is how many other clients may be spending the same credit unseen.
	rivals = 8

	// cheap is the part of a window that is given up to spare one refusal.
	cheap = 1.0 / 50

	// stretch is the factor by which one piece of feedback changes a horizon, and fade
	// is what is left of an old estimate after one more answer.
	stretch = 1.25
	fade    = 0.97

	// convincing is how many setbacks make a wall, and how many walls prove a pace.
	convincing = 3

	// forgiveness is how much of a setback each later acceptance cancels. A host may
	// thus fail one request in six at random without being slowed.
	forgiveness = 0.2

	// firstProbe is the shortest wait at a wall that nothing is known of. A host that
	// is down is probed at least every healthProbe.
	firstProbe  = 500 * time.Millisecond
	healthProbe = 10 * time.Second

	// probeBalance is the square root of the run whose probes each add half to the wait.
	probeBalance = 5

	// seniority is the part of its age for which a pace is kept before a faster is tried.
	seniority = 0.05

	// jitter is the most that chance adds to a wait, as a part of it.
	jitter = 0.1
)

// These bound what a server can make the learner remember.
const (
	maxAmount  = 1 << 44 // keeps sums of costs far from overflow
	maxQuotas  = 16
	maxEntries = 2048 // in a history
)
