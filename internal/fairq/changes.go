package fairq

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file is how the tree learns that policies have grown stricter. A policy that grows more
// generous wakes its waiters itself, but a stricter one concerns queues that are not waiting for it.
//
// Say that the root is blocked because its rate is saving up for a job of the endpoint "search".
// If search's own policy now refuses that job too, the root should serve other endpoints meanwhile.
// So a queue that is blocked for a job from further down is kept in Tree.saving, and is asked again.

// Charged tells the tree that the policies on the path from n may have less room than before.
func (t *Tree[J]) Charged(n *Node[J]) {
	for ; n != nil && len(t.saving) > 0; n = n.parent {
		if _, saves := t.saving[n.queue]; saves {
			t.Recheck(n)
		}
	}
}

// Paused tells the tree that a server's refusal may have paused nodes on the path from n. The jobs
// that cannot outlast the pause fail.
func (t *Tree[J]) Paused(n *Node[J], now quota.Instant) {
	t.Reconsider()
	for ; n != nil; n = n.parent {
		t.reviewPause(n, now, n.PausedUntil())
	}
}

// reviewPause fails the jobs at or below n that cannot outlast a pause which holds them all.
func (t *Tree[J]) reviewPause(n *Node[J], now, until quota.Instant) {
	if n.queue != nil && until > now {
		n.queue.deadlines.notePause(now, until)
		t.reviewWait(n, now, until)
	}
}

// NoteCosts must be called when a waiting job gains costs, so that a limit which is later lowered
// below them can fail it. Push calls it.
func (t *Tree[J]) NoteCosts(options *Options) {
	if options == nil || options.Costs == nil && options.Weight == 0 {
		return
	}
	t.usesLedgers = true
	for _, cost := range options.Costs {
		t.highestCost = max(t.highestCost, cost.N)
	}
	t.subscribe(true)
}

func (t *Tree[J]) subscribe(on bool) {
	if t.subscribed != on {
		t.subscribed = on
		t.lock.Subscribe(t, on)
	}
}

// SettingsChanged implements [admit.Reviewer].
func (t *Tree[J]) SettingsChanged(m *admit.Meter, capacity int64) {
	var affected []*Node[J]
	for q := range t.saving {
		if mayPay(q.blockedFor, m) {
			affected = append(affected, q.node)
		}
	}
	for _, n := range affected {
		t.Recheck(n)
	}
	t.Reconsider()
	if capacity < t.highestCost {
		t.review(t.root.queue, t.lock.Now(), func(j J) bool {
			options := j.Options()
			return options != nil && options.Costs != nil && mayPay(j, m)
		})
	}
	t.host.Dispatch()
}

// mayPay reports whether a job could be charged to m.
func mayPay[J Job[J]](j J, m *admit.Meter) bool {
	return anyPath(j, func(n *Node[J]) bool { return n.Has(m) })
}
