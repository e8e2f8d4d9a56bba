package saved

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// earliestYear is the earliest that a record may be from. It is before any real clock's
// time, and leaves room for Read to move the record further back.
const earliestYear = 1000

// document is the state in a file, without its envelope.
type document struct {
	SavedAt time.Time `json:"saved_at"`
	Places  []*place  `json:"places"`
	Records []*record `json:"policies"`
}

// place is what was saved of one stage.
type place struct {
	Path        string    `json:"path"`
	Indexes     []int     `json:"policies,omitempty"` // of its records in the document
	PausedUntil time.Time `json:"paused_until,omitzero"`

	records []*record // those that Indexes lists
	addedAs int       // its position in a draft
}

// record is what one meter saved, however many places share that meter.
type record struct {
	ID     uint64    `json:"id,string"`
	Policy string    `json:"policy"`
	Unit   string    `json:"unit"`
	At     time.Time `json:"at"`
	Spent

	heir *admit.Meter // the meter that has taken over from it, or nil
}

// Spent is what a rule has spent. Its times count from the moment of saving.
type Spent struct {
	// Recovery is how long it goes on counting. A rule need set it only if that is longer than
	// its State says.
	Recovery time.Duration `json:"recovery_ns"`

	Counters []Counter `json:"counters,omitempty"`

	// Held is how much longer a tracker will hold jobs back, because of what the server said.
	Held time.Duration `json:"held_ns,omitempty"`
}

// Kind is how a counter counts.
type Kind string

// Rolling, Fixed and Calendar are windows, and save their spends. Rate and Drip are buckets,
// and save a debt. A gate saves the ends of jobs as its spends. A custom rule saves spends
// whose meaning only it knows.
const (
	Rolling  Kind = "rolling"
	Fixed    Kind = "fixed"
	Calendar Kind = "calendar"
	Rate     Kind = "rate"
	Drip     Kind = "drip"
	Gate     Kind = "gate"
	Custom   Kind = "custom"
)

// IsWindow reports whether the kind has a limit and spends.
func (k Kind) IsWindow() bool { return k == Rolling || k == Fixed || k == Calendar }

// IsBucket reports whether the kind has a limit and a debt.
func (k Kind) IsBucket() bool { return k == Rate || k == Drip }

// countsCosts reports whether the kind counts what jobs cost, against a limit.
func (k Kind) countsCosts() bool { return k.IsWindow() || k.IsBucket() }

// Shape is a counter's settings.
type Shape struct {
	Kind  Kind          `json:"kind"`
	Count int64         `json:"count,omitempty"`
	Per   time.Duration `json:"per_ns,omitempty"`
	Zone  string        `json:"zone,omitempty"` // as [ZoneOf] returns it
}

// ZoneOf returns what tells a calendar limit's windows from others of the same period: the name of
// its time zone, and any billing day but the 1st, as in "UTC from 15". Keys in Redis hold it too.
//
// The day has no field of its own because an older release would drop that field. It could then not
// match the checksum of a state whose fields a store has reordered.
func ZoneOf(l quota.Limit) string {
	if l.BillingDay > 1 {
		return fmt.Sprintf("%s from %d", l.Calendar, l.BillingDay)
	}
	return l.Calendar.String()
}

// Limit returns the shape's count and period.
func (s Shape) Limit() quota.Limit { return quota.Limit{Count: s.Count, Per: s.Per} }

// SamePeriod reports whether two shapes differ at most in their count.
func (s Shape) SamePeriod(other Shape) bool {
	other.Count = s.Count
	return s == other
}

// Counter is what one limit has spent.
type Counter struct {
	Shape

	// Spends is oldest first.
	Spends []spend `json:"spends,omitempty"`

	// Used is a bucket's debt, and Left how long until some of it comes back.
	Used int64         `json:"used,omitempty"`
	Left time.Duration `json:"left_ns,omitempty"`
}

// spend is an amount and when it was spent. It is an array because that is short in JSON.
type spend [2]int64

// offset is the time from the save to the spend, and so is usually negative.
func (s spend) offset() time.Duration { return time.Duration(s[0]) }
func (s spend) amount() int64         { return s[1] }

// NewCounter returns a counter of spends, saved at now.
func NewCounter(shape Shape, now quota.Instant, spends []quota.Spend) Counter {
	if shape.Kind == Rolling && len(spends) > mostExactSpends {
		spends = mergeWithin(shape.Per/mostExactSpends+1, spends)
	}
	c := Counter{Shape: shape, Spends: make([]spend, len(spends))}
	for i, s := range spends {
		c.Spends[i] = spend{int64(s.At.Sub(now)), s.N}
	}
	return c
}

// mostExactSpends bounds what is saved of one rolling window. A million spends would take seconds and hundreds of
// megabytes to save, and a program may save often.
const mostExactSpends = 10_000

// mergeWithin cuts time into spans of some length, and joins the spends of each. They take the time of the last, so
// none comes back too soon. The spans are the same in every save, so a spend is not put off again by each restart.
func mergeWithin(length time.Duration, spends []quota.Spend) (merged []quota.Spend) {
	spanOf := func(s quota.Spend) time.Duration { return s.At.Sub(0) / length }
	for _, s := range spends {
		last := len(merged) - 1
		if last >= 0 && spanOf(merged[last]) == spanOf(s) {
			merged[last] = quota.Spend{At: s.At, N: merged[last].N + s.N}
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// validate checks everything that restoring relies on, so that restoring cannot fail halfway.
func (d *document) validate() error {
	if d.SavedAt.IsZero() {
		return errors.New("it has no saved_at")
	}
	for i, r := range d.Records {
		if err := r.validate(); err != nil {
			return fmt.Errorf("policy %d: %w", i, err)
		}
	}
	for i, p := range d.Places {
		if p == nil {
			return fmt.Errorf("place %d is null", i)
		}
		for _, index := range p.Indexes {
			if index < 0 || index >= len(d.Records) {
				return fmt.Errorf("place %q names policy %d of %d", p.Path, index, len(d.Records))
			}
		}
	}
	return nil
}

func (r *record) validate() error {
	if r == nil || r.ID == 0 || r.Policy == "" || r.Unit == "" || r.At.Year() < earliestYear {
		return errors.New("it lacks a valid id, policy, unit or at")
	}
	for i := range r.Counters {
		if err := r.Counters[i].validate(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Counter) validate() error {
	switch {
	case !c.Kind.countsCosts() && c.Kind != Gate && c.Kind != Custom:
		return fmt.Errorf("a counter is of the unknown kind %q", c.Kind)
	case c.Kind.countsCosts() && (c.Count <= 0 || c.Per <= 0):
		return fmt.Errorf("a %s counter has the limit %d per %v", c.Kind, c.Count, c.Per)
	case c.Used < 0 || c.Left < 0:
		return fmt.Errorf("a %s counter's debt is negative", c.Kind)
	}
	for i, s := range c.Spends {
		outOfOrder := i > 0 && s.offset() < c.Spends[i-1].offset()
		if s.amount() < 0 || outOfOrder {
			return fmt.Errorf("a %s counter's spend %d is negative or out of order", c.Kind, i)
		}
	}
	return nil
}
