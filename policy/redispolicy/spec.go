package redispolicy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// The kinds of counter, as the key stores them.
const (
	kindRate    = "rate"
	kindDrip    = "drip"
	kindRolling = "rolling"
	kindFixed   = "fixed" // with or without a calendar
	kindGate    = "gate"
	kindCredit  = "credit"
)

// creditMargin is how long a request is taken to need to reach the API, under a credit counter.
// It is a window's default margin.
const creditMargin = time.Second

// shareable has the names of the built-in policies whose arithmetic the script has.
var shareable = []string{"drip", "rate", "windows", "gate", "tracker"}

// source is one of the policies in the chain that was given to Share.
type source struct {
	meter *admit.Meter
	unit  string // empty if it has none, and so takes the unit that the Shared is put in
}

// sourcesOf returns the policies in p, each once, or an error if p cannot be shared.
func sourcesOf(p policy.Policy) ([]source, error) {
	// Links gives a policy with no unit the unit of the group around it. This one, which no
	// program uses, tells such a policy from one that was put in requests.
	const noUnit = "\x00"

	var sources []source
	for _, link := range admit.Links(&admit.Group{Members: []admit.Policy{p}, Unit: noUnit}) {
		src := source{meter: link.Meter, unit: link.Unit()}
		if src.unit == noUnit {
			src.unit = ""
		}
		kind := src.meter.Kind
		earlier := slices.IndexFunc(sources, func(s source) bool { return s.meter == src.meter })
		switch {
		case kind == nil:
			return nil, admit.ErrZeroPolicy
		case kind.Remote:
			return nil, fmt.Errorf("%w: it is already shared", ErrNotShareable)
		case kind.Foreign || !slices.Contains(shareable, kind.Name):
			return nil, fmt.Errorf("%w: %q keeps its state in this process, so chain it beside the shared policy", ErrNotShareable, kind.Name)
		case earlier < 0:
			sources = append(sources, src)
		case !quota.SameUnit(cmp.Or(sources[earlier].unit, quota.Requests), cmp.Or(src.unit, quota.Requests)):
			return nil, fmt.Errorf("one %s policy cannot meter two units", kind.Name)
		}
	}
	if len(sources) == 0 {
		return nil, errors.New("policy is an empty chain")
	}
	return sources, nil
}

// counterSpec is one counter's settings: those that the script takes, and those that only the
// member needs. A source has one for each of its limits.
type counterSpec struct {
	counterDef
	source   int // the index of the source that it comes from
	unit     string
	limit    quota.Limit
	capacity int64 // as the source states it, whereas Cap is at most maxAmount
	margin   time.Duration
	per      time.Duration // a window's length, a bucket's interval or a gate's cooldown
}

// specsOf reads the sources' present settings. It takes each source's lock, so the caller must
// not hold that or the member's.
func specsOf(sources []source) []counterSpec {
	var specs []counterSpec
	for i, src := range sources {
		src.meter.Lock.Lock()
		state := src.meter.Snapshot(src.meter.Now())
		src.meter.Unlock()
		for _, u := range state.Usage {
			s := newSpec(state.Policy, src.unit, u)
			s.source = i
			specs = append(specs, s)
		}
	}
	numberDuplicates(specs)
	return specs
}

// numberDuplicates tells apart specs that have the same ID, such as two rates in one unit. The one
// that refills soonest keeps "rate unit requests", the next becomes "1 rate unit requests", and so
// on. Members thus agree on the IDs in whatever order they chained the policies.
func numberDuplicates(specs []counterSpec) {
	order := make([]*counterSpec, len(specs))
	for i := range specs {
		order[i] = &specs[i]
	}
	slices.SortStableFunc(order, func(a, b *counterSpec) int {
		return cmp.Or(cmp.Compare(a.fullRefillTime(), b.fullRefillTime()), cmp.Compare(a.Cap, b.Cap))
	})
	// Going backwards means that each spec is compared with IDs that have no number yet.
	for i, s := range slices.Backward(order) {
		duplicates := 0
		for _, earlier := range order[:i] {
			if earlier.sameCounter(s.counterDef) {
				duplicates++
			}
		}
		if duplicates > 0 {
			s.ID = strconv.Itoa(duplicates) + " " + s.ID
		}
	}
}

// newSpec returns the spec for one limit of a policy.
//
// The ID leaves out the count and the rate, so a member that changes those keeps the same counter.
// It includes a window's length, since what one window has counted says little about another.
func newSpec(policyName, unit string, u quota.Usage) counterSpec {
	s := counterSpec{
		counterDef: counterDef{Resource: "unit " + cmp.Or(unit, quota.Requests), Cap: min(u.Capacity, maxAmount), Count: 1},
		unit:       unit,
		limit:      u.Limit,
		capacity:   u.Capacity,
		margin:     u.Margin,
		per:        u.Limit.Per,
	}
	window := ""
	switch {
	case policyName == "gate":
		s.Kind = kindGate
		s.Resource = "slots"
		s.per = u.Cooldown
	case policyName == "rate" || u.Limit == quota.Unlimited:
		s.Kind = kindRate
		s.Count = min(u.Limit.Count, maxAmount)
	case policyName == "drip":
		s.Kind = kindDrip
		s.Count = min(u.Limit.Count, maxAmount)
	case u.Limit.Calendar != nil:
		s.Kind = kindFixed
		window = s.per.String() + " " + saved.ZoneOf(u.Limit) + " "
	case u.Limit.Fixed:
		s.Kind = kindFixed
		window = s.per.String() + " "
	default:
		s.Kind = kindRolling
		window = s.per.String() + " "
	}
	s.ID = s.Kind + " " + window + s.Resource

	s.Per = float64(microsUp(s.per))
	if s.Kind == kindRate { // Rounding would slow a fast rate, so it keeps the fraction.
		s.Per = float64(s.per) / float64(time.Microsecond)
	}
	return s
}

// creditSpec returns the spec for a Tracker's credit in one unit.
func creditSpec(unit string) counterSpec {
	resource := "credit " + unit
	return counterSpec{
		counterDef: counterDef{ID: resource, Resource: resource, Kind: kindCredit, Count: 1},
		unit:       unit,
		capacity:   math.MaxInt64,
		margin:     creditMargin,
	}
}

// fullRefillTime returns about how long the whole capacity takes to come back.
func (s *counterSpec) fullRefillTime() time.Duration { return s.refillTime(s.Cap) }

// refillTime returns about how long a spend of n takes to come back. Only the script needs the
// exact time.
func (s *counterSpec) refillTime(n int64) time.Duration {
	periods := 1.0
	if s.Kind == kindRate || s.Kind == kindDrip {
		periods = float64(n) / float64(s.Count)
	}
	return clampDuration(periods * float64(s.per))
}

// clampDuration converts nanoseconds to a duration of at most 73 years, which is safe to add to a time.
func clampDuration(ns float64) time.Duration { return time.Duration(min(ns, math.MaxInt64/4)) }

// harmlessDelay returns how late a call can be at little cost to the quota.
//
// A rate loses nothing until its bucket is full, so it can spare half the time that all but one
// unit take to come back. The other kinds lose the delay in each period, so they allow 1% of one.
func (s *counterSpec) harmlessDelay() time.Duration {
	if s.Kind == kindRate {
		return time.Duration(float64(s.fullRefillTime()) * float64(s.Cap-1) / float64(s.Cap) / 2)
	}
	return s.per / 100
}

// refillIn returns about how much comes back in d, up to the capacity.
func (s *counterSpec) refillIn(d time.Duration) int64 {
	fraction := float64(d) / float64(max(s.fullRefillTime(), 1))
	return int64(float64(s.Cap) * min(fraction, 1))
}

// calendarEdges returns the start and the end of the calendar window around t, and the end of the
// next one. The script needs them because it knows no time zones. Other limits have none.
func (s *counterSpec) calendarEdges(t quota.Instant) []micros {
	if s.limit.Calendar == nil {
		return nil
	}
	start, end := s.limit.WindowAt(t)
	_, nextEnd := s.limit.WindowAt(end)
	return []micros{microsUp(time.Duration(start)), microsUp(time.Duration(end)), microsUp(time.Duration(nextEnd))}
}
