package fairq

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file notes what queues have to wait for, which helps a ledger to tell the scarce unit.

// noteBlock is noteShortage for a refusal that has just blocked q. A wait for a server's reply is no shortage.
func (t *Tree[J]) noteBlock(q *queue[J], r *admit.Refusal, now quota.Instant) {
	mayMatter := q.children.Front() != nil || q.node.ledger != nil
	if mayMatter && r.Answer != quota.Pending {
		t.noteShortage(q, r.Shortage(now))
	}
}

// noteShortage records what q has to wait for, for the ledgers at and below it.
func (t *Tree[J]) noteShortage(q *queue[J], shortage admit.Shortage) {
	if t.usesLedgers && q != nil {
		q.ensureShares().shortage = shortage
		q.shares.shortageNumber = t.NextArrival()
	}
}

// latestShortage returns the latest shortage on the path from n.
func (n *Node[J]) latestShortage() (latest admit.Shortage) {
	var number uint64
	for ; n != nil; n = n.parent {
		if q := n.queue; q != nil && q.shares != nil && q.shares.shortageNumber > number {
			latest, number = q.shares.shortage, q.shares.shortageNumber
		}
	}
	return latest
}
