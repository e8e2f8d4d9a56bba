package redispolicy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// A call goes through three steps. queueCall puts the member in a pipeline. When the pipeline
// reaches it, beginCall builds the arguments, so they are as fresh as they can be. finishCall
// then applies the reply or the error.

const (
	// keyLinger is how long the script keeps a key that has nothing left to remember. It must
	// equal KEY_LINGER in script/state.lua.
	keyLinger = time.Second

	// inFlightExtension is how long a hold for requests in flight lasts beyond their margin. Some
	// of them may not have left yet, and the extension spaces out the calls that renew the hold.
	inFlightExtension = time.Second

	// maxMargin keeps a hold's expiry within what the script can store.
	maxMargin = 24 * time.Hour

	// maxClockDrift says that a member's clock and the server's run apart by at most one part in
	// so many. That is 500 ppm, the most by which NTP slews a clock.
	maxClockDrift = 2000
)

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
	saidRunning   bool          // it told the server that the member has jobs running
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

// fillArgs sets a call's arguments from the member's state.
func (m *member) fillArgs(now quota.Instant, c *call) {
	calls := &m.calls
	request := calls.nextRequest
	c.callArgs = callArgs{
		Member:        m.name,
		ChannelPrefix: channelPrefix,
		Seq:           calls.seq,
		Age:           microsUp(now.Sub(calls.firstSentAt)),
		Lease:         microsUp(m.lease),
		RoundTrip:     microsUp(calls.fastRoundTrip()),
		KeyID:         calls.keyID,
		KeyTime:       calls.keyTime,
		Acked:         calls.acked,
		Pause:         microsUp(m.pausedUntil.Sub(now)),
		PauseIsNew:    calls.pauseUnreported && now < m.pausedUntil,
		Running:       m.mayRefund(),
		SpentHold:     calls.spentHold,
		Want:          request.jobs,
		WantsTicket:   m.wantsTicket(request),
		Counters:      make([]counterArgs, len(m.counters)),
	}
	if m.keyShouldExist(now) {
		c.QuietPeriod = microsUp(m.quietPeriod())
	}
	if m.tracker != nil {
		c.Journal = m.journalArgs(now, c)
	}
	for i, k := range m.counters {
		c.Counters[i] = m.counterArgs(now, k, c, request.instant)
	}
}

// mayRefund reports whether the member may give something back in a later call. A repeated call
// leaves out the refunds of the jobs that have ended since its first copy.
func (m *member) mayRefund() bool {
	return m.hasRunningJobs() || slices.ContainsFunc(m.counters, func(k *counter) bool { return len(k.unsent.refunds) > 0 })
}

// keyShouldExist reports whether the key that the member knows should still be there when its
// call arrives. If so, finding another key means that the server has lost data. If not, the old
// key may simply have expired. After an outage the member assumes a loss.
func (m *member) keyShouldExist(now quota.Instant) bool {
	latestArrival := now.Add(2 * m.calls.slowRoundTrip())
	return m.inOutage() || latestArrival < m.calls.keyExpires.Add(keyLinger/2)
}

// counterArgs returns what a call says about one counter. instant is as in [grantRequest].
func (m *member) counterArgs(now quota.Instant, k *counter, c *call, instant bool) counterArgs {
	args := counterArgs{
		counterDef: k.counterDef,
		Keep:       k.toHold(),
		TTL:        microsUp(m.holdTTL(k, c, instant)),
		Spent:      k.sent.n,
		Refunds:    m.refundArgs(k),
		Edges:      k.calendarEdges(m.serverTime(now)),
		Credit:     k.sent.credit.asOf(now),
	}
	if c.asksAboutJob() {
		args.Cost = k.askedCost
	}
	if args.Spent > 0 {
		args.Age = microsDown(now.Sub(k.sent.at))
		args.MayBeEarlier = k.sent.mayBeEarlier && k.limit.Fixed
	}
	if k.Kind != kindCredit && k.fleetUse > 0 && now < k.recoveredAt {
		args.Seen = k.fleetUse
		args.SeenFor = microsUp(k.recoveredAt.Sub(now))
	}
	if k.metered && now < k.nextRefillAt {
		args.SeenCredit = &creditUpdate{Remaining: max(k.credit, 0), Reset: microsUp(k.nextRefillAt.Sub(now))}
	}
	return args
}

// holdTTL returns how long the server should keep a hold if it hears no more. A hold that expires
// counts as spent at that time, so it must last until the API has surely counted every job that
// could start on it. A gate's slots are held for a lease.
func (m *member) holdTTL(k *counter, c *call, instant bool) time.Duration {
	margin := min(k.margin, maxMargin)
	switch {
	case k.Kind == kindGate:
		return m.lease
	case k.inFlight > 0:
		return c.grantFor + margin + inFlightExtension
	case k.countsFromArrival() && !instant:
		return c.grantFor + margin
	}
	return c.grantFor
}

// refundArgs returns a counter's refunds as the script takes them. It leaves out those whose
// spend was reported to a key that has since been lost.
func (m *member) refundArgs(k *counter) (refunds [][2]int64) {
	for _, r := range k.sent.refunds {
		if r.report.keyID != m.calls.keyID {
			continue
		}
		spentAt := r.report.actedAt
		if k.countsFromArrival() {
			spentAt = m.keyTimeNoLaterThan(r.arrivedAt)
		}
		refunds = append(refunds, [2]int64{int64(spentAt), r.n})
	}
	return refunds
}

// keyTimeNoLaterThan converts a time on the member's clock to a key time. The result errs on the
// early side, by a microsecond for rounding and by as much as the two clocks can have drifted.
func (m *member) keyTimeNoLaterThan(t quota.Instant) micros {
	sinceReply := t.Sub(m.calls.repliedAt)
	drift := microsDown(sinceReply.Abs() / maxClockDrift)
	return max(m.calls.keyTime+microsDown(sinceReply)-1-drift, 0)
}

// serverTime estimates the time on the server's clock. Once there has been a reply, the estimate
// is never ahead of that clock. Before, it is the member's own time.
func (m *member) serverTime(now quota.Instant) quota.Instant {
	if m.calls.acked == 0 {
		return now
	}
	return quota.Instant(m.calls.unixTime.duration()).Add(now.Sub(m.calls.repliedAt))
}

// finishCall applies a call's reply or its error, and has the waiting jobs checked again. It
// takes the lock.
func (m *member) finishCall(c *call, r *reply, err error) {
	var retryPipeline *pipeline
	if err != nil {
		retryPipeline = m.client.retryPipeline(m.key) // It calls go-redis, so it runs outside the lock.
	}
	m.update(func(now quota.Instant) {
		m.calls.current = nil
		if err != nil {
			m.applyFailure(now, c, err, retryPipeline)
		} else {
			m.applyReply(now, c, r)
		}
		m.finishFlushes(now)
		m.runSchedule(now)
	})
}

func (m *member) applyReply(now quota.Instant, c *call, r *reply) {
	calls := &m.calls
	if m.inOutage() {
		m.outage = outage{}
		m.schedule.mustCall = true // The repeated call left out all that happened during the outage.
	}
	newKey := r.keyID != calls.keyID // The old key has expired or been lost, or there was none.
	calls.noteReply(now, c, r)
	if r.pause > 0 {
		m.pausedUntil = max(m.pausedUntil, calls.sentAt.Add(r.pause))
	}

	m.schedule.renewLeaseAt = calls.sentAt.Add((m.lease / renewalsPerLease).Truncate(time.Millisecond))
	m.schedule.renewInFlightAt = quota.Forever
	for i, k := range c.counters {
		args := &c.Counters[i]
		k.applyStatus(now, &r.counters[i], args.Keep+r.granted*args.Cost)
		if newKey {
			k.unsent.credit.forgetTotals()
		}
		if k.countsFromArrival() {
			halfLife := calls.sentAt.Add(args.TTL.duration() / 2)
			m.schedule.renewInFlightAt = min(m.schedule.renewInFlightAt, halfLife)
		}
	}
	if m.tracker != nil {
		m.tracker.applyReply(r, newKey)
	}
	m.applyGrant(now, c, r, newKey)
	m.applyTurn(now, c, r)
}

// noteReply records the reply to the latest call.
func (c *callState) noteReply(now quota.Instant, replied *call, r *reply) {
	c.acked = replied.Seq
	c.spentHold = false
	c.keyID = r.keyID
	c.keyTime = r.keyTime
	c.unixTime = r.unixTime
	c.repliedAt = now
	c.keyExpires = c.sentAt.Add(r.keyLife)
	c.roundTrips = [2]time.Duration{now.Sub(c.sentAt), c.roundTrips[0]}
	if c.report != nil {
		c.report.keyID = r.keyID
		c.report.actedAt = r.actedAt
	}
}
