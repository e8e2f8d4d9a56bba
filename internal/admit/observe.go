package admit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// DefaultMaxPause caps what a refusal can ask for. It is long enough for a daily
// quota; a longer one costs one refusal a day.
const DefaultMaxPause = 24 * time.Hour

// A refusal that names no time pauses for firstPause, doubling each round.
const (
	firstPause = time.Second
	lastPause  = time.Minute
)

// Observe gives the path a report received at t. A refusal pauses the permit's
// own stage and the nearest tracker's, and all above if it is global.
func (p *Permit) Observe(now quota.Instant, t time.Time, r *quota.Report, maxPause time.Duration) {
	e := p.newEvent(quota.Observed)
	e.Report, e.Time = *r, t
	pauses := r.Throttled && !r.Isolated
	if pauses {
		e.Resume = now.Add(min(p.stage.pauseFor(p.claim.Start, t, r), maxPause))
	} else if !r.Throttled && !r.Unavailable && p.claim.Start >= p.stage.paused {
		p.stage.strikes = 0
	}

	tracker := p.stage
	for tracker != nil && !slices.ContainsFunc(tracker.links, func(l Link) bool { return l.Meter.Kind.Tracks }) {
		tracker = tracker.Parent
	}
	covers := func(s *Stage) bool {
		return pauses && (s == p.stage || s == tracker || r.Global && p.stage.reaches(s))
	}
	for _, nearest := range [...]bool{true, false} {
		p.charged(func(i int, s *Stage, l Link) {
			if nearest == (s == tracker && l.Meter.Kind.Tracks) {
				e.Nearest, e.Paused = nearest, covers(s)
				p.tell(now, i, l, e)
				e.Resume = min(e.Resume, now.Add(maxPause))
			}
		})
	}
	p.claim.Seen = min(p.claim.Seen, now)
	for s := p.stage; s != nil; s = s.Parent {
		if covers(s) {
			s.paused = max(s.paused, e.Resume)
		}
	}
}

// reaches reports whether no boundary lies below above on the path from s.
func (s *Stage) reaches(above *Stage) bool {
	for ; s != above; s = s.Parent {
		if s.bounded {
			return false
		}
	}
	return true
}

// pauseFor returns how long a refusal of work begun at start should pause s.
func (s *Stage) pauseFor(start quota.Instant, t time.Time, r *quota.Report) time.Duration {
	backoff := func() time.Duration { return min(firstPause<<(max(s.strikes, 1)-1), lastPause) }
	// Work that began before the last pause ended belongs to the same round.
	if start >= s.paused {
		if start > s.paused.Add(backoff()) {
			s.strikes = 0
		}
		s.strikes = min(s.strikes+1, 8)
	}
	if r.HasRetryAfter && r.RetryAfter > 0 {
		return r.RetryAfter
	}
	var wait time.Duration
	for _, q := range r.Readings {
		if q.HasRemaining && q.Remaining <= 0 && q.HasReset {
			sure := q.ResetAt
			if !q.RoundedUp {
				sure = sure.Add(q.Rounding)
			}
			wait = max(wait, sure.Sub(t), firstPause)
		}
	}
	// "Retry now" is believed once; after that it would be a storm.
	if wait > 0 || r.HasRetryAfter && r.RetryAfter == 0 && s.strikes == 1 {
		return wait
	}
	return backoff()
}
