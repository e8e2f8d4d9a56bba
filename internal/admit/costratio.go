package admit

import "github.com/sluice/sluice/quota"

// A meter's cost ratio is what recent attempts cost it in the end, divided by what they
// stated. If attempts state 1,000 tokens and settle at 200, it is 0.2. An attempt that
// does not settle costs what it stated. The backlog estimate multiplies the queue's costs
// by the ratio. Admission never uses it.

// costMemory is about how many of the latest attempts make up a cost ratio. It is enough
// to average out their differences, and few enough to follow a change in the work.
const costMemory = 64

// costHistory is the two sums of a cost ratio. Both fade with each attempt that is added,
// so recent attempts weigh most. They are float32s because every key's meters have them.
type costHistory struct{ stated, settled float32 }

func (h *costHistory) empty() bool { return h.stated == 0 }

func (h *costHistory) add(stated, settled int64) {
	const kept = 1 - 1.0/costMemory
	h.stated = h.stated*kept + float32(stated)
	h.settled = h.settled*kept + float32(settled)
}

func (h *costHistory) ratio() float64 {
	if h.empty() {
		return 1
	}
	return float64(h.settled) / float64(h.stated)
}

// keepStatedCost remembers the attempt's cost in unit, before Settle replaces it. If the
// attempt settles twice, the cost from before the first time is kept.
func (p *Permit) keepStatedCost(unit string) {
	if indexOfUnit(p.stated, unit) < 0 {
		cost, _ := p.claim.CostIn(unit)
		p.stated = append(p.stated, quota.Cost{Unit: unit, N: cost})
	}
}

// recordCost adds an attempt that is ending to the history of one link's meter. The claim
// must hold the attempt's cost at that link.
func (p *Permit) recordCost(l Link) {
	history, settled := &l.Meter.costs, p.claim.Cost
	stated := settled
	if i := indexOfUnit(p.stated, l.Unit()); i >= 0 {
		stated = p.stated[i].N
	}
	if stated == 0 {
		return // no ratio turns nothing into something
	}
	if history.empty() {
		// Plain attempts, which cost one request and do not settle, have been left out
		// until now, to keep them fast. If this one began as plain, there may have been
		// many. Count them, or one refund after a thousand full charges would give 0.
		beganPlain := l.Unit() == quota.Requests && stated == 1
		if beganPlain {
			*history = costHistory{stated: costMemory, settled: costMemory}
		}
	}
	history.add(stated, settled)
}

// CostRatios returns the cost ratio of each policy that States returns, in the same order.
func (s *Stage) CostRatios() []float64 {
	ratios := make([]float64, 0, len(s.links))
	for i, l := range s.links {
		if i == 0 || !l.Meter.isSharedHalfOf(s.links[i-1].Meter) {
			ratios = append(ratios, l.Meter.costs.ratio())
		}
	}
	return ratios
}
