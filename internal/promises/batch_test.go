package promises_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/policy"
)

// This file checks batchers. An item is a job that waits at its batcher's node. A batch is a job that
// never waits, and is charged in place of its items.

// A batcher is the checker's view of one.
type batcher struct {
	batcherSpec
	node, target *node
	meters       []*meter      // on its path, and at any member that its pool ever has
	pacedUntil   time.Duration // when all the windows of its latest batch will have forgotten it
}

func (c *checker) addBatchers() {
	for i, spec := range c.script.Batchers {
		b := &batcher{batcherSpec: spec, target: c.find(spec.Place, spec.Keys)}
		b.node = c.child(c.child(b.target, "batchers", place{}), fmt.Sprint(i), place{})
		if b.target.pool != nil {
			b.target.pool.serve(b.node)
		}
		b.meters = b.node.allMeters()
		for _, m := range where(c.script.Members, func(m memberSpec) bool { return m.Pool == spec.Place }) {
			for _, v := range m.Values {
				b.meters = append(b.meters, c.values[v])
			}
		}
		b.node.meters = append(b.node.meters, &meter{standsIn: func(_ time.Duration, j *job) answer { return c.filled(j) }})
		c.batchers = append(c.batchers, b)
	}
}

// filled is yes if j must not wait for more items. Otherwise its batch may be filling.
func (c *checker) filled(j *job) answer {
	if j.Call != itemCall {
		return yes
	}
	b := c.batchers[j.Batcher]
	mayBeCutShort := slices.ContainsFunc(b.meters, func(m *meter) bool { return m.Tokens })
	full := len(b.node.queue) >= b.Most && !mayBeCutShort
	hurried := slices.ContainsFunc(b.node.queue, func(item *job) bool { return c.now-item.queuedAt > item.startBy()-c.now })
	if full || hurried || c.now >= b.pacedUntil {
		return yes
	}
	return maybe
}

// longestWindow returns the longest time over which m may have partial batches spread.
func (m *meter) longestWindow() (longest time.Duration) {
	if m.Tokens {
		return 0
	}
	if m.Kind == dripKind {
		return m.Period
	}
	for _, s := range m.Spans {
		if s.Kind != unlimitedSpan {
			longest = max(longest, s.Per+m.marginOf(s))
		}
	}
	return longest
}

// formBatches makes a job of each batch that starts in this moment.
func (c *checker) formBatches(events []event) {
	for _, e := range ofKind(events, started) {
		if e.Items == nil {
			continue
		}
		first := c.jobs[e.Items[0]]
		plan := first.Attempts[len(first.runs)%len(first.Attempts)]
		spec := &jobSpec{Call: batchCall, Batcher: first.Batcher, Requests: unstated, Tokens: unstated, Attempts: plan.asBatch()}
		ctx := &scope{deadline: forever}
		b := &job{jobSpec: spec, id: e.Job, node: first.node, meters: first.meters, state: forming, since: c.now, callerCtx: ctx, funcCtx: ctx}
		for _, id := range e.Items {
			item := c.jobs[id]
			b.items = append(b.items, item)
			b.RunTimeout = max(b.RunTimeout, item.RunTimeout)
			if item.Tokens != unstated {
				b.Tokens = max(b.Tokens, 0) + item.Tokens
			}
		}
		if !every(b.items, func(item *job) bool { return item.RunTimeout > 0 }) {
			b.RunTimeout = 0
		}
		c.enrol(b)
	}
}

// markLeavers marks the items that give up in this moment, and cancels the batches that they leave empty. An item's
// deadline may race with its batch's end, so only its error tells which came first.
func (c *checker) markLeavers(events []event) {
	for _, e := range ofKind(events, resolved) {
		_, limited := errors.AsType[*policy.LimitedError](e.Err)
		fromContext := errors.Is(e.Err, context.Canceled) || errors.Is(e.Err, context.DeadlineExceeded)
		afterItsBatch := fromContext && strings.Contains(e.Err.Error(), "the last attempt failed")
		if j := c.jobs[e.Job]; j.Call == itemCall && fromContext && !limited && !afterItsBatch && !errors.Is(e.Err, errScripted) {
			j.left = true
		}
	}
	for _, b := range c.jobs {
		underWay := b.Call == batchCall && b.state != done
		if underWay && !b.funcCtx.cancelled && every(b.items, func(item *job) bool { return item.left }) {
			b.funcCtx.cancelled = true
			b.funcCtx.desertedIn = c.moment
			c.seen["all left a batch"]++
		}
	}
}

// startBatch checks a batch's items, and then the batch as any other job.
func (c *checker) startBatch(b *job, member int) {
	of := c.batchers[b.Batcher]
	c.must(len(b.items) <= of.Most, "batch %d has too many items", b.id)
	site := c.siteOf(b, of.target, member)
	for _, item := range b.items {
		c.checkMayStart(item)
		c.must(item.node == b.node, "item %d is in a batch of another batcher", item.id)
		c.must(!slices.ContainsFunc(item.metersAt(site), item.lacksCostAt), "item %d started without a cost", item.id)
		r := c.newRun(item, site)
		r.batch = b
		item.runs = append(item.runs, r)
		c.move(item, carried)
	}
	c.start(b, site)
	of.pacedUntil = c.now
	for _, m := range of.meters {
		of.pacedUntil = max(of.pacedUntil, c.now+m.longestWindow())
	}
	// The next batch may now save up its tokens, which the scheduler's own tests cover.
	mayBeCutShort := len(b.items) < of.Most && len(of.node.queue) > 0
	hasRateOfTokens := slices.ContainsFunc(of.meters, func(m *meter) bool { return m.Tokens && m.Kind == rateKind })
	c.lostTrack = c.lostTrack || mayBeCutShort && hasRateOfTokens
	if len(b.items) == of.Most && of.Most > 1 {
		c.seen["full batch"]++
	}
}

// ridesAlong reports whether j, which has just started, is an item behind the first of its batch. It took no turn.
func (j *job) ridesAlong() bool { return j.Call == itemCall && j.lastRun().batch.items[0] != j }

// endBatch ends the attempts of the items that are still in a batch which has ended.
func (c *checker) endBatch(b *job) {
	c.move(b, done)
	// An item that was refused without an error, and gave up as its backoff began, looks like one that left.
	c.lostTrack = c.lostTrack || b.funcCtx.desertedIn == c.moment && b.lastRun().throttled && b.lastRun().ends == succeeds
	for _, item := range b.items {
		if item.left {
			continue
		}
		how := b.lastRun().ends
		if how == succeeds {
			how = item.Attempts[(len(item.runs)-1)%len(item.Attempts)].Ends
		}
		item.lastRun().throttled = b.lastRun().throttled
		c.endRun(item, how)
	}
}

// checkBatchesFilled checks that each batch of this moment is full, or had no room for the next item.
func (c *checker) checkBatchesFilled() {
	for _, b := range c.jobs {
		if b.Call != batchCall || b.movedIn != c.moment || b.lastRun().startedIn != c.moment {
			continue
		}
		next := c.nextItem(b)
		if next == nil || len(b.items) == c.batchers[b.Batcher].Most {
			continue
		}
		// The batch has been charged, so what is left is what it left.
		fits := every(b.lastRun().meters, func(m *meter) bool {
			return !m.Tokens || !next.lacksCostAt(m) && (m.isGate() || m.admits(c.now, next) == yes)
		})
		c.must(!fits, "batch %d left out item %d, which fits", b.id, next.id)
		c.seen["batch cut short by a limit"]++
	}
}

// nextItem returns the item that was surely first in the queue when a batch of this moment closed, or nil.
func (c *checker) nextItem(b *job) (next *job) {
	first := b.items[0]
	for _, j := range c.jobs {
		mayHaveWaited := j.state == queued || j.movedIn == c.moment
		switch {
		case j.node != b.node, j.Call != itemCall, !mayHaveWaited:
		case j.mayJumpLine, j.waitedForRoom(), len(c.awaiting(j)) > 0:
			return nil
		case !slices.Contains(b.items, j) && !j.precedes(first) && (next == nil || j.precedes(next)):
			next = j
		}
	}
	if next == nil || !c.queuedBeforeStart(next, first) {
		return nil
	}
	// It may have gone in an earlier batch of this moment, before the first item came.
	startedSince := len(next.runs) > 0 && next.lastRun().startedIn == c.moment && c.queuedBeforeStart(first, next)
	if next.state != queued && !startedSince {
		return nil
	}
	return next
}
