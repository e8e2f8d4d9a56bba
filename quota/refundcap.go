package quota

import (
	"sort"
	"sync"
)

const (
	// maxLayers bounds a refundCap at 2 MB. It is reached only with over 30,000 takes
	// open at once. Layers are then joined, which can make a refund smaller but never larger.
	maxLayers = 1 << 16

	// maxSpareLayers is the largest stack that is kept for reuse. A larger one is left to
	// the collector, so that one busy spell does not pin its memory.
	maxSpareLayers = 64
)

// refundCap works out how much of a refund a bucket may give back.
//
// After a refund, a bucket must hold what it would hold had the take been that much smaller
// from the start. That is not always the whole amount. Suppose that a job takes 10, the
// bucket refills until it lacks only 3, and others then empty it. Had the job taken nothing,
// the bucket would have been full and 7 of the refill would have spilled. So the job gets back
// 3 at most: the cap is the lowest debt that the bucket has had since the take.
//
// To know that for every take, refundCap sees the debt as a stack. Each take puts a layer on
// top, and the refill wears the stack away from the top. What is left of a take's layer
// and of those below it is then its cap. A refund comes out of those layers, from the
// take's own downwards. Debt that cannot be refunded lies above the stack, in no layer.
//
// Each call takes amortized logarithmic time. Memory follows the number of open takes, which
// are those that may yet be refunded.
//
// A bucket that is not short of capacity needs only one layer, which is its whole debt. The stack
// is made only when a second is needed, and is dropped when the last take is finished.
type refundCap struct {
	stack *debtStack
	open  int32 // how many takes are open

	// These describe the only layer, while there is no stack.
	onlyOpen int32
	onlyAt   Instant
}

type debtStack struct {
	layers []layer // oldest first
	total  uint128 // of the layers' amounts
}

// layer is a part of a bucket's debt. A take belongs to the newest layer that is not later
// than the take, or to none if all are.
type layer struct {
	at     Instant
	amount uint128
	open   int32 // how many open takes belong to it

	// below is the index at which a refund goes on once this layer is empty. The layers
	// in between are empty too.
	below int32
}

// spareStacks saves an allocation each time that a bucket needs a stack again.
var spareStacks = sync.Pool{New: func() any { return new(debtStack) }}

// take opens a take that raised the debt from before to after.
func (r *refundCap) take(now Instant, before, after uint128) {
	// If the bucket has been full since the earlier takes, they can get nothing back.
	if r.stack == nil && (r.open == 0 || before.isZero()) {
		if r.onlyAt != now {
			r.onlyAt, r.onlyOpen = now, 0
		}
		r.onlyOpen++
		r.open++
		return
	}
	s := r.stackAt(before)
	if len(s.layers) == 0 || s.top().at < now {
		s.push(now)
	}
	top := s.top()
	top.amount = top.amount.add(after.sub(s.total))
	top.open++
	s.total = after
	r.open++
}

// stackAt returns the stack, worn down to the present debt. It makes one if there is none.
func (r *refundCap) stackAt(debt uint128) *debtStack {
	if r.stack == nil {
		r.stack = spareStacks.Get().(*debtStack)
		r.stack.layers = append(r.stack.layers, layer{at: r.onlyAt, amount: debt, open: r.onlyOpen, below: -1})
		r.stack.total = debt
		r.onlyOpen = 0
	}
	r.stack.wearTo(debt)
	return r.stack
}

// wearTo notes that the refill has brought the debt down to debt. It must be called before
// the debt rises other than by take.
func (r *refundCap) wearTo(debt uint128) {
	if r.open > 0 {
		r.stackAt(debt)
	}
}

// refund returns how much of want the take at since gets back, out of the present debt.
func (r *refundCap) refund(since Instant, want, debt uint128) uint128 {
	if r.open == 0 {
		return uint128{}
	}
	s := r.stackAt(debt)
	own := s.find(since)
	lacking := want
	last := own
	for last >= 0 {
		l := &s.layers[last]
		l.amount, lacking = l.amount.sub(lacking), lacking.sub(l.amount)
		if lacking.isZero() {
			break
		}
		last = l.below
	}
	// Later refunds skip the layers that this one has emptied.
	for i := own; i > last; {
		next := s.layers[i].below
		s.layers[i].below = last
		i = next
	}
	given := want.sub(lacking)
	s.total = s.total.sub(given)
	return given
}

// finish closes a take that was made at since.
func (r *refundCap) finish(since Instant) {
	if r.open == 0 {
		return
	}
	r.open--
	s := r.stack
	if s == nil {
		if since >= r.onlyAt {
			r.onlyOpen--
		}
		return
	}
	if r.open == 0 {
		r.stack = nil
		if cap(s.layers) <= maxSpareLayers {
			*s = debtStack{layers: s.layers[:0]}
			spareStacks.Put(s)
		}
		return
	}
	own := s.find(since)
	if own >= 0 {
		s.layers[own].open--
	}
}

// rescale multiplies every layer by num/den, for a bucket that changes its measure of debt.
func (r *refundCap) rescale(num, den int64) {
	s := r.stack
	if s == nil {
		return
	}
	s.total = uint128{}
	for i := range s.layers {
		l := &s.layers[i]
		l.amount, _ = l.amount.scale(num, den)
		s.total = s.total.add(l.amount)
	}
}

func (s *debtStack) top() *layer { return &s.layers[len(s.layers)-1] }

// find returns the index of the layer that a take belongs to, or -1.
func (s *debtStack) find(since Instant) int32 {
	return int32(sort.Search(len(s.layers), func(i int) bool { return s.layers[i].at > since })) - 1
}

// wearTo takes from the top of the stack until it holds no more than debt.
func (s *debtStack) wearTo(debt uint128) {
	for debt.less(s.total) {
		top := *s.top()
		rest := s.total.sub(top.amount)
		if rest.less(debt) {
			s.top().amount = debt.sub(rest)
			s.total = debt
			return
		}
		s.layers = s.layers[:len(s.layers)-1]
		s.total = rest
		if len(s.layers) > 0 {
			s.top().open += top.open
		}
	}
}

// push adds an empty layer. A stack that is out of room is compacted first, and grows
// only if that leaves it over half full.
func (s *debtStack) push(now Instant) {
	room := cap(s.layers)
	if len(s.layers) == room {
		s.compact(false)
		crowded := len(s.layers) > room/2
		switch {
		case crowded && room < maxLayers:
			s.layers = append(make([]layer, 0, 2*room), s.layers...)
		case crowded:
			s.compact(true)
		}
	}
	s.layers = append(s.layers, layer{at: now, below: int32(len(s.layers)) - 1})
}

// compact removes the layers that make no difference to any refund: the empty ones, and those
// with no open take. If thin is set, it removes every second layer too. A removed layer's
// amount passes to the layer above and its takes to the layer below, so no cap can rise.
func (s *debtStack) compact(thin bool) {
	kept := s.layers[:0]
	var carried uint128
	for i, l := range s.layers {
		l.amount = l.amount.add(carried)
		needless := l.open <= 0 || l.amount.isZero()
		thinned := thin && i%2 == 1
		if needless || thinned {
			carried = l.amount
			if len(kept) > 0 {
				kept[len(kept)-1].open += l.open
			}
			continue
		}
		carried = uint128{}
		l.below = int32(len(kept)) - 1
		kept = append(kept, l)
	}
	s.layers = kept
	s.total = s.total.sub(carried)
}
