package track

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/quota"
)

// setback is a refusal that no ledger can time, or a failure.
type setback struct {
	sentAt, now quota.Instant
	wait        time.Duration // what the server asked for, or 0
	refused     bool          // it may be a limit's doing
	unavailable bool          // it may be an outage
	pushed bool // other jobs were waiting
	certain     bool          // it is no accident
}

// pacer finds what a server allows from its setbacks alone.
type pacer struct {
	accepted history // when requests were sent, less those that were set back
	run      int64   // how many of them were sent since the last wall fell
	idle time.Duration
	earnest bool
	uses429 bool
	served   bool

	doubt doubt
	wall     wall
	schedule schedule
	crowd    crowd
}

// wall is a time in which the server accepts nothing.
type wall struct {
	stands  bool
	began   quota.Instant // when the first request that met it was sent
	dry     quota.Instant // the latest moment at which it is known to have stood
	noticed quota.Instant // requests sent before this tell nothing new
	raised quota.Instant
	fell    quota.Instant
	probeAt quota.Instant
	probe   quota.Instant // when the request that is testing it was sent, or Forever
	quiet   time.Duration // the silence that shows a probe to have got through
	run     int64
	crowd int64
	thinned bool
	since int64 // requests sent while it stood, less those that were set back

	told, refused, unavailable, pushed bool
}

func newPacer() pacer {
	return pacer{doubt: doubt{flakyUntil: quota.Always, noisyUntil: quota.Always}, wall: wall{noticed: quota.Always, raised: quota.Always, probe: quota.Forever}, schedule: schedule{since: quota.Forever}}
}

// assess adds to h how long the pacer holds a job.
func (p *pacer) assess(now quota.Instant, fs *flights, c *quota.Claim, h *hold) {
	w, s := &p.wall, &p.schedule
	if w.stands && now >= w.probe.Add(w.quiet) {
		p.fall(w.probe)
	}
	until := quota.Always
	proven := s.size > 0 && s.walls >= convincing
	switch {
	case w.stands && w.probe != quota.Forever && !c.Slotless:
		until = w.probe.Add(w.quiet)
	case w.stands:
		until = w.probeAt
		proven = proven && until.Sub(w.began) <= 2*s.long
	case s.size > 0:
		until = s.next(&p.accepted)
	}
	if proven {
		h.firm = max(h.firm, until)
	} else {
		h.guess = max(h.guess, until)
	}
	if !c.Slotless {
		h.guess = max(h.guess, p.crowd.next(fs))
	}
}

func (p *pacer) take(now quota.Instant, adopted bool) {
	w := &p.wall
	if !w.stands {
		p.schedule.take(now, p.run, &p.accepted)
	} else if !adopted {
		w.probe = min(w.probe, now)
	}
	if p.schedule.since == quota.Forever {
		p.schedule.since, p.schedule.mark, p.schedule.opened = now, now, now
	}
	p.count(now)
}

func (p *pacer) count(sentAt quota.Instant) {
	p.accepted.add(sentAt, 1)
	p.run++
	if p.wall.stands && sentAt >= p.wall.raised {
		p.wall.since++
	}
	if size := p.schedule.size; size > 0 {
		p.accepted.keep(max(p.run, 2*size) + size)
	}
}

// withdraw takes back a request that the server did not accept.
func (p *pacer) withdraw(sentAt quota.Instant) {
	w := &p.wall
	p.accepted.remove(sentAt)
	if w.stands || sentAt >= w.raised {
		p.run = max(p.run-1, 0)
	}
	if w.stands && sentAt >= w.raised {
		w.since = max(w.since-1, 0)
	}
	if sentAt == w.probe {
		w.probe = quota.Forever
	}
}

func (p *pacer) accept(now, sentAt quota.Instant, fs *flights) {
	p.served = true
	p.crowd.accept(sentAt)
	if p.wall.stands && sentAt >= p.wall.noticed {
		p.fall(sentAt)
	}
	if w := &p.wall; w.stands && w.crowd > 0 && w.probe == quota.Forever {
		// The server may have room now that it has answered.
		w.thinned = true
		if 4*fs.waiting <= 3*w.crowd {
			w.probeAt = now
		}
	}
}

// fall ends the wall, since a request that was sent at the given time got through.
func (p *pacer) fall(at quota.Instant) {
	w := &p.wall
	after := w.since
	w.run, p.run = p.run-after, after
	w.stands, w.fell, w.probe = false, at, quota.Forever
	if w.crowd > 0 && w.thinned {
		p.crowd = crowd{width: w.crowd, cutAt: at, cycle: 1}
	} else if lazy := p.schedule.size == 0 && w.run > 2*convincing && 2*p.idle > w.began.Sub(p.schedule.opened); !lazy && w.refused && w.run > 0 && p.accepted.timeOf(after+max(w.run, p.schedule.size)) != quota.Always {
		p.schedule.learn(w, p.accepted.timeOf(after+max(p.schedule.size, 1)), p.accepted.timeOf(after+w.run), p.accepted.timeOf(after+1))
	}
	p.idle = 0
	if p.schedule.futile() && !p.earnest {
		p.doubt.noisyUntil = at.Add(2 * linger)
		p.schedule = schedule{since: p.schedule.since}
	}
	p.schedule.mark, p.schedule.opened, p.schedule.idle = w.dry, at, false
}

// setBack takes in a setback, and reports whether it raised a wall.
func (p *pacer) setBack(b *setback, fs *flights) (raised bool) {
	w := &p.wall
	p.withdraw(b.sentAt)
	b.refused = b.refused && !(b.unavailable && p.uses429)
	if b.sentAt < w.noticed {
		if !w.thinned {
			w.crowd = min(w.crowd, fs.waiting)
		}
		return false
	}
	if !w.stands {
		s := &p.schedule
		expected := s.size > 0 || s.candidate > 0 && p.run <= s.candidate+1 && (4*p.run >= 3*s.candidate || b.pushed) || p.crowd.width > 0
		if !p.doubt.add(b, expected, &p.accepted) || b.refused && p.crowd.explains(b, fs) {
			return false
		}
		first := w.noticed == quota.Always
		*w = wall{stands: true, began: b.sentAt, raised: b.now, pushed: b.pushed, probe: quota.Forever}
		raised = true
		if b.refused && (b.pushed && first || b.now < p.doubt.noisyUntil && p.run < 8*convincing) {
			p.earnest, p.doubt.noisyUntil = true, quota.Always
		}
	}
	if w.thinned {
		w.crowd = 0
	} else if b.refused && p.schedule.size == 0 && (raised || w.crowd > 0 || !w.thinned) && crowded(b, fs) {
		w.crowd = fs.waiting
	}
	p.uses429 = p.uses429 || !b.unavailable && p.schedule.size > 0
	w.noticed = b.now
	w.dry = b.sentAt.Add(max(b.wait-time.Second, 0)) // a wait is rounded up
	w.quiet = max(silence, 2*b.now.Sub(b.sentAt))
	w.told, w.refused, w.unavailable = b.wait > 0, b.refused, b.unavailable
	w.probeAt = b.now.Add(p.probeWait(b))
	return raised
}

// probeWait returns how long to wait before the wall is tested again.
func (p *pacer) probeWait(b *setback) time.Duration {
	if b.wait > 0 {
		return max(b.wait, p.schedule.gap())
	}
	// Each probe adds a part to the time already waited. The longer the run that is at
	// stake, the more a late probe costs beside a refused one.
	step := PB / (PB + math.Sqrt(float64(max(p.run, p.schedule.size, 0))))
	wait := scale(b.now.Sub(p.wall.began), step)
	if b.refused {
		wait = p.schedule.probeWait(b.now, wait, step, &p.wall, &p.accepted)
	} else {
		wait = max(wait, firstProbe)
	}
	if p.schedule.size <= 1 || b.now.Sub(p.wall.began) > p.schedule.long {
		wait = min(wait, max(10*time.Minute, p.schedule.gap()))
	}
	expected := b.refused && b.now.Sub(p.wall.began) < 2*p.schedule.long
	if !p.served || b.unavailable && !expected {
		wait = min(wait, healthProbe)
	}
	return wait - scale(wait, jitter*rand.Float64()*step)
}
