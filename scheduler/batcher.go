package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/filling"
	"github.com/sluice/sluice/quota"
)

// Batcher joins waiting items into one job, for an API that takes many in a request. A batch closes when it is admitted,
// so it grows for as long as it has to wait, and an item on an idle quota goes at once.
//
// A batch counts as one request, and as the sum of its items in other units. It takes as many items as those limits
// hold. Batches that are not full are spread over a window, so that they do not use up what later items will need.
// That includes the windows of an HTTP client from httpsched, if the batch's request is made with the batch's context.
//
// A Batcher is safe for concurrent use, and has nothing to close.
type Batcher[In, Out any] struct {
	batcher batcher
	run     func(context.Context, []In) ([]Result[Out], error)
}

// NewBatcher returns a batcher whose batches run at a target, with up to most items each.
//
// run must return a result for each item, in order, or an error for them all. Its context belongs to none of the items:
// it has none of their values, and is cancelled when all have left. [Observe], [Settle] and [Pool.Chosen] work with it.
func NewBatcher[In, Out any](to Target, most int, run func(context.Context, []In) ([]Result[Out], error)) *Batcher[In, Out] {
	must(to != nil, "NewBatcher: the target is nil")
	must(most > 0, "NewBatcher: most is %d: it must be positive", most)
	must(run != nil, "NewBatcher: run is nil")
	b := &Batcher[In, Out]{run: run}
	core := &b.batcher
	*core = batcher{drainBy: quota.Always, to: to, pacer: filling.New(most), newCall: b.newCall}
	core.name = strconv.FormatUint(to.scheduler().batchers.Add(1), 10)
	core.forQueue = fairq.Batch{Most: most, FillUntil: core.fillUntilLocked}
	return b
}

// Submit queues an item and returns its future, as [Submit] does for a job. The options apply to this item
// alone, and one that is retried joins a later batch. A [Cost] in requests is ignored. A batch has the longest
// [RunTimeout] of its items, or none unless they all have one. A [Tenant] fails the item.
//
// If ctx ends or the future is cancelled, the item fails at once, even while its batch runs. The others go on.
func (b *Batcher[In, Out]) Submit(ctx context.Context, in In, opts ...JobOption) *Future[Out] {
	it := &item[In, Out]{in: in}
	j, o := &it.job, &it.options
	invalid := o.init(opts)
	if o.hasTenant {
		invalid = errTenantInBatch
	}
	o.Costs = slices.DeleteFunc(o.Costs, func(c quota.Cost) bool { return c.Unit == quota.Requests })
	o.Batch = &b.batcher.forQueue
	o.batcher = &b.batcher
	j.options = o
	j.task = it
	j.ctx.Init(ctx, j)
	j.submit(ctx, &b.batcher, invalid)
	return &it.Future
}

var errTenantInBatch = errors.New("scheduler: a batcher's item cannot have a Tenant: give each tenant a batcher, and its items a Weight")

// item is the one allocation of an item. It is a job that waits as any other does. When its turn comes, it is
// carried by a batch instead of being run.
type item[In, Out any] struct {
	Future[Out]
	options jobOptions
	in      In
}

func (it *item[In, Out]) discardFunc() { it.in = *new(In) }

// call is the typed half of a batch.
type call interface {
	// run calls the batcher's func, without the lock, and keeps its results.
	run(ctx context.Context) error

	// errOf returns the error in one item's result. deliverLocked gives that item its value.
	errOf(i int) error
	deliverLocked(i int, to *job)
}

type typedCall[In, Out any] struct {
	fn      func(context.Context, []In) ([]Result[Out], error)
	inputs  []In
	results []Result[Out]
}

func (b *Batcher[In, Out]) newCall(items []*job) call {
	c := &typedCall[In, Out]{fn: b.run, inputs: make([]In, len(items))}
	for i, j := range items {
		c.inputs[i] = j.task.(*item[In, Out]).in
	}
	return c
}

func (c *typedCall[In, Out]) run(ctx context.Context) (err error) {
	c.results, err = c.fn(ctx, c.inputs)
	if err == nil && len(c.results) != len(c.inputs) {
		// With results missing or too many, none can be trusted to be in its item's place.
		err = fmt.Errorf("scheduler: a batch of %d items returned %d results", len(c.inputs), len(c.results))
	}
	return err
}

func (c *typedCall[In, Out]) errOf(i int) error { return c.results[i].Err }

func (c *typedCall[In, Out]) deliverLocked(i int, to *job) {
	to.task.(*item[In, Out]).value = c.results[i].Value
}

// batcher is the part of a Batcher that does not depend on its types. It is the [Target] of its items.
//
// Items wait at a node of their own, so that a batch which is filling holds up no other job. The node is a key in
// the set batchersName under the batcher's target, and is dropped when idle.
type batcher struct {
	to      Target
	name    string
	newCall func(items []*job) call

	// The scheduler's lock guards these.
	drainBy  quota.Instant // during Shutdown, when its next batch stops filling
	forQueue fairq.Batch
	node     *node // where its items last waited
	pacer    filling.Pacer
}

// batchersName is what statistics call the set of a target's batchers.
const batchersName = "(batchers)"

func (b *batcher) scheduler() *Scheduler { return b.to.scheduler() }

func (b *batcher) nodeLocked(ctx context.Context) (*node, error) {
	target, err := b.to.nodeLocked(ctx)
	if err != nil {
		return nil, err
	}
	b.node = target.bareKeyLocked(batchersName, b.name)
	b.node.ensureChildrenLocked().pool = target.poolLocked()
	return b.node, nil
}

// drainFill is the longest that a batch fills during Shutdown, whose caller may be short of time. Only running jobs can
// still submit items then.
const drainFill = 2 * time.Second

// fillUntilLocked returns the time before which no batch is to start.
func (b *batcher) fillUntilLocked() quota.Instant {
	until := b.pacer.Until(int(b.node.Waiting))
	if b.node.s.state != open {
		return min(until, b.drainBy)
	}
	return until
}

// pushLocked puts an item into the queue. That may fill its batch, or bring a deadline that ends the filling.
func (b *batcher) pushLocked(j *job) {
	s, n, o := j.node.s, j.node, j.options
	now := s.lock.Now()
	o.fillDeadline = s.queues.Deadline(j)
	if o.fillDeadline != quota.Forever {
		o.fillDeadline = halfway(now, o.fillDeadline)
	}
	if o.MaxWait > 0 {
		o.fillDeadline = min(o.fillDeadline, now.Add(o.MaxWait))
	}

	if s.state != open && n.Waiting == 0 {
		b.drainBy = now.Add(drainFill)
	}
	oldFillUntil := b.fillUntilLocked()
	endsSavingSooner := b.forQueue.SaveFor != nil && o.fillDeadline < b.forQueue.SaveUntil
	if front := n.Front(); front == nil || o.Rank > front.options.Rank {
		b.forQueue.SaveFor = nil // that was the cost of the items at the front, and this one goes ahead of them
	}
	b.pacer.Joining(now, int(n.Waiting), o.fillDeadline)
	b.forQueue.SaveUntil = b.pacer.FillDeadline()
	s.queues.Push(j)
	if endsSavingSooner || b.fillUntilLocked() < oldFillUntil {
		s.queues.RecheckPath(j.Node())
	}
}

// startedLocked plans the next batch at n, now that one of so many items has been charged.
func (b *batcher) startedLocked(now quota.Instant, n *node, items int) {
	started := filling.Batch{Items: items, Waiting: int(n.Waiting), FillDeadline: b.pacer.FillDeadline()}
	started.Windows = windowsLocked(now, n, n.poolLocked())
	if started.Waiting <= b.forQueue.Most { // a longer queue takes too long to read, and keeps a deadline that may be too early
		started.FillDeadline = quota.Forever
		for item := range n.OwnJobs {
			started.FillDeadline = min(started.FillDeadline, item.options.fillDeadline)
		}
	}
	cutShort := b.pacer.Started(now, started)
	hasSaved := b.forQueue.SaveFor != nil
	b.forQueue.SaveFor = nil
	b.forQueue.SaveUntil = started.FillDeadline
	if cutShort || hasSaved {
		// Batches grow by doubling, so that no item waits for much longer than the backlog has lasted.
		b.forQueue.SaveFor = n.CostsOfSome(min(2*items, b.forQueue.Most))
	}
}

// windowsLocked returns the windows on requests that a job counts against, if it waits at n for a pool, which may be nil.
func windowsLocked(now quota.Instant, n *node, p *pool) []admit.Room {
	if p == nil {
		return filling.Windows(now, &n.Stage, nil)
	}
	return filling.Windows(now, &n.Stage, func(yield func(*admit.Stage) bool) {
		for m := range p.Members {
			if !m.Fallback && !p.IsFailing(m, now) && !yield(&m.Node.Stage) {
				return
			}
		}
	})
}
