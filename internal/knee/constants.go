package knee

const (
	// firstSize is small enough not to swamp a small server, and gives a first mean in one latency.
	firstSize = 8

	// usualHeadroom is the size as a multiple of the knee, and so the latency as a multiple of the base.
	// It covers the error in the estimate. It must be well under 2, or a probe would not drain the queue.
	usualHeadroom = 1.3

	// alike is the ratio within which two latencies count as the same.
	alike = 1.1

	// far is the ratio beyond which a change is too large for noise around the headroom, so that the
	// base itself may have moved.
	far = 1.5

	// twofold is the ratio that a doubling of the load makes beyond the knee. It shows without precision.
	twofold = 2

	// These are how many standard errors a difference must span to be believed. A step that is small and
	// soon undone needs the least. Ending a ramp needs the most, since its rounds are too short to meet
	// the slowest jobs, and so look more precise than they are.
	probably    = 1
	surely      = 2
	beyondDoubt = 3

	// A round ends when its standard error is this share of its mean. A ramp looks only for latency
	// to double, so it can go on a rough figure. Other rounds must tell the base from the headroom.
	roughError   = 0.25
	preciseError = 0.07

	// A few jobs may agree by chance, so these are the fewest successes that make a rough and a precise round.
	roughSuccesses   = 8
	preciseSuccesses = 32

	// roughTurnovers bounds a rough round at a small size, where each job takes long to come by. It
	// is a multiple of the size.
	roughTurnovers = 4

	// mostSamples ends a round whose tail is so heavy that its mean would never be precise.
	mostSamples = 4096

	// clearRoundsToDouble is how many rounds in a row must show no queue before the size doubles
	// again. After only one, the size may be just at the knee.
	clearRoundsToDouble = 2

	// roundsPerProbe keeps what probes cost to about 2% of throughput.
	roundsPerProbe = 48

	// mostHalvings is how far a probe goes in search of the old base, before it accepts a new one.
	mostHalvings = 2

	// roundsOfCaution is how long the size stays below one that brought failures. It cannot do so for
	// good, since they may have been an outage's.
	roundsOfCaution = 16

	// tolerableLoss is the greatest loss that brings no retreat. It makes a round look about as much
	// slower as the headroom allows.
	tolerableLoss = 0.25

	// assumedBackground stands in for the background until a round has measured it. It is high, so
	// that only a long run of failures makes a new learner retreat. A loss against it means that nearly all jobs fail.
	assumedBackground = 0.9
)
