package fairq

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Batch is what the items of one batcher have in common. They have a node to themselves. When the first is next, the host
// starts it together with as many of the others as the policies hold, as one request.
type Batch struct {
	// Most is how many items a batch can have.
	Most int

	// FillUntil returns the time before which no batch is to start, so that it can grow. If that has
	// changed while items wait, call [Tree.Recheck].
	FillUntil func() quota.Instant
}

// checkFilling is the last step of check for a batch's item. It holds the item while its batch is filling.
func (t *Tree[J]) checkFilling(j J, now quota.Instant) (free bool) {
	until := j.Options().Batch.FillUntil()
	if until <= now {
		return true
	}
	t.answers.reset()
	t.denial.Hold = heldAt(&j.Node().Stage, "filling batch", until)
	return false
}

// askForBatch is called when only a server's reply holds an item at n. A grant for that item would start a batch of
// one, so it asks the policies again with the costs of the whole batch, as far as they are known to fit.
func (t *Tree[J]) askForBatch(j J, n *Node[J], now quota.Instant) {
	options := j.Options()
	if options.Costs == nil || j.Node().queue == nil {
		return
	}
	var total []quota.Cost
	items := 0
	for item := range j.Node().queue.jobs.All {
		total = admit.Sum(total, item.Options().Costs)
		items++
		if items == options.Batch.Most {
			break
		}
	}
	request := options.Request
	request.Costs = slices.Clone(options.Costs)
	claim := quota.Claim{Costs: total}
	for i, own := range request.Costs {
		all, _ := claim.CostIn(own.Unit)
		request.Costs[i].N = max(own.N, min(all, n.Free(now, own.Unit)))
	}

	alone := t.denial
	t.permit.Open(&n.Stage, &request)
	t.permit.Check(now, &t.denial)
	hold := &t.denial.Hold
	heldByServer := hold.Answer != quota.Yes && hold.Answer != quota.Never && hold.Meter != nil && hold.Meter.Kind.Remote
	if !heldByServer {
		OpenAt(&t.permit, j, n)
		t.permit.Check(now, &t.denial)
	}
	t.denial.Certain = alone.Certain // the item may yet start in a smaller batch
}
