package admit

import (
	"cmp"

	"github.com/sluice/sluice/quota"
)

// Refusal is one meter's answer other than yes. With no Meter, it is a stage's pause, unless it has a Reason.
type Refusal struct {
	quota.Verdict
	Link
	Stage *Stage

	// Reason names a wait that no meter and no server has asked for.
	Reason string

	// Paused means that a server asked for the wait: it is a stage's pause, or one that a remote
	// rule passes on from the fleet.
	Paused bool

	// byCostAlone means that the verdict depends only on cost, so work that costs more could not
	// start sooner.
	byCostAlone bool
	cost        int64
}

// Limited describes the refusal to a user.
func (r *Refusal) Limited(now quota.Instant) *LimitedError {
	e := &LimitedError{Policy: cmp.Or(r.Reason, "pause"), Limit: r.Limit, Unit: quota.Requests, Cause: r.Err}
	if r.Meter != nil && !r.Paused {
		e.Policy = r.Meter.Kind.Name
		e.Unit = r.Unit()
	}
	if r.At != quota.Forever || r.Answer == quota.NotBefore {
		e.Wait = r.At.Sub(now)
		e.Until = r.At.Time()
	}
	return e
}

// Denial is why a path refused some work.
type Denial struct {
	// Hold is what the work must wait for: the longest refusal of the lowest stage that has one.
	// Waiting at the lowest stage holds up the fewest others. If its answer is Never, the work
	// fails instead.
	Hold Refusal

	// Certain is the longest wait on the whole path that no running job could shorten. Only such
	// a wait can fail work ahead of its deadline. Its answer is Yes if there is none.
	Certain Refusal
}

func (d *Denial) reset() {
	d.Hold.Answer = quota.Yes
	d.Certain.Answer = quota.Yes
}

// add weighs one more refusal. They must come lowest stage first.
func (d *Denial) add(r *Refusal) {
	if r.Answer == quota.Pending {
		r.At = quota.Forever
	}
	certain := r.Answer == quota.NotBefore && (r.Paused || !r.Meter.Running())
	if certain && (d.Certain.Answer == quota.Yes || r.At > d.Certain.At) {
		d.Certain = *r
	}
	if r.replaces(&d.Hold) {
		d.Hold = *r
	}
}

// replaces reports whether r is a better Hold than one from the same stage or a lower one.
func (r *Refusal) replaces(hold *Refusal) bool {
	switch {
	case hold.Answer == quota.Never:
		return false
	case hold.Answer == quota.Yes, r.Answer == quota.Never:
		return true
	case hold.Answer == quota.Pending:
		// A server is asked only when nothing else refuses, and then on behalf of the highest stage.
		return true
	}
	return r.Answer != quota.Pending && r.Stage == hold.Stage && r.At > hold.At
}
