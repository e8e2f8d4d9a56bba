package fairq

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// Job is a pointer to something that waits in a tree. J is its own type.
type Job[J Job[J]] interface {
	list.Element

	// Node returns where the job waits. It must not change while the job is in the tree.
	Node() *Node[J]

	// Options returns nil if the job has only the defaults.
	Options() *Options

	// Pool is called only if the job's options have a QueuedAt, which must be the stage of its target.
	Pool() *Pool[J]

	// Err and Deadline are those of the job's context.
	Err() error
	Deadline() (deadline time.Time, ok bool)
}

// Options is how one job differs from the defaults. Make it with [NewOptions].
type Options struct {
	admit.Request

	// Rank puts the job ahead of those with a lower one. Call [Tree.Requeue] after changing it.
	Rank int64

	// Weight, unless it is 0, is the job's weight against its siblings. The job must then be [Weighted].
	Weight float64

	// Arrival is the job's age, from [Tree.NextArrival]. It orders the job among those of its rank
	// when the job goes back into a queue. A new job always joins at the back.
	Arrival uint64

	// KeepsAge means that the job has had its turn before, and goes back ahead of newer jobs.
	KeepsAge bool

	// LastRetry means that the job has failed before, and has no attempt after the next.
	LastRetry bool

	// SharesPlace means that the job runs in another's place under the host's running limit.
	SharesPlace bool

	// NoWait means that the job waits for a remote policy's reply, but not for any refusal.
	NoWait bool

	// OfTenant means that the job's node is a tenant's, two levels below the job's target (tenants.go).
	OfTenant bool

	// StartBy is when the job's queue timeout runs out. MaxWait, unless it is 0, is the longest
	// certain wait that the job accepts.
	StartBy quota.Instant
	MaxWait time.Duration

	// Batch is nil unless the job is an item of a batch.
	Batch *Batch

	// These are for a job that has a pool.
	queuedSince quota.Instant
	joinedPool  uint64 // from Tree.NextArrival, when it last joined at the back
}

// AsRequest returns what a permit needs of the options, which may be nil.
func (o *Options) AsRequest() *admit.Request {
	if o == nil {
		return nil
	}
	return &o.Request
}

// age orders a job among those of its rank.
func (o *Options) age() uint64 { return cmp.Or(o.joinedPool, o.Arrival) }

// NewOptions returns the defaults.
func NewOptions() Options { return Options{Request: admit.NewRequest(), StartBy: quota.Forever} }

var defaultOptions = NewOptions()

// optionsOf returns a job's options, or the defaults if it has none. They are for reading only.
func optionsOf[J Job[J]](j J) *Options { return cmp.Or(j.Options(), &defaultOptions) }
