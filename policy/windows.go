package policy

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Windows keeps several limits at once, such as 20 a second and 100 in two
// minutes. It is the policy for a limit that an API documents.
//
// A limit is rolling and exact unless it is Fixed or has a Calendar. For a monthly quota, see [quota.Month].
//
// Servers count a request when it reaches them. Windows takes it to have arrived by the
// earliest of the job's end, its first observed answer, and its start plus a margin. A rolling
// window counts the job from its start until Per after that. A fixed or calendar window counts
// it until the end of the last window that it can have reached, so a request that is in flight
// at a boundary counts on both sides. [quota.Fixed] has the details.
type Windows struct {
	base
	rule windowsRule
}

var windowsKind = &admit.Kind{Name: "windows"}

// NewWindows returns a policy that keeps every one of limits.
func NewWindows(limits ...quota.Limit) *Windows {
	must("NewWindows", validWindows(limits))
	w := new(Windows)
	w.rule = newWindowsRule(w.meter(), limits)
	w.init(windowsKind, &w.rule)
	return w
}

// Set replaces the limits, keeping what has been spent. A limit of a new length
// starts from as much history as the old ones have. A fixed or calendar window knows
// only its total, so a shorter limit takes that to have been spent evenly.
func (w *Windows) Set(limits ...quota.Limit) error {
	return w.set(validWindows(limits), func(now quota.Instant) { w.rule.setLimits(now, limits) })
}

// SetMargin sets the longest that a request is taken to need to reach the server.
// The default is a second, or Per if that is shorter. A margin of 0 counts starts.
func (w *Windows) SetMargin(margin time.Duration) error {
	return w.set(notNegative("margin", margin), func(now quota.Instant) { w.rule.setMargin(now, margin) })
}

func validWindows(limits []quota.Limit) error {
	if len(limits) == 0 {
		return errors.New("limits is empty (quota.Unlimited means no limit)")
	}
	return validLimits(limits)
}

func validLimits(limits []quota.Limit) error {
	for _, limit := range limits {
		if err := limit.Validate(); err != nil {
			return err
		}
	}
	return nil
}
