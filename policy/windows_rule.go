package policy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/quota"
)

const (
	// defaultMargin covers a request's trip over most networks, with a new connection. A
	// window that is shorter uses its own length, so that it keeps at least half of its rate.
	defaultMargin = time.Second

	// unsetMargin stands for the default, which depends on the limit.
	unsetMargin = -1
)

// counter is the arithmetic of one window: a [quota.Rolling] or a [quota.Fixed].
type counter interface {
	Ready(now quota.Instant, n int64) quota.Instant
	Take(now quota.Instant, c *quota.Claim)
	Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool
	Usage(now quota.Instant) quota.Usage
	Recovered(now quota.Instant) quota.Instant
	Spends(now quota.Instant) []quota.Spend
	Load(now quota.Instant, spends []quota.Spend)
	Merge(now quota.Instant, spends []quota.Spend)
}

// window is one limit and what has been spent of it.
type window struct {
	limit   quota.Limit
	counter counter // nil if the limit is unlimited
}

// windowsRule is the rule of a Windows, and keeps a Tracker's documented limits too.
type windowsRule struct {
	meter   *admit.Meter // it knows the wall clock
	windows []window
	margin  time.Duration
}

func newWindowsRule(meter *admit.Meter, limits []quota.Limit) windowsRule {
	r := windowsRule{meter: meter, margin: unsetMargin}
	r.setLimits(quota.Always, limits)
	return r
}

// newWindow returns an empty window.
func (r *windowsRule) newWindow(limit quota.Limit) window {
	w := window{limit: limit}
	switch {
	case limit == quota.Unlimited:
	case limit.Fixed || limit.Calendar != nil:
		w.counter = new(quota.Fixed)
	default:
		w.counter = new(quota.Rolling)
	}
	r.configure(&w)
	return w
}

// windowFrom returns a new window that has counted its part of a history. The limit must not be unlimited.
func (r *windowsRule) windowFrom(now quota.Instant, limit quota.Limit, history saved.History) window {
	w := r.newWindow(limit)
	r.followWall(&w)
	w.counter.Load(now, history.SpendsFor(now, limit.Per))
	return w
}

// configure gives a window's counter its limit and its margin.
func (r *windowsRule) configure(w *window) {
	margin := r.margin
	if margin == unsetMargin {
		margin = min(w.limit.Per, defaultMargin)
	}
	switch c := w.counter.(type) {
	case *quota.Fixed:
		c.Set(w.limit)
		c.SetMargin(margin)
	case *quota.Rolling:
		c.Set(w.limit, margin)
	}
}

// followWall keeps a calendar window on the wall clock, which instants ignore.
func (r *windowsRule) followWall(w *window) {
	if w.limit.Calendar != nil {
		w.counter.(*quota.Fixed).Skew = r.meter.Skew()
	}
}

// limited yields the windows that have a limit, each brought up to date with the wall clock.
func (r *windowsRule) limited(yield func(*window) bool) {
	for i := range r.windows {
		w := &r.windows[i]
		if w.counter == nil {
			continue
		}
		r.followWall(w)
		if !yield(w) {
			return
		}
	}
}

// setLimits replaces the windows. A limit that differs from an old one only in its count
// takes over that one's counter. Any other starts from the spends of the old window that
// says most about it, which is chosen just as it is after a restart.
func (r *windowsRule) setLimits(now quota.Instant, limits []quota.Limit) {
	old := slices.DeleteFunc(r.windows, func(w window) bool { return w.counter == nil })
	unclaimed := slices.Clone(old)
	r.windows = make([]window, len(limits))
	for i, limit := range limits {
		shape := windowShape(limit)
		match := slices.IndexFunc(unclaimed, func(w window) bool { return shape.SamePeriod(windowShape(w.limit)) })
		switch {
		case limit == quota.Unlimited || len(old) == 0:
			r.windows[i] = r.newWindow(limit)
		case match >= 0:
			r.windows[i] = window{limit: limit, counter: unclaimed[match].counter}
			r.configure(&r.windows[i])
			unclaimed = slices.Delete(unclaimed, match, match+1)
		default:
			source := slices.MaxFunc(old, func(a, b window) int {
				return shape.CompareSources(windowShape(a.limit), windowShape(b.limit))
			})
			spent := source.save(now)
			r.windows[i] = r.windowFrom(now, limit, saved.History{Counter: &spent, At: now})
		}
	}
}

func (r *windowsRule) setMargin(now quota.Instant, margin time.Duration) {
	r.margin = margin
	for w := range r.limited {
		// Asking brings the counter up to now, so what has arrived under the old margin stays arrived.
		w.counter.Ready(now, 0)
		r.configure(w)
	}
}

// Check names the limit that holds the job longest.
func (r *windowsRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	ready := now
	var blocker *window
	for w := range r.limited {
		if c.Cost > w.limit.Count {
			return admit.TooCostly(c.Cost, w.limit.Count, w.limit)
		}
		at := w.counter.Ready(now, c.Cost)
		if at > ready {
			ready = at
			blocker = w
		}
	}
	switch {
	case blocker == nil || c.Cost == 0: // a job that costs nothing passes even an overdrawn window
		return quota.Verdict{}
	case ready == quota.Forever: // it waits for requests that have not been sent
		return quota.Verdict{Answer: quota.NotYet, At: ready, Limit: blocker.limit}
	}
	return quota.Verdict{Answer: quota.NotBefore, At: ready, Limit: blocker.limit}
}

// Take leaves the wall clock as Check has just read it, which is why it does not use limited.
func (r *windowsRule) Take(now quota.Instant, c *quota.Claim) {
	for i := range r.windows {
		counter := r.windows[i].counter
		if counter != nil {
			counter.Take(now, c)
		}
	}
}

func (r *windowsRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) (changed bool) {
	if e.Kind == quota.Ended && c.Seen <= now {
		return false // the request had arrived already
	}
	for w := range r.limited {
		if w.counter.Update(now, c, e) {
			changed = true
		}
	}
	return changed
}

func (r *windowsRule) State(now quota.Instant) quota.State {
	state := quota.State{Usage: make([]quota.Usage, len(r.windows))}
	for i := range r.windows {
		state.Usage[i] = r.Usage(now, i)
		if counter := r.windows[i].counter; counter != nil {
			state.Recovery = max(state.Recovery, counter.Recovered(now).Sub(now))
		}
	}
	return state
}

// Usages and Usage implement [admit.UsageReader].
func (r *windowsRule) Usages() int { return len(r.windows) }

func (r *windowsRule) Usage(now quota.Instant, i int) quota.Usage {
	w := &r.windows[i]
	if w.counter == nil {
		return quota.Usage{Limit: w.limit, Capacity: w.limit.Count}
	}
	r.followWall(w)
	return w.counter.Usage(now)
}
