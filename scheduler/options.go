package scheduler

import (
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/quota"
)

// JobOption changes how one job is treated. The zero JobOption does nothing, and
// an invalid one fails the job with an error that says why.
type JobOption struct {
	kind  optionKind
	n     int64
	name  string // of a unit or a tenant
	retry *RetryPolicy
}

type optionKind uint8

const (
	_ optionKind = iota
	optPriority
	optCost
	optWeight
	optTenant
	optQueueTimeout
	optRunTimeout
	optMaxWait
	optRetry
	optFailIfFull
)

// Priority puts the job ahead of those with a lower one. The default is 0.
func Priority(n int) JobOption { return JobOption{kind: optPriority, n: int64(n)} }

// Cost is how many requests the job counts as. The default is 1.
func Cost(n int64) JobOption { return CostIn(quota.Requests, n) }

// CostIn is the job's cost in a unit that a [policy.InUnit] meters. It may be an
// estimate, to be corrected with [Settle].
func CostIn(unit string, n int64) JobOption { return JobOption{kind: optCost, name: unit, n: n} }

// Weight is the weight of the job's [Tenant], or else of its key or endpoint, against its siblings. Siblings whose jobs have the same
// priority share whatever their parent is short of, be it tokens, requests or a gate's slots, in proportion to
// their weights. The default is 1, and w must be positive and finite.
//
// In a nested set it is the weight of each key that names the job's target, so a tenant has it whichever of its routes
// the job goes to. Give a key's jobs the same weight. If they differ, each counts as its cost divided by its own.
func Weight(w float64) JobOption { return JobOption{kind: optWeight, n: int64(math.Float64bits(w))} }

// WeighsAt implements [fairq.Weighted].
func (j *job) WeighsAt(at *fairq.Node[*job]) bool {
	target := j.node
	if j.atTenant() { // the nodes above have the weight of all their tenants
		return &target.Node == at
	}
	if target.parent != nil && target.parent.isBatchers() {
		target = target.parent.parent
	}
	for n := range j.node.path {
		if &n.Node == at {
			return n == target || n.kind == keyNode || n.isBatchers()
		}
	}
	return false
}

// QueueTimeout fails the job with [ErrQueueTimeout] if an attempt has waited for d
// without starting, or sooner if it is sure to. 0 means no timeout.
func QueueTimeout(d time.Duration) JobOption { return JobOption{kind: optQueueTimeout, n: int64(d)} }

// RunTimeout ends the job's context d after each attempt starts, as [context.WithTimeout]
// would, whether or not the attempt has returned by then. 0 means no timeout.
//
// Children submitted with that context, or with values added to it, do not inherit
// the timeout. One that the job derives with a cancel func of its own ends with the
// job's, as any derived context does.
func RunTimeout(d time.Duration) JobOption { return JobOption{kind: optRunTimeout, n: int64(d)} }

// MaxWait fails the job as soon as a policy or a pause is sure to hold it for more
// than d. Unlike [QueueTimeout], it does not count the time spent behind other
// jobs. 0 means no limit.
func MaxWait(d time.Duration) JobOption { return JobOption{kind: optMaxWait, n: int64(d)} }

// FailIfFull fails the job with [ErrQueueFull] instead of waiting for room.
func FailIfFull() JobOption { return JobOption{kind: optFailIfFull} }

// jobOptions is a job's options, and the bookkeeping that only they make necessary. A job with no
// options goes without, unless it is observed or borrows a slot.
type jobOptions struct {
	fairq.Options
	onlyCost [1]quota.Cost // spares a job with one cost a second allocation

	queueTimeout time.Duration
	runTimeout   time.Duration
	retry        *RetryPolicy
	tenant       string
	hasTenant    bool
	failIfFull   bool

	attempts int32       // how many have started
	lastErr  error       // of the latest attempt, while another is due
	alarm    alarm.Alarm // for the queue timeout, the run timeout or the backoff, by the job's phase
	history  *jobHistory // nil unless the job is observed

	site *node // see siteLocked

	pool      *pool   // nil unless the job waits for one
	member    *member // on which its latest attempt started
	borrowsAt *node   // the member at whose gates it borrows slots while it waits, or nil

	batcher      *batcher      // nil unless the job is an item
	fillDeadline quota.Instant // see package filling
	carriedBy    *batch        // while it is carried
	entry        int32         // its index in that batch
	asBatch      *batch        // nil unless the job is a batch
}

// ensureOptionsLocked returns the options of a job of s, and gives it the defaults if it has none.
func (j *job) ensureOptionsLocked(s *Scheduler) *jobOptions {
	if j.options == nil {
		j.options = &jobOptions{Options: fairq.NewOptions()}
		j.options.Arrival = s.queues.NextArrival()
	}
	return j.options
}

func (o *jobOptions) init(opts []JobOption) error {
	o.Options = fairq.NewOptions()
	for _, opt := range opts {
		if err := o.apply(opt); err != nil {
			return fmt.Errorf("scheduler: %w", err)
		}
	}
	return nil
}

func (o *jobOptions) apply(opt JobOption) (err error) {
	switch opt.kind {
	case optPriority:
		o.Rank = fairq.RankOf(opt.n)
	case optCost:
		err = o.addCost(opt.name, opt.n)
	case optWeight:
		o.Weight, err = weight(math.Float64frombits(uint64(opt.n)))
	case optTenant:
		o.tenant = opt.name
		o.hasTenant = true
	case optQueueTimeout:
		o.queueTimeout, err = duration("QueueTimeout", opt.n)
	case optRunTimeout:
		o.runTimeout, err = duration("RunTimeout", opt.n)
	case optMaxWait:
		o.MaxWait, err = duration("MaxWait", opt.n)
	case optRetry:
		o.retry = opt.retry
		err = opt.retry.validate()
	case optFailIfFull:
		o.failIfFull = true
	}
	return err
}

func (o *jobOptions) addCost(unit string, n int64) error {
	cost, err := admit.NewCost(unit, n)
	if o.Costs == nil {
		o.Costs = o.onlyCost[:0]
	}
	o.Costs = admit.WithCost(o.Costs, cost)
	return err
}

func weight(w float64) (float64, error) {
	if !(w > 0) || math.IsInf(w, 1) { // this form rejects NaN too
		return 0, fmt.Errorf("a Weight of %v is invalid: it must be positive and finite", w)
	}
	return w, nil
}

func duration(name string, n int64) (time.Duration, error) {
	if n < 0 {
		return 0, fmt.Errorf("%s is %v: it must not be negative", name, time.Duration(n))
	}
	return time.Duration(n), nil
}
