package saved

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// restoreStage gives the meters of a stage the records of its place.
func restoreStage(links []admit.Link, records []*record, clocks clockPair) {
	for i, own := range pair(links, records) {
		past := Past{link: links[i], clocks: clocks, own: own, all: records}
		past.restore()
	}
}

// restoreShared gives the meters of a new key the records of its pattern. Each record goes
// only to the first meter that matches it, and the key's other meters start afresh, since
// the jobs that it counts were other keys'.
func restoreShared(links []admit.Link, records []*record, clocks clockPair) {
	for i, own := range pair(links, records) {
		if own != nil && own.heir == nil {
			past := Past{link: links[i], clocks: clocks, own: own, all: []*record{own}}
			past.restore()
		}
	}
}

// A candidate is a link and a record that could be its earlier self: a policy of the same
// kind in the same unit. The other fields say how likely that is, in order of weight.
type candidate struct {
	link   int
	record *record

	related      bool  // the meter wrote the record, or has taken it in before
	likeness     int64 // of their limits
	sameSpelling bool  // of the unit; an older file may have a record for each spelling
}

func likeliestFirst(a, b candidate) int {
	return cmp.Or(
		cmp.Compare(oneIf(b.related), oneIf(a.related)),
		cmp.Compare(b.likeness, a.likeness),
		cmp.Compare(oneIf(b.sameSpelling), oneIf(a.sameSpelling)),
	)
}

// pair returns each link's own record, or nil where it has none. The likeliest pairs are
// made first. Policies that cannot be told apart are paired in their order.
func pair(links []admit.Link, records []*record) []*record {
	var candidates []candidate
	for i, l := range links {
		rule := ruleOf(l.Meter)
		if rule == nil {
			continue
		}
		shapes := rule.Shapes()
		for _, r := range records {
			if r.Policy != afterJSON(l.Meter.Kind.Name) || !quota.SameUnit(r.Unit, l.Unit()) {
				continue
			}
			candidates = append(candidates, candidate{
				link:         i,
				record:       r,
				related:      r.heir == l.Meter || l.Meter.Knows(r.ID),
				likeness:     likeness(shapes, r.Counters),
				sameSpelling: r.Unit == afterJSON(l.Unit()),
			})
		}
	}
	slices.SortStableFunc(candidates, likeliestFirst)
	own := make([]*record, len(links))
	for _, c := range candidates {
		if own[c.link] == nil && !slices.Contains(own, c.record) {
			own[c.link] = c.record
		}
	}
	return own
}

// likeness scores how well some limits match a record's counters. Each limit scores for
// the counter that is most like it.
func likeness(limits []Shape, counters []Counter) (score int64) {
	// Counts are changed more often than periods, so most of the score is for the period.
	const forPeriod, forCountToo = 2, 1
	for _, limit := range limits {
		var best int64
		for _, c := range counters {
			best = max(best, forPeriod*oneIf(limit.SamePeriod(c.Shape))+forCountToo*oneIf(limit == c.Shape))
		}
		score += best
	}
	return score
}
