package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// cycle is a run of accepted requests and the blockage that ended it. It is what a schedule learns from.
type cycle struct {
	run          int64 // how many requests were accepted
	inLastPeriod int64 // how many of them left in about one period before the blockage cleared

	// firstSentAt and lastSentAt are when the run's first and last requests left.
	firstSentAt, lastSentAt quota.Instant

	// repeatedSentAt is when the request left that the schedule was repeating when it was blocked.
	// Under a window, the blockage clears when that request's part of the quota comes back.
	repeatedSentAt quota.Instant

	// These are in order of time.
	previousBlockedAt quota.Instant // the last moment of the previous blockage that is known
	runBeganAt        quota.Instant // when that blockage cleared
	blockageBeganAt   quota.Instant
	lastBlockedAt     quota.Instant // the last moment of this blockage that is known
	clearedAt         quota.Instant

	mostlyIdle  bool // for over half of the run there was nothing to send
	backlogged  bool // jobs were queued when the blockage began
	namedWait   bool // its last setback named a wait
	unavailable bool // its last setback may have come from an outage
}

// lastCycle describes the current run and the blockage that ended it. The probes that got through
// belong to the next run, so they are left out.
func (p *pacer) lastCycle(clearedAt quota.Instant) cycle {
	b := &p.blockage
	run := p.run - b.probes
	sentAt := func(nthLast int64) quota.Instant { return p.accepted.timeOfLast(b.probes + max(nthLast, 1)) }
	lastPeriodStart := clearedAt.Add(-scaleWait(p.schedule.safePeriod, stepFactor))
	return cycle{
		run:          run,
		inLastPeriod: p.accepted.since(lastPeriodStart) - b.probes,

		firstSentAt:    sentAt(run),
		lastSentAt:     sentAt(1),
		repeatedSentAt: sentAt(p.schedule.size),

		previousBlockedAt: p.lastBlockedAt,
		runBeganAt:        p.runBeganAt,
		blockageBeganAt:   b.beganAt,
		lastBlockedAt:     b.lastBlockedAt(),
		clearedAt:         clearedAt,

		mostlyIdle:  2*p.idle > b.beganAt.Sub(p.runBeganAt),
		backlogged:  b.backlogged,
		namedWait:   b.latest.namedWait > 0,
		unavailable: b.latest.unavailable,
	}
}

// briefGaps is how many average gaps between requests a brief blockage may last.
const briefGaps = 4

// timeWithoutRoom returns for how long after the run's last request the server is known to have had no room.
func (c *cycle) timeWithoutRoom() time.Duration { return c.lastBlockedAt.Sub(c.lastSentAt) }

// length returns the time from the end of the previous blockage to the end of this one.
func (c *cycle) length() time.Duration { return c.lastBlockedAt.Sub(c.previousBlockedAt) }

// blockageWasBrief reports whether room came back within a few gaps, as it does in a bucket.
func (c *cycle) blockageWasBrief() bool {
	return c.timeWithoutRoom() <= briefGaps*divideWait(c.length(), c.run)
}

// runWasABurst reports whether the run was short beside the blockage: less than twice as long.
func (c *cycle) runWasABurst() bool {
	return c.run > 1 && c.timeWithoutRoom() > c.lastSentAt.Sub(c.firstSentAt)/2
}

// looksLikeAWindow reports whether a burst was followed by a long blockage.
func (c *cycle) looksLikeAWindow() bool { return c.runWasABurst() && !c.blockageWasBrief() }
