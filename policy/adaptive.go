package policy

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/knee"
	"github.com/sluice/sluice/quota"
)

// AdaptiveGate is a [Gate] that finds its own size, for a server that slows down under load and
// never refuses. It settles a little above the concurrency beyond which only latency grows, and
// follows that point as it moves. Its State has the present size as its Capacity.
//
// It learns from how long jobs take, up to their first report if they make one, and from how they
// end. Errors and timeouts shrink it if their share falls when the load does, or if nothing succeeds.
// A share that fails at any load does not, and a cancelled job counts for nothing. It grows only
// while it is what holds jobs back.
//
// What it has learned is not saved or shared, and is forgotten after five idle minutes.
type AdaptiveGate struct {
	base
	rule adaptiveRule
}

var adaptiveKind = &admit.Kind{Name: "adaptive gate", Holds: true, Flat: true, Marks: true}

// NewAdaptiveGate returns a gate that never has more than most slots, or fewer than 1.
// It starts with 8, or half of most if that is less.
func NewAdaptiveGate(most int64) *AdaptiveGate {
	must("NewAdaptiveGate", positive("most", most))
	g := &AdaptiveGate{rule: adaptiveRule{most: most, learner: knee.New(most)}}
	g.init(adaptiveKind, &g.rule)
	return g
}

// adaptiveMemory is how long an idle gate keeps what it has learned. It bridges the gaps in a
// stream of work. After longer, a size that suited the server may flood it.
const adaptiveMemory = 5 * time.Minute

// jobNote is what the rule keeps about a running job, in its claim's Mark.
type jobNote struct {
	load    int64 // how many slots were taken when it started, or 0 if the job says nothing of the server
	refused bool  // whether it has observed a refusal or an outage
}

// noteIn unpacks a Mark, whose lowest bit is refused.
func noteIn(c *quota.Claim) jobNote { return jobNote{load: c.Mark >> 1, refused: c.Mark&1 != 0} }

func (n jobNote) writeTo(c *quota.Claim) {
	c.Mark = n.load << 1
	if n.refused {
		c.Mark |= 1
	}
}

// adaptiveRule counts slots, and turns each job into a sample for the learner.
type adaptiveRule struct {
	most    int64
	learner knee.Learner

	running   int64         // jobs that have taken a slot
	borrowers int64         // jobs that run in the slot of another
	forgetAt  quota.Instant // when the learner starts afresh, if nothing is running
}

func (r *adaptiveRule) Slots() int64 { return r.learner.Size() }

func (r *adaptiveRule) forgetIfIdle(now quota.Instant) {
	if r.running == 0 && now >= r.forgetAt {
		r.learner = knee.New(r.most)
	}
}

func (r *adaptiveRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	r.forgetIfIdle(now)
	if r.running < r.Slots() || c.Slotless {
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
}

func (r *adaptiveRule) Take(_ quota.Instant, c *quota.Claim) {
	r.count(c, 1)
	// A claim that has been answered before it starts is no request. It is a slot for work that is
	// under way, such as a child that outlasts the parent whose slot it borrowed.
	var note jobNote
	if c.Seen == quota.Forever {
		note.load = max(r.running, 1)
	}
	note.writeTo(c)
}

func (r *adaptiveRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	if e.Kind == quota.Observed && (e.Report.Throttled || e.Report.Unavailable) {
		jobNote{load: noteIn(c).load, refused: true}.writeTo(c)
	}
	if e.Kind != quota.Ended {
		return false
	}
	r.count(c, -1)
	r.forgetAt = now.Add(adaptiveMemory)
	sample, ok := sampleOf(now, c, e.Err)
	if ok && !r.mayBeParent(c) {
		r.learner.Add(sample, r.running)
	}
	return true
}

func (r *adaptiveRule) count(c *quota.Claim, change int64) {
	if c.Slotless {
		r.borrowers += change
	} else {
		r.running += change
	}
}

// mayBeParent reports whether a job's time may be that of its children, and not of one request. Nothing
// shows which jobs lend their slots. So while many do, only the borrowers count. A few parents among
// many other jobs are noise, which the learner allows for.
func (r *adaptiveRule) mayBeParent(c *quota.Claim) bool {
	const oneSlotIn = 4
	return !c.Slotless && r.borrowers*oneSlotIn > r.running
}

// sampleOf returns what a job that has just ended with err shows of the server, if anything.
func sampleOf(now quota.Instant, c *quota.Claim, err error) (s knee.Sample, ok bool) {
	note := noteIn(c)
	switch {
	case note.load == 0:
		return s, false
	case admit.Matches(err, context.Canceled):
		return s, false
	case admit.Matches(err, context.DeadlineExceeded):
		s.Outcome = knee.TimedOut
	case err != nil, note.refused:
		s.Outcome = knee.Failed
	}
	now = max(now, c.Start) // two callers may read the clock in one order and get the lock in the other
	answered := min(c.Seen, now)
	sent := c.Sent
	if sent > answered { // a reservation need not say when its request leaves
		sent = c.Start
	}
	s.Load = note.load
	s.Before = sent.Sub(c.Start)
	s.Latency = answered.Sub(sent)
	s.After = now.Sub(answered)
	return s, true
}

func (r *adaptiveRule) State(now quota.Instant) quota.State {
	r.forgetIfIdle(now)
	state := quota.State{Usage: []quota.Usage{{Capacity: r.Slots(), Used: r.running}}}
	// A key whose gate has its first size loses little by being dropped, and a crawler has many.
	if r.Slots() != r.learner.FirstSize() {
		state.Recovery = max(r.forgetAt.Sub(now), 0)
	}
	return state
}
