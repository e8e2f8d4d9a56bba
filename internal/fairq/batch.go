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

	// SaveFor is the costs that the next batch waits to have room for, if that will be by SaveUntil. It is nil if its first
	// item's will do. Without it, a backlog under a bucket of tokens would go one item at a time, each as soon as its own
	// tokens had come. After changing these, call [Tree.RecheckPath].
	SaveFor   []quota.Cost
	SaveUntil quota.Instant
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

// checkItemAt is checkAt for a batch's item. The item is checked again at a batch's costs in two cases: a server is about to
// be asked for a grant, or the batch is saving up. If that check names a wait worth taking, the item waits. If not, it is
// checked alone once more, which restores the tree's permit.
func (t *Tree[J]) checkItemAt(j J, n *Node[J], now quota.Instant) (agreed bool) {
	options, hold := j.Options(), &t.denial.Hold
	agreed = t.checkAlone(j, n, now)
	awaitsServer := hold.Answer == quota.Pending
	maySave := agreed && options.Batch.SaveFor != nil
	mayGrow := options.Costs != nil && j.Node().queue != nil
	if !mayGrow || !awaitsServer && !maySave {
		return agreed
	}

	certain := t.denial.Certain // the item may yet start in a smaller batch
	defer func() { t.denial.Certain = certain }()
	var waitsForMore bool
	if awaitsServer { // a grant for the item alone would start a batch of one
		t.checkRaised(j, n, now, j.Node().CostsOfSome(options.Batch.Most), asIsFree)
		waitsForMore = isWait(hold) && hold.Meter != nil && hold.Meter.Kind.Remote
	} else {
		t.checkRaised(j, n, now, options.Batch.SaveFor, asCanBeSaved)
		waitsForMore = isWait(hold) && (hold.At <= options.Batch.SaveUntil || hold.Answer == quota.Pending)
	}
	if waitsForMore {
		return false
	}
	return t.checkAlone(j, n, now)
}

func isWait(r *admit.Refusal) bool { return r.Answer != quota.Yes && r.Answer != quota.Never }

// reach is how far checkRaised may raise a cost.
type reach int

const (
	asIsFree reach = iota
	asCanBeSaved
)

// checkRaised asks the policies about j with its costs raised towards wanted.
func (t *Tree[J]) checkRaised(j J, n *Node[J], now quota.Instant, wanted []quota.Cost, far reach) {
	request := j.Options().Request
	request.Costs = slices.Clone(request.Costs)
	claim := quota.Claim{Costs: wanted}
	for i, own := range request.Costs {
		all, _ := claim.CostIn(own.Unit)
		most, bySaving := n.Obtainable(now, own.Unit)
		if far == asCanBeSaved {
			most = bySaving
		}
		request.Costs[i].N = max(own.N, min(all, most))
	}
	t.permit.Open(&n.Stage, &request)
	t.permit.Check(now, &t.denial)
}

// OwnJobs yields the jobs that wait at n itself. They are in order if they have the default rank and are not retries.
func (n *Node[J]) OwnJobs(yield func(J) bool) {
	if n.queue != nil {
		n.queue.jobs.All(yield)
	}
}

// CostsOfSome returns the sum of the costs of the first count items that OwnJobs yields.
func (n *Node[J]) CostsOfSome(count int) (total []quota.Cost) {
	for j := range n.OwnJobs {
		if count == 0 {
			break
		}
		total = admit.Sum(total, j.Options().Costs)
		count--
	}
	return total
}
