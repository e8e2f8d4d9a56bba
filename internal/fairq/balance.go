package fairq

import (
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// A node has a contender only while it has a queue. But a tenant that runs one job at a time has no queue while
// that job runs, or when it settles. So an idle node keeps its balance in a few bytes. That is a debt or a credit,
// and either lapses as its siblings are served:
//
//   - balanceRate is the node's weight, positive for a debt and negative for a credit.
//   - balanceEnds is the ledger's progress at which the balance reaches 0.
//   - balanceEpoch is the ledger's epoch. In any other, the node has no balance.

// debtorLife is how long an idle node that owes its siblings is kept, before it is looked at again.
const debtorLife = time.Minute

// shortFloat is the upper half of a float32. It has the same range, and is right to within 1%.
type shortFloat uint16

func shorten(f float64) shortFloat { return shortFloat(math.Float32bits(float32(f)) >> 16) }

func (f shortFloat) float() float64 { return float64(math.Float32frombits(uint32(f) << 16)) }

// idleContender returns the contender of a child that has no queue.
func (l *ledger[J]) idleContender(n *Node[J]) contender[J] {
	a := contender[J]{costAndWeight: costAndWeight{weight: 1}, asOf: l.progress, isNew: true}
	if n.balanceEpoch == l.epoch {
		rate := n.balanceRate.float()
		a.weight = math.Abs(rate)
		a.owed = max(n.balanceEnds-l.progress, 0) * rate
		a.asOf = min(n.balanceEnds, l.progress) // so that catchUp gives it what it has earned since the balance ended
	}
	return a
}

// keepBalance is the reverse of idleContender, for a contender that is up to date.
func (l *ledger[J]) keepBalance(n *Node[J], a *contender[J]) {
	n.balanceEpoch = l.epoch
	n.balanceRate = shorten(math.Copysign(a.weight, a.owed))
	n.balanceEnds = l.progress + a.owed/n.balanceRate.float() // by the rounded rate, so that the amount stays exact
}

// nextEpoch returns an epoch that no idle node remembers. At one a second, they last for over a century.
func (t *Tree[J]) nextEpoch() uint32 {
	t.epoch = max(t.epoch+1, 1) // 0 is that of a node with no balance
	return t.epoch
}

// Recovery is that of the node's stage, except that a node which owes its waiting siblings has yet to recover.
func (n *Node[J]) Recovery(now quota.Instant) time.Duration {
	wait := n.Stage.Recovery(now)
	if p := n.parent; p != nil && p.ledger != nil && p.queue != nil && p.ledger.idleContender(n).owed > 0 {
		return max(wait, debtorLife)
	}
	return wait
}
