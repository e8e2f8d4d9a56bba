package redispolicy

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// A call goes through three steps. queueCall puts the member in a pipeline. When the pipeline
// reaches it, beginCall builds the arguments (args.go), so they are as fresh as they can be.
// finishCall then applies the reply or the error (reply.go).

// maxClockDrift says that a member's clock and the server's run apart by at most one part in
// so many. That is 500 ppm, the most by which NTP slews a clock.
const maxClockDrift = 2000

// callState is a member's record of its calls, which go one at a time.
type callState struct {
	queued  bool  // the member is waiting in a pipeline
	current *call // the call under way, or nil

	waitingJobs int64 // how many jobs were waiting when the member last asked for a grant

	// These fields are for the next call.
	nextRequest     grantRequest
	nextReport      *reportStatus // nil until a job starts
	pauseUnreported bool          // one of the member's jobs has begun or lengthened a pause
	spentHold       bool          // see callArgs.SpentHold

	// These fields describe the latest call.
	seq           int64
	firstSentAt   quota.Instant
	sentAt        quota.Instant // later than firstSentAt if the call was repeated
	report        *reportStatus // nil if no job started before it
	saidRunning   bool          // it had Running set
	amongManyKeys bool          // the client had calls for many other keys at the time

	// These fields describe the latest reply.
	acked      int64 // the number of its call, which is seq - 1 while the latest call has no reply
	keyID      int64
	keyTime    micros
	unixTime   micros // on the server's clock
	repliedAt  quota.Instant
	keyExpires quota.Instant    // when the key has nothing left to remember
	roundTrips [2]time.Duration // of that call and the one before
}

func newCallState() callState { return callState{sentAt: quota.Always, keyExpires: quota.Always} }

// busy reports whether a call is queued or under way.
func (c *callState) busy() bool { return c.queued || c.current != nil }

// askingForGrant reports whether a request for a grant awaits its call or its reply.
func (c *callState) askingForGrant() bool {
	awaitsReply := c.current != nil && c.current.Want > 0
	return awaitsReply || c.nextRequest.jobs > 0
}

// fastRoundTrip estimates the distance to the server. One slow call does not raise it.
func (c *callState) fastRoundTrip() time.Duration { return min(c.roundTrips[0], c.roundTrips[1]) }

// slowRoundTrip estimates how long the next call may take. One fast call does not lower it.
func (c *callState) slowRoundTrip() time.Duration { return max(c.roundTrips[0], c.roundTrips[1]) }

// keyTimeNoLaterThan converts a time on the member's clock to a key time. The result errs on the
// early side, by a microsecond for rounding and by as much as the two clocks can have drifted.
func (c *callState) keyTimeNoLaterThan(t quota.Instant) micros {
	sinceReply := t.Sub(c.repliedAt)
	drift := microsDown(sinceReply.Abs() / maxClockDrift)
	return max(c.keyTime+microsDown(sinceReply)-1-drift, 0)
}

// serverTime estimates the time on the server's clock. Once there has been a reply, the estimate
// is never ahead of that clock. Before, it is the member's own time.
func (c *callState) serverTime(now quota.Instant) quota.Instant {
	if c.acked == 0 {
		return now
	}
	return quota.Instant(c.unixTime.duration()).Add(now.Sub(c.repliedAt))
}

// call is one run of the script: its arguments, and what the member needs to apply the reply.
type call struct {
	callArgs
	member          *member
	counters        []*counter // in the order of Counters
	settingsVersion int
	isRepeat        bool          // an earlier call with this number got no reply
	heldGrant       bool          // the member had some of a grant left
	grantFor        time.Duration // how long a grant may be used for, from when the call is made
}

// asksAboutJob reports whether the call asks when a job can start, and is not just a report.
func (c *call) asksAboutJob() bool { return c.Want > 0 || c.WantsTicket }

// queueCall has a call made. If one is queued or under way it does nothing: the end of that call
// runs the schedule, which makes another if there is still a reason to.
func (m *member) queueCall() {
	m.setFlushable(true)
	if m.calls.busy() {
		return
	}
	m.calls.queued = true
	pipeline := &m.client.pipeline
	if m.inOutage() {
		pipeline = m.outage.pipeline
	}
	urgent := m.calls.waitingJobs >= manyKeys
	pipeline.add(m, urgent)
}

// beginCall builds the member's next call. It takes the lock.
//
// A call that got no reply may have run. So it is repeated under the same number, with the same
// spends and refunds, and the script acts on only one of the two.
func (m *member) beginCall(amongManyKeys bool) *call {
	m.lock.Lock()
	defer m.lock.UnlockOrCrash()
	now := m.lock.Now()
	calls := &m.calls

	m.releaseForFlushes()
	c := &call{
		member:          m,
		counters:        m.counters,
		settingsVersion: m.settingsVersion,
		isRepeat:        calls.seq > calls.acked,
		heldGrant:       m.holdsGrant(),
		grantFor:        m.grantUsableFor(),
	}
	for _, k := range m.counters {
		k.countArrivals(now)
	}
	if !c.isRepeat {
		m.sealReport(now)
	}
	m.fillArgs(now, c)
	if c.WantsTicket {
		m.setSubscribed(true) // The script may notify the member as soon as it has a ticket.
	}

	calls.queued = false
	calls.current = c
	calls.sentAt = now
	calls.amongManyKeys = amongManyKeys
	calls.saidRunning = c.Running

	// This call serves every reason that the member had to make one.
	calls.nextRequest = grantRequest{}
	calls.pauseUnreported = false
	m.schedule.mustCall = false
	m.schedule.reportAt = quota.Forever
	m.waitlist.notifiedTurn = quota.Forever
	return c
}

// sealReport gives a new call its number, and moves all that is unreported into it. Whatever
// jobs do from now on goes in the next report.
func (m *member) sealReport(now quota.Instant) {
	calls := &m.calls
	calls.seq++
	calls.firstSentAt = now
	calls.report = calls.nextReport
	calls.nextReport = nil
	if calls.report != nil {
		calls.report.sent = true
	}
	if m.tracker != nil {
		m.tracker.journal.seal()
	}
	for _, k := range m.counters {
		k.sent = k.unsent
		k.unsent = spend{}
		if k.localShare != nil {
			// The outage is over. Some of what was spent during it may have come back by now.
			k.sent.n = min(k.sent.n, k.localShare.counter.Usage(now).Used)
			k.localShare = nil
		}
	}
}
