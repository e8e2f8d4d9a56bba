package saved

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file carries spends from one policy to another within a process, as when a key is rebuilt.

// Snapshot is what some meters had spent at one moment. It is for use before the lock is released.
type Snapshot struct {
	clocks  clockPair
	meters  []*admit.Meter
	records []*record // one for each of meters
}

// TakeSnapshot saves those of the links whose rules can be saved. It leaves out a user's rule that fails to.
func TakeSnapshot(now quota.Instant, links []admit.Link) *Snapshot {
	s := &Snapshot{clocks: clockPair{now: now, wall: now.Time()}}
	for _, l := range links {
		if r := s.recordOf(l); r != nil {
			s.meters = append(s.meters, l.Meter)
			s.records = append(s.records, r)
		}
	}
	return s
}

func (s *Snapshot) recordOf(l admit.Link) *record {
	m := l.Meter
	rule := ruleOf(m)
	switch {
	case rule == nil:
		return nil
	case m.Kind.Foreign:
		// A built-in rule is told that the record overlaps what it has, and adds only the rest. A user's rule takes a
		// record whole or not at all. So its record has the meter's id, by which a rule that has had it can skip it.
		r, _ := newRecord(m, l.Unit(), s.clocks)
		return r
	}
	return &record{ID: admit.Overlapping, Policy: m.Kind.Name, Unit: l.Unit(), At: s.clocks.wall, Spent: rule.Save(s.clocks.now)}
}

// GiveBack adds to each of the snapshot's own meters what it had then and lacks now.
func (s *Snapshot) GiveBack(links []admit.Link) {
	for _, l := range links {
		if i := slices.Index(s.meters, l.Meter); i >= 0 {
			s.give(l, s.records[i], s.records[i:i+1])
		}
	}
}

// CarryTo adds to other meters what they lack of the snapshot, matching them as after a restart.
//
// tradedWith has the predecessor of each meter that has traded. Such a meter has its predecessor's spends already, so
// it is offered an empty copy of that record. It can still gain from the other records: a new daily limit, say,
// from a neighbour's weekly window.
func (s *Snapshot) CarryTo(links []admit.Link, tradedWith map[*admit.Meter]*admit.Meter) {
	for i, own := range pair(links, s.records) {
		l := links[i]
		all := s.records
		if traded := slices.Index(s.meters, tradedWith[l.Meter]); traded >= 0 {
			own = s.records[traded].withNothingSpent()
			all = slices.Clone(all)
			all[traded] = own
		}
		s.give(l, own, all)
	}
}

func (s *Snapshot) give(l admit.Link, own *record, all []*record) {
	m := l.Meter
	past := Past{link: l, clocks: s.clocks, own: own, all: all}
	rule := ruleOf(m)
	if rule == nil || m.Kind.Foreign {
		past.restore()
		return
	}
	rule.Restore(s.clocks.now, &past)
	for _, source := range s.meters { // so that a file which they have counted is not counted again
		m.InheritFrom(source)
	}
}

func (r *record) withNothingSpent() *record {
	empty := *r
	empty.Spent = Spent{}
	for _, c := range r.Counters {
		empty.Counters = append(empty.Counters, Counter{Shape: c.Shape})
	}
	return &empty
}

// Likeness scores how much the limits of two meters are alike. It is 0 if either cannot be saved.
func Likeness(a, b *admit.Meter) int64 {
	ruleA, ruleB := ruleOf(a), ruleOf(b)
	if ruleA == nil || ruleB == nil {
		return 0
	}
	var counters []Counter
	for _, shape := range ruleB.Shapes() {
		counters = append(counters, Counter{Shape: shape})
	}
	return likeness(ruleA.Shapes(), counters)
}
