package fairq

// This file has what sets a tenant's jobs apart. doc.go explains tenants.

// targetOf returns the node at which a job would wait if it had no tenant.
func targetOf[J Job[J]](j J) *Node[J] {
	if options := j.Options(); options != nil && options.OfTenant {
		return j.Node().parent.parent
	}
	return j.Node()
}

// sharesPool reports whether the siblings under n, a node on a job's path, are tenants that share the job's pool.
func sharesPool[J Job[J]](n *Node[J], j J) bool {
	options := j.Options()
	return isPooled(options) && options.OfTenant && (n == j.Node().parent || n == targetOf(j))
}

// noteTenant readies the tree for a job that is about to be queued, if it has a tenant. It turns ledgers on, and shows the
// target's queue which of its children holds the tenants. The job must have options.
func (t *Tree[J]) noteTenant(j J) {
	if !j.Options().OfTenant {
		return
	}
	t.usesLedgers = true
	t.hasTenants = true
	set := t.queueOf(j.Node().parent)
	set.parent.tenants = set
}

// front returns the first of the jobs that wait at q itself or with its tenants, or nil.
func (q *queue[J]) front() J {
	var none J
	own, _ := q.jobs.Front()
	if q.tenants == nil {
		return own
	}
	if _, next, _ := q.first(); next == q.tenants || own == none {
		return q.tenants.best()
	}
	return own
}

// tenantsWeight returns the sum of the weights of the tenants that compete for q's next turn, and of any siblings
// that they compete with. It returns 0 if there are no such tenants.
func (q *queue[J]) tenantsWeight() float64 {
	if !q.tree.hasTenants {
		return 0
	}
	if l := q.node.ledger; l != nil {
		first := l.first()
		if first == nil || first.contest.tenantCount == 0 {
			return 0
		}
		// The sum is a float that weights are added to and taken from, so rounding can leave it too small.
		return max(first.contest.weight, first.weight)
	}
	// With no ledger, a tenant has no sibling to compete with.
	var none J
	own, child, _ := q.first()
	switch {
	case child != nil:
		return child.tenantsWeight()
	case own != none && optionsOf(own).OfTenant:
		return costAndWeightAt(own, nil).weight
	}
	return 0
}
