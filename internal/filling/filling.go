// Package filling decides how long a batch that is not full waits for more items.
//
// A batch closes when it is admitted, so under a bucket or a gate it fills while it waits, and needs no help. A window is
// different. With 60 calls a minute and 100 items a second, the first 60 items would each go alone, and the rest would wait
// for 59 seconds. So batches that are not full are spread over the window.
//
// # Words
//
//   - A batch is full if it has all the items that it may, and otherwise partial. It is cut short if it is partial
//     although more items wait, because a limit on their costs has no room for them.
//   - A window's gap is the time between requests at which what is left of it lasts until it refills.
//   - A window's allowance is how many requests may go without a gap. A partial batch takes from it, and one comes
//     back in each gap. It is there so that a quiet batcher, or the tail of a burst, does not wait for nothing.
//   - A batch's request is a reservation that its func makes, as the HTTP client does. The request has policies and
//     windows of its own, which count as the batch's. While one waits for them, no partial batch starts. A retry does
//     not count, or one request that keeps failing would hold up every item.
//   - An item's fill deadline is when it stops waiting for others, so that it can start in time.
//
// A batch that has all its items does not wait here, unless the last was cut short, since it will probably be so too. Nor
// do the items of a caller who submits each only when the last has returned.
package filling

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Pacer is the state of one batcher.
type Pacer struct {
	most    int
	running int
	runTime time.Duration // of the latest batch to end

	batches, requests spacing
	waitingRequests   int

	fillDeadline quota.Instant // that of no waiting item is earlier
	cutShort     bool          // whether the latest batch was
	caller       loneCaller
}

// New returns the pacer of a batcher whose batches have up to most items.
func New(most int) Pacer {
	return Pacer{most: most, batches: newSpacing(), requests: newSpacing(), fillDeadline: quota.Forever}
}

// Until returns the time before which no batch is to start, given how many items wait.
func (p *Pacer) Until(waiting int) quota.Instant {
	switch {
	case waiting >= p.most && !p.cutShort: // after a batch that was cut short, the next is likely to be so too
		return quota.Always
	case p.waitingRequests > 0:
		return p.fillDeadline
	case p.caller.isKnown:
		return quota.Always
	}
	return min(max(p.batches.partialAt, p.requests.partialAt), p.fillDeadline)
}

// FillDeadline returns the earliest fill deadline of the waiting items. It may be that of one which has gone.
func (p *Pacer) FillDeadline() quota.Instant { return p.fillDeadline }

// Joining tells of an item that is about to join those that wait.
func (p *Pacer) Joining(now quota.Instant, waiting int, fillDeadline quota.Instant) {
	if waiting == 0 {
		p.fillDeadline = quota.Forever
	}
	p.fillDeadline = min(p.fillDeadline, fillDeadline)
	p.caller.joining(now, waiting+p.running == 0, p.runTime)
}

// Batch describes a batch that has just been charged, and the items that it has left waiting.
type Batch struct {
	Items, Waiting int
	FillDeadline   quota.Instant // that of no waiting item is earlier
	Windows        []admit.Room  // that it counts against
}

// Started tells of a batch, and reports whether that was cut short.
func (p *Pacer) Started(now quota.Instant, b Batch) (cutShort bool) {
	full := b.Items == p.most
	p.cutShort = !full && b.Waiting > 0
	p.fillDeadline = b.FillDeadline
	p.running++
	p.batches.started(now, full, p.runTime, b.Windows)
	p.caller.started(now, p.runTime)
	return p.cutShort
}

// Ended tells that a batch has ended, and how long it took.
func (p *Pacer) Ended(now quota.Instant, took time.Duration) {
	p.running--
	p.runTime = took
	p.caller.lastResult = now
}

// RequestWaits tells that a running batch has begun to wait for a request's turn.
func (p *Pacer) RequestWaits() { p.waitingRequests++ }

// RequestStarted ends that wait, for a batch with so many items. windows is nil if the request has failed.
func (p *Pacer) RequestStarted(now quota.Instant, items int, windows []admit.Room) {
	p.waitingRequests--
	p.requests.started(now, items == p.most, p.runTime, windows)
}

// loneCaller recognises a caller who submits an item only when the last has returned. No wait could fill such a batch.
//
// The evidence is items that came soon after a result, and then waited, for long in all, with no other coming. From then on
// items go at once, for as long as each comes alone and as promptly.
type loneCaller struct {
	isKnown      bool
	waitedInVain time.Duration // by the latest items, which all came alone
	thinkTime    time.Duration // from a result to the item that was the evidence

	lastResult quota.Instant

	// These are of the latest item.
	cameAlone   bool // no other was waiting or running
	cameAt      quota.Instant
	afterResult time.Duration
}

func (c *loneCaller) joining(now quota.Instant, alone bool, runTime time.Duration) {
	c.cameAlone = alone
	c.cameAt = now
	c.afterResult = now.Sub(c.lastResult)
	isPrompt := c.afterResult <= max(2*c.thinkTime, runTime)
	c.isKnown = c.isKnown && alone && isPrompt
}

func (c *loneCaller) started(now quota.Instant, runTime time.Duration) {
	const longWait = 4 // times as long as the caller has needed to come back
	waited := now.Sub(c.cameAt)
	if !c.cameAlone || waited == 0 {
		c.waitedInVain = 0
		return
	}
	c.waitedInVain += waited
	if c.waitedInVain/longWait > max(c.afterResult, runTime) {
		c.isKnown = true
		c.thinkTime = c.afterResult
	}
}
