package promises_test

import (
	"cmp"
	"slices"
	"time"

	"pgregory.net/rapid"
)

// A drawer draws the parts of one script. The figures in this file are arbitrary, but
// few, small and round, so that limits bind and events often fall on the same instant.
// The simplest choice comes first in each list, since rapid shrinks towards it.
type drawer struct {
	*theme
	script *script
	t      *rapid.T
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "") }

func upTo(t *rapid.T, n int) int { return rapid.IntRange(0, n).Draw(t, "") }

// evenly returns a number below n. Rapid favours small numbers, and taking the remainder
// of a large one evens that out.
func evenly(t *rapid.T, n int) int { return upTo(t, 1<<20) % n }

func evenlyOneOf[T any](t *rapid.T, choices []T) T { return choices[evenly(t, len(choices))] }

// rarely is true about once in n times, and shrinks to false.
func rarely(t *rapid.T, n int) bool { return evenly(t, n) == n-1 }

func millis(t *rapid.T, choices ...time.Duration) time.Duration {
	return oneOf(t, choices...) * time.Millisecond
}

// timeout returns a timeout about once in rarity times, and otherwise 0.
func timeout(t *rapid.T, rarity int) time.Duration {
	if !rarely(t, rarity) {
		return 0
	}
	return millis(t, 500, 100, 1000, 250, 2000, 5000)
}

func (th *theme) drawScript(t *rapid.T) *script {
	s := new(script)
	d := drawer{th, s, t}
	for range oneOf(t, th.places...) {
		s.Places = append(s.Places, d.place())
	}
	if th.pools {
		for range oneOf(t, 1, 1, 1, 2) {
			d.addPool()
		}
	}
	if slices.Contains(th.calls, itemCall) {
		for range oneOf(t, 1, 1, 2) {
			at, keys := d.target()
			s.Batchers = append(s.Batchers, batcherSpec{at, keys, oneOf(t, 3, 2, 5, 1)})
		}
	}
	if slices.ContainsFunc(th.calls, call.onLimiter) {
		for range oneOf(t, 1, 2) {
			s.Limiters = append(s.Limiters, d.limiter())
		}
	}
	s.RunningLimit = evenlyOneOf(t, th.runningLimits)
	s.QueueLimit = evenlyOneOf(t, th.queueLimits)

	// A list of lists makes long scripts likely, and still lets rapid drop any one step.
	oneStep := rapid.Custom(func(t *rapid.T) step { return drawer{th, s, t}.step() })
	rounds := rapid.SliceOfN(rapid.SliceOfN(oneStep, 1, 20), 1, 30)
	s.Steps = slices.Concat(rounds.Draw(t, "steps")...)
	if rarely(t, 4) {
		stop := step{Kind: oneOf(t, shutdownStep, closeStep)}
		s.Steps = slices.Insert(s.Steps, len(s.Steps)-upTo(t, len(s.Steps)), stop)
	}
	return s
}

// place draws the script's next place, under one of the earlier ones.
func (d drawer) place() (p place) {
	earlier := d.script.Places
	if d.sideBySide {
		if len(earlier) > 0 {
			p.Values = []int{d.newValue()}
		}
		return p
	}
	if len(earlier) > 0 {
		p.Parent = upTo(d.t, len(earlier)-1)
		// Only keys can be under keys.
		if outer := earlier[p.Parent].Depth; outer > 0 || rarely(d.t, cmp.Or(d.keyRarity, 3)) {
			p.Depth = outer + 1
		}
	}
	for range oneOf(d.t, 1, 0, 1, 2, 3) {
		if p.Depth > 0 && !rarely(d.t, 3) {
			p.PerKey = append(p.PerKey, d.spec())
		} else {
			p.Values = append(p.Values, d.value(4))
		}
	}
	return p
}

// addPool adds a pool under the scheduler or one of its endpoints, and the pool's members.
func (d drawer) addPool() {
	s := d.script
	parent := upTo(d.t, len(s.Places)-1)
	for s.Places[parent].Depth > 0 || s.Places[parent].Pool {
		parent = s.Places[parent].Parent
	}
	// A policy above the pool would often be all that binds.
	if !rarely(d.t, 3) {
		s.Places[0].Values = nil
		s.Places[parent].Values = nil
	}
	for range oneOf(d.t, 2, 3, 1, 4) {
		m := memberSpec{Pool: len(s.Places), Fallback: rarely(d.t, 5), Absent: rarely(d.t, 8)}
		if m.Fallback {
			m.After = millis(d.t, 1000, 250, 0, 3000)
		}
		for range oneOf(d.t, 1, 1, 2, 1, 2, 0) {
			m.Values = append(m.Values, d.value(6))
		}
		s.Members = append(s.Members, m)
	}
	s.Places = append(s.Places, place{Parent: parent, Pool: true})
}

func (d drawer) limiter() (values []int) {
	for range oneOf(d.t, 1, 2, 1, 3) {
		values = append(values, d.value(2))
	}
	return values
}

// value returns the index of a policy value. About once in rarity times it is a value
// that is already attached somewhere, and otherwise a new one.
func (d drawer) value(rarity int) int {
	s := d.script
	if len(s.Values) > 0 && rarely(d.t, rarity) {
		return upTo(d.t, len(s.Values)-1)
	}
	return d.newValue()
}

func (d drawer) newValue() int {
	d.script.Values = append(d.script.Values, d.spec())
	return len(d.script.Values) - 1
}

func (d drawer) spec() spec {
	shape := spec{Kind: oneOf(d.t, d.policies...), Tokens: rarely(d.t, cmp.Or(d.tokenRarity, 5))}
	if shape.Kind == windowsKind {
		shape.Margin = oneOf(d.t, unstated, 0, 100*time.Millisecond, 1500*time.Millisecond)
		for range oneOf(d.t, 1, 1, 2, 3) {
			shape.Spans = append(shape.Spans, span{
				Kind: oneOf(d.t, rollingSpan, fixedSpan, rollingSpan, calendarSpan, unlimitedSpan),
				Per:  millis(d.t, 1000, 500, 10_000, 2000, 3000),
			})
		}
		if d.months {
			shape.Spans[0] = span{Kind: monthSpan, Per: 31 * day, BillingDay: oneOf(d.t, 1, 31, 1, 2, 29, 30)}
		}
	}
	return d.settings(shape)
}

// settings returns p with new figures for what a setter can change.
func (d drawer) settings(p spec) spec {
	size := func() int64 { return oneOf(d.t, d.scale.sizes...) }
	switch p.Kind {
	case gateKind:
		p.Size = oneOf[int64](d.t, 1, 2, 3)
		p.Period = millis(d.t, 0, 100, 0, 500, 1500)
	case dripKind, rateKind:
		p.Size = size()
		p.Refill = oneOf[int64](d.t, 1, 3, 2, 7)
		p.Period = millis(d.t, 1000, 500, 250, 2000)
	case windowsKind:
		p.Spans = slices.Clone(p.Spans)
		for i := range p.Spans {
			p.Spans[i].Count = size()
		}
	}
	return p
}

func (d drawer) step() step {
	st := step{Kind: evenlyOneOf(d.t, d.steps), Pick: upTo(d.t, 15)}
	switch st.Kind {
	case submitStep:
		st.Job = d.job(evenlyOneOf(d.t, d.calls))
	case awaitStep:
		st.Wait = d.wait()
	case sleepStep:
		st.For = millis(d.t, 100, 250, 1000, 500, 2500, 50)
		if rarely(d.t, 4) {
			st.For-- // The next job then asks one nanosecond before a limit lifts.
		}
	case settleStep:
		st.Tokens = d.script.metersTokens() && rarely(d.t, 2)
		st.Actual = oneOf(d.t, d.scale.actuals...)
	case observeStep:
		st.For = millis(d.t, 500, 0, 100, 3000)
		st.Global = rarely(d.t, 4)
	case addStep, removeStep:
		st.Pick %= len(d.script.Members)
	case rebuildStep:
		return d.rebuild(st.Pick % len(d.script.Places))
	case setStep:
		if len(d.script.Values) == 0 {
			return step{Kind: sleepStep}
		}
		st.Pick %= len(d.script.Values)
		st.Spec = new(d.settings(d.script.Values[st.Pick]))
	}
	return st
}

// rebuild draws new settings for the keys at a place. The step is empty if the place is no Keyed, or if two
// of its policies are of one kind, since the library then chooses which takes over from which.
func (d drawer) rebuild(at int) step {
	st := step{Kind: rebuildStep, Pick: at}
	kinds := map[policyKind]bool{}
	for _, p := range d.script.Places[at].PerKey {
		kinds[p.Kind] = true
		st.PerKey = append(st.PerKey, d.settings(p))
	}
	if d.script.Places[at].Depth != 1 || len(kinds) < len(st.PerKey) {
		return step{Kind: sleepStep}
	}
	return st
}

func (d drawer) wait() *waitSpec {
	w := &waitSpec{
		Call:      oneOf(d.t, awaitOne, awaitAll, asCompleted, stream),
		Most:      1,
		Strangers: rarely(d.t, 4),
		Timeout:   timeout(d.t, 4),
		Abandoned: rarely(d.t, 8),
	}
	if w.Call != awaitOne {
		w.Most = oneOf(d.t, 2, 3, 5)
	}
	return w
}

// job draws a job with only what its call can express.
func (d drawer) job(c call) *jobSpec {
	j := &jobSpec{Call: c, Requests: unstated, Tokens: unstated, Context: noContext}
	if c != allowCall && c != waitCall && rarely(d.t, 2) {
		j.Requests = oneOf(d.t, d.scale.costs...)
	}
	if !c.takesNoTime() && d.script.metersTokens() && !rarely(d.t, 16) {
		j.Tokens = oneOf(d.t, d.scale.costs...)
	}
	if !c.neverWaits() {
		j.Context = oneOf(d.t, d.contexts...)
	}
	if j.Context == childContext && !c.runsFunc() {
		j.Context = ownContext
	}
	if j.Context == ownContext {
		j.Deadline = timeout(d.t, 2)
	}
	j.Attempts = []attemptSpec{d.attempt(c)}
	if c.onLimiter() {
		j.Place = upTo(d.t, len(d.script.Limiters)-1)
	} else {
		d.addTargetAndOptions(j)
	}
	if c == innerCall {
		j.Context = childContext
		j.Deadline = 0
		j.Attempts = j.Attempts[:1]
		// A reservation gets no loan. Two hosts that each reserve at the other's gate would
		// wait for ever, so every one has a timeout.
		j.QueueTimeout = millis(d.t, 5000, 1000, 20_000)
	}
	return j
}

// target draws a place, and keys if it needs them.
func (d drawer) target() (at int, keys []string) {
	// Counting from the end favours the deeper places, and the pools.
	last := len(d.script.Places) - 1
	at = last - upTo(d.t, last)
	for range d.script.Places[at].Depth {
		keys = append(keys, oneOf(d.t, "a", "b", "c"))
	}
	return at, keys
}

func (d drawer) addTargetAndOptions(j *jobSpec) {
	if j.Call == itemCall {
		j.Batcher = upTo(d.t, len(d.script.Batchers)-1)
		j.Place = d.script.Batchers[j.Batcher].Place
	} else {
		j.Place, j.Keys = d.target()
	}
	if d.tenants && j.Call != itemCall {
		j.Tenant = oneOf(d.t, "x", "y", "z", "")
		j.Weight = oneOf(d.t, 0, 4, 0.5)
	}
	j.Priority = oneOf(d.t, 0, 0, 0, 1, -1, 2)
	j.QueueTimeout = timeout(d.t, 8)
	j.MaxWait = timeout(d.t, 16)
	if j.Call.runsFunc() {
		j.RunTimeout = timeout(d.t, 8)
	}
	j.Hasty = j.Call.returnsFuture() && rarely(d.t, 3)
	if d.script.QueueLimit > 0 {
		// Submit returns when its job joins the queue. Do and Reserve give no such sign,
		// so the checker could not follow their wait for room.
		j.FailIfFull = !j.Call.returnsFuture() || rarely(d.t, 4)
	}

	for range oneOf(d.t, 0, 0, 0, 1, 2) {
		j.Attempts = append(j.Attempts, d.attempt(j.Call))
	}
	switch {
	case len(j.Attempts) == 1:
	case j.Call == reserveCall:
		j.Backoff = millis(d.t, 0, 100, 250, 1000)
	default:
		j.Backoff = millis(d.t, 100, 2500, 250, 1000)
		j.RetryFailure = !rarely(d.t, 3)
	}
}

func (d drawer) attempt(c call) attemptSpec {
	if c.takesNoTime() {
		return attemptSpec{Ends: succeeds}
	}
	a := attemptSpec{Takes: millis(d.t, d.scale.takes...)}
	switch {
	case c == itemCall:
		a.Heeds = rarely(d.t, 2)
		a.Ends = oneOf(d.t, succeeds, fails)
		a.BatchEnds = evenlyOneOf(d.t, append(times(6, succeeds), fails, fallsShort, panics, exits))
	case c.runsFunc():
		a.Heeds = rarely(d.t, 2)
		a.Ends = oneOf(d.t, succeeds, fails, succeeds, fails, panics, exits)
	default:
		a.SendsAtOnce = c.reserves() && rarely(d.t, 2)
		a.Ends = oneOf(d.t, succeeds, fails)
	}
	return a
}
