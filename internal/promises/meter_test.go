package promises_test

import (
	"math"
	"time"
)

// An answer says whether a policy has room. It is maybe where the promises leave the
// library a choice, or the trace does not show enough. A start is a breach only on no,
// and a wait only on yes. The worst of several answers is their min.
type answer int

const (
	no answer = iota
	maybe
	yes
)

// A meter is the checker's own account of one policy value.
type meter struct {
	spec
	model
	shared bool   // it is attached in more than one place, or to every key of a set
	runs   []*run // all that were ever charged to it

	chargedExtra bool // some job has settled above its estimate

	// standsIn is set if the meter is no policy, but answers for a pool's members or for a batch
	// that is filling. It then has no model, and is never charged.
	standsIn func(at time.Duration, j *job) answer
}

// A model is the arithmetic of one kind of policy. Models are written to be plainly
// right and not to be fast: they keep every charge, and add them up again when asked.
type model interface {
	// fits says whether a cost fits at a given time, if nothing happens until then.
	fits(at time.Duration, cost int64) answer
	// charge takes the cost of a run that is starting.
	charge(r *run, cost int64)
	// settle changes a run's cost. A negative change is a refund. It returns the name of
	// the situation, for the checker to count.
	settle(now time.Duration, r *run, change int64) (situation string)
	// configure applies new settings.
	configure(now time.Duration, to spec)
}

func newMeter(p spec) *meter {
	m := &meter{spec: p}
	switch p.Kind {
	case gateKind:
		m.model = &gate{cooledUpTo: -forever, cooldown: p.Period}
	case windowsKind:
		m.model = &windows{all: make([]window, len(p.Spans))}
	case dripKind, rateKind:
		m.model = new(bucket)
	}
	m.configure(0, p)
	return m
}

func (m *meter) isGate() bool { return m.Kind == gateKind }

func (m *meter) gate() *gate { return m.model.(*gate) }

// costOf returns what j costs in the meter's unit, which may be unstated.
func (m *meter) costOf(j *job) int64 {
	if m.Tokens {
		return j.Tokens
	}
	return j.requests()
}

// capacity returns the highest cost that the meter can ever admit.
func (m *meter) capacity() int64 {
	most := int64(math.MaxInt64)
	if m.Kind == dripKind || m.Kind == rateKind {
		most = m.Size
	}
	for _, s := range m.Spans {
		if s.Kind != unlimitedSpan {
			most = min(most, s.Count)
		}
	}
	return most
}

// admits says whether j fits at a given time, if nothing happens until then.
func (m *meter) admits(at time.Duration, j *job) answer {
	switch cost := m.costOf(j); {
	case m.standsIn != nil:
		return m.standsIn(at, j)
	case cost == unstated || cost > m.capacity():
		return no
	case cost == 0 && !m.isGate():
		return yes // even if the policy is overdrawn
	default:
		return m.fits(at, cost)
	}
}

func (m *meter) take(r *run) {
	m.runs = append(m.runs, r)
	r.meters = append(r.meters, m)
	m.charge(r, m.costOf(r.job))
}

func (m *meter) set(now time.Duration, to spec) {
	m.spec = to
	m.configure(now, to)
}
