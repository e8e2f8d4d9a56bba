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

	// rampRate is how many requests the ramp lets out in a first second of silence. After
	// t seconds it is rampRate×t², so 200 have left within 4 s.
	rampRate = 14

	// rampPart is the part of the time to its last call that a request may spend in the ramp.
	rampPart = 1.0 / 6

	// doublingWidth is the width at which the ramp doubles in a round trip without counts.
	// A host that takes so many requests at once is unlikely to have a tight limit.
	doublingWidth = 40

	// rivals is how many clients may be spending the same credit unseen.
	rivals = 8

	// cheap is the part of a window that is given up to spare one refusal.
	cheap = 1.0 / 25

	// stretch is the factor by which one piece of feedback changes a wait, and fade is what
	// is left of an old estimate after one more answer.
	stretch = 1.25
	fade    = 0.97

	// convincing is how many setbacks make a wall, and how many walls prove a schedule.
	convincing = 3

	// forgiveness is how much of a setback each accepted request makes up for. A host may
	// thus refuse one request in six at random without being slowed.
	forgiveness = 0.2

	// A wall is first probed after firstProbe, and then at least every longestProbe. A host
	// that may be down is probed at least every healthProbe.
	firstProbe   = 500 * time.Millisecond
	healthProbe  = 10 * time.Second
	longestProbe = 10 * time.Minute

	// probeBalance is the length of run at which each probe adds half to the time waited.
	probeBalance = 25

	// seniority is the part of its age for which a schedule is kept before a faster is tried.
	seniority = 0.05

	// testCost is the part of the time, or of the requests, that may be lost to testing
	// whether a limit has risen.
	testCost = 0.1
)

// These bound what a server can make the learner remember.
const (
	maxAmount   = 1 << 44              // keeps sums of costs far from overflow
	longestWait = 400 * 24 * time.Hour // and sums of times
	maxQuotas   = 16
	maxEntries  = 2048 // in a history
)
