package redispolicy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// This file works out what a call says. wire.go has the meaning of each argument.

const (
	// keyLinger is how long the script keeps a key that has nothing left to remember. It must
	// equal KEY_LINGER in script/state.lua.
	keyLinger = time.Second

	// inFlightExtension is how long a hold for requests in flight lasts beyond their margin. Some
	// of them may not have left yet, and the extension spaces out the calls that renew the hold.
	inFlightExtension = time.Second

	// maxMargin keeps a hold's expiry within what the script can store.
	maxMargin = 24 * time.Hour
)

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
		Edges:      k.calendarEdges(m.calls.serverTime(now)),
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
	if k.metered() && now < k.nextRefillAt {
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
			spentAt = m.calls.keyTimeNoLaterThan(r.arrivedAt)
		}
		refunds = append(refunds, [2]int64{int64(spentAt), r.n})
	}
	return refunds
}
