package saved

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// maxAge bounds the age of a record or a spend, which keeps a bucket's arithmetic in range.
const maxAge = 50 * 365 * 24 * time.Hour

// Past is what was saved at one place, as offered to one of the meters that are there now.
type Past struct {
	link   admit.Link
	clocks clockPair
	own    *record   // the record that was paired with the meter, or nil
	all    []*record // every record that it may draw on, own included
	used   []*record // those that For has drawn on
}

// History is a saved counter, placed on this process's timeline.
type History struct {
	*Counter

	// At is when it was saved.
	At quota.Instant

	// Known means that the meter wrote this history itself, or has already taken in an
	// earlier or a later copy of it. The rule must then add only what it lacks.
	Known bool

	// Own means that it is from the meter's earlier self, and not from a neighbour.
	Own bool
}

// Timed returns the counter's spends, with their times on this process's timeline.
func (h History) Timed() []quota.Spend {
	spends := make([]quota.Spend, len(h.Spends))
	for i, s := range h.Spends {
		offset := min(max(s.offset(), -maxAge), maxAge)
		spends[i] = quota.Spend{At: h.At.Add(offset), N: s.amount()}
	}
	return spends
}

// savedAt returns when r was saved. It is never in the future, nor older than maxAge.
func (p *Past) savedAt(r *record) quota.Instant {
	now := p.clocks.now
	return min(max(p.clocks.toInstant(r.At), now.Add(-maxAge)), now)
}

// HeldUntil returns the end of the hold that the meter saved, or [quota.Always] for none.
func (p *Past) HeldUntil() quota.Instant {
	if p.own == nil || p.own.Held <= 0 {
		return quota.Always
	}
	return p.savedAt(p.own).Add(p.own.Held)
}

// For returns the history that says most about a limit of the given shape. ok is false if
// none is of any use.
func (p *Past) For(want Shape) (h History, ok bool) {
	var best rank
	var source *record
	for _, r := range p.all {
		if !p.mayDrawOn(r, want) {
			continue
		}
		for i := range r.Counters {
			counter := &r.Counters[i]
			rank := rankCounter(want, counter.Shape, r == p.own)
			if rank.compare(best) > 0 {
				best = rank
				source = r
				h.Counter = counter
			}
		}
	}
	if source == nil {
		return h, false
	}
	p.used = append(p.used, source)
	h.At = p.savedAt(source)
	h.Own = source == p.own
	h.Known = p.link.Meter.Knows(source.ID)
	return h, true
}

// mayDrawOn reports whether a limit may take its history from r. Windows and buckets in
// the same unit are all charged the same amounts, so they may draw on one another.
func (p *Past) mayDrawOn(r *record, want Shape) bool {
	return r == p.own || want.Kind.countsCosts() && quota.SameUnit(r.Unit, p.link.Unit())
}

// A rank is how much a saved counter says about a limit. The zero value is "nothing".
type rank struct {
	tier tier
	ties [3]int64 // within a tier the higher wins, and the first that differs decides
}

type tier int

// The tiers, from the worst to the best.
const (
	useless        tier = iota
	sameKind            // a gate's or a custom rule's counter, with other settings
	partialHistory      // a shorter window or some other bucket, which has forgotten a part
	fullHistory         // a window at least as long
	ownBucket           // this same bucket with another period, which has its debt
	samePeriod          // the same kind of limit, with at most its count changed
)

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.tier, other.tier), slices.Compare(r.ties[:], other.ties[:]))
}

// CompareSources compares two counters of one policy as histories for a limit of shape s. The
// result is positive if a says more about it than b does, and negative if less.
func (s Shape) CompareSources(a, b Shape) int {
	return rankCounter(s, a, true).compare(rankCounter(s, b, true))
}

// rankCounter ranks a saved counter of the shape have, for a limit of the shape want. own
// says whether the counter is in the meter's own record.
func rankCounter(want, have Shape, own bool) rank {
	switch {
	case want.SamePeriod(have):
		return rank{samePeriod, [3]int64{oneIf(own), oneIf(want == have)}}
	case !want.Kind.countsCosts() && want.Kind == have.Kind:
		return rank{tier: sameKind}
	case !want.Kind.countsCosts() || !have.Kind.countsCosts():
		return rank{tier: useless}
	case want.Kind.IsBucket() && want.Kind == have.Kind && own:
		return rank{tier: ownBucket}
	case have.Kind.IsWindow() && have.Per >= want.Per:
		// A rolling window has every spend that counts, while a fixed one may just have emptied.
		// Among the fixed, the shortest knows best when each spend happened.
		return rank{fullHistory, [3]int64{oneIf(own), oneIf(have.Kind == Rolling), -int64(have.Per)}}
	}
	// The longest period has forgotten least.
	return rank{partialHistory, [3]int64{int64(have.Per), oneIf(own), oneIf(have.Kind == Rolling)}}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// restore has the meter's rule add what it wants of the past, and notes in the meter which
// records it has now taken in.
func (p *Past) restore() {
	m := p.link.Meter
	rule := ruleOf(m)
	restoredElsewhere := p.own != nil && p.own.heir == m // at another place that shares it
	if rule == nil || restoredElsewhere {
		return
	}
	rule.Restore(p.clocks.now, p)
	if p.own != nil {
		p.own.heir = m
		m.Inherit(p.own.ID)
	}
	for _, r := range p.used {
		// A meter with no id adopts the first that it inherits. Give it one first, so that
		// it never saves under the id of a neighbour that it only drew on.
		m.ID()
		m.Inherit(r.ID)
	}
	m.Wake()
}
