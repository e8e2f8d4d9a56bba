package fairq

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// OpenAt opens a permit for a job at a node: its own, or a member of its pool.
func OpenAt[J Job[J]](p *admit.Permit, j J, n *Node[J]) {
	p.Open(&n.Stage, j.Options().AsRequest())
}

// check reports whether a job may start. If not, the tree's denial says why.
func (t *Tree[J]) check(j J, now quota.Instant) bool {
	return t.checkPolicies(j, now) && (t.rationings.Len() == 0 || t.checkRations(j, now))
}

func (t *Tree[J]) checkPolicies(j J, now quota.Instant) bool {
	options := j.Options()
	if options == nil { // most jobs, which are spared the rest
		t.permit.Open(&j.Node().Stage, nil)
		return t.permit.Check(now, &t.denial)
	}
	var agreed bool
	if isPooled(options) {
		agreed = t.checkPool(j, now)
	} else {
		agreed = t.checkAt(j, targetOf(j), now)
	}
	if options.Batch == nil || !agreed && t.denial.Hold.Answer == quota.Never {
		return agreed
	}
	return t.checkFilling(j, now) && agreed
}

// checkAt is check for the policies on the path from n, and a job that has options.
func (t *Tree[J]) checkAt(j J, n *Node[J], now quota.Instant) bool {
	if j.Options().Batch != nil {
		return t.checkItemAt(j, n, now)
	}
	return t.checkAlone(j, n, now)
}

// checkAlone asks the policies on the path from n about a job at its own costs.
func (t *Tree[J]) checkAlone(j J, n *Node[J], now quota.Instant) bool {
	OpenAt(&t.permit, j, n)
	return t.permit.Check(now, &t.denial)
}
