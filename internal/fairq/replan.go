package fairq

import "github.com/sluice/sluice/quota"

// Replanned tells the tree that n has another policy. The jobs at and below n keep their order, and those that
// are now hopeless fail.
func (t *Tree[J]) Replanned(n *Node[J], now quota.Instant) {
	if n.queue == nil {
		return
	}
	t.review(n.queue, now, func(j J) bool {
		options := j.Options()
		return options != nil || j.Node().Priced() || t.patienceOf(j, options) != endlessPatience
	})
	t.recheckBelow(n.queue)
	t.Charged(n)
}

// recheckBelow is Recheck for the node of q, which may be nil, and for every node below it.
func (t *Tree[J]) recheckBelow(q *queue[J]) {
	if q == nil {
		return
	}
	for child := q.children.Front(); child != nil; child = q.children.Next(child) {
		t.recheckBelow(child)
	}
	q.fault = nil
	t.Recheck(q.node)
}
