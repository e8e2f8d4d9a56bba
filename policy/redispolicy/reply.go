package redispolicy

import (
	"time"

	"github.com/sluice/sluice/quota"
)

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

// applyReply ends any outage, and gives each part of the member's state its part of the reply.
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
