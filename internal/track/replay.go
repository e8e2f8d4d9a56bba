package track

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// abandonAfter is how long a replay waits for a request's end before it assumes that the sender has died.
const abandonAfter = 5 * time.Minute

// Replay is a learner for the requests of a whole fleet. It hears of them late and out of order, as
// steps. It sorts the steps and plays them to a [Learner], which then sees what one client would
// have seen if it had sent every request itself.
type Replay struct {
	learner  Learner
	settings *Learner      // the member's own learner, whose settings this one follows
	now      quota.Instant // the time of the latest step that has been played
	steps    []Step        // those that have not been played yet

	unanswered map[requestID]*quota.Claim
	sweptAt    quota.Instant // when the unanswered requests were last searched for abandoned ones
}

type requestID struct {
	sender string
	number int64
}

// Step is one event of a request. If Leaves is set, the request leaves. Otherwise it ends, with
// Answer if it had one.
type Step struct {
	Sender  string
	Request int64 // its number at the sender
	At      quota.Instant
	Costs   []quota.Cost

	Leaves bool
	Answer *Answer
}

// Answer is the server's answer to a request. Report and Time are as in a [quota.Event].
type Answer struct {
	Report quota.Report
	Time   time.Time
	Took   time.Duration // the round trip
	Pause  time.Duration // how long it paused its scope
}

// NewReplay returns a replay that knows nothing yet. It follows the documented limits, the share
// and the reserves of settings, even if those change.
func NewReplay(settings *Learner) *Replay {
	return &Replay{
		learner: New(), settings: settings, unanswered: map[requestID]*quota.Claim{},
		now: quota.Always, sweptAt: quota.Always,
	}
}

// Follow has the replay follow the settings of another learner.
func (r *Replay) Follow(settings *Learner) { r.settings = settings }

// Add stores a step for CatchUp to play.
func (r *Replay) Add(s Step) { r.steps = append(r.steps, s) }

// CatchUp plays the stored steps in order of time. It keeps back those of the last second, since an
// earlier departure may still be added. If complete is set, no departure is missing, and it plays them all.
func (r *Replay) CatchUp(now quota.Instant, complete bool) {
	until := now.Add(-refusalTime)
	if complete {
		until = quota.Forever
	}
	r.copySettings()
	slices.SortStableFunc(r.steps, func(a, b Step) int { return cmp.Compare(a.At, b.At) })
	for len(r.steps) > 0 && r.steps[0].At <= until {
		r.play(&r.steps[0])
		r.steps = r.steps[1:]
	}
	if r.now >= r.sweptAt.Add(abandonAfter) {
		r.endAbandoned()
	}
}

// play tells the learner of one step. The replay's time never goes back, even for a step that was added late.
func (r *Replay) play(s *Step) {
	r.now = max(r.now, s.At)
	id := requestID{s.Sender, s.Request}
	claim := r.unanswered[id]
	if s.Leaves {
		r.unanswered[id] = r.send(s.At, s.Costs)
		return
	}
	if a := s.Answer; a != nil {
		if claim == nil {
			// The departure was never added, so it is worked out from the round trip.
			claim = r.send(s.At.Add(-max(a.Took, 1)), s.Costs)
		}
		r.learner.Update(r.now, claim, &quota.Event{
			Kind: quota.Observed, Report: a.Report, Time: a.Time, Nearest: true,
			Paused: a.Report.Throttled && !a.Report.Isolated, Resume: r.now.Add(a.Pause),
		})
	}
	if claim != nil {
		r.end(id, claim)
	}
}

// send tells the learner of a request. If it left before the replay's present, the learner
// treats it as adopted, and so draws no conclusion from which answers came before it.
func (r *Replay) send(sentAt quota.Instant, costs []quota.Cost) *quota.Claim {
	// The learner gives more weight to a refusal if jobs were queued. A fleet consults the replay
	// only when jobs are waiting, so every request is taken to have had a backlog.
	claim := &quota.Claim{
		Cost: 1, Costs: costs, Waiting: minBacklog,
		Start: sentAt, Sent: sentAt, Seen: quota.Forever, LastCall: quota.Forever,
	}
	r.learner.advance(r.now)
	r.learner.Take(r.now, claim)
	return claim
}

func (r *Replay) end(id requestID, claim *quota.Claim) {
	r.learner.Update(r.now, claim, &quota.Event{Kind: quota.Ended})
	delete(r.unanswered, id)
}

func (r *Replay) endAbandoned() {
	r.sweptAt = r.now
	for id, claim := range r.unanswered {
		if r.now >= claim.Start.Add(abandonAfter) {
			r.end(id, claim)
		}
	}
}

// Check is [Learner.Check]. It leaves the replay's present where it is, since steps that have
// yet to be added may be earlier than now.
func (r *Replay) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	r.copySettings()
	return r.learner.Check(max(now, r.now), c)
}

func (r *Replay) copySettings() {
	r.learner.Documented = r.settings.Documented
	r.learner.Share = r.settings.Share
	r.learner.Reserves = r.settings.Reserves
}

// Counts reports whether the answers give counts for some quota.
func (r *Replay) Counts() bool { return r.learner.hasCounts() }

// Price is [Learner.Price].
func (r *Replay) Price(unit string, costs []quota.Cost) (n int64, known bool) {
	return r.learner.Price(unit, costs)
}
