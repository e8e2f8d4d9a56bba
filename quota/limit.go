package quota

import (
	"errors"
	"fmt"
	"math"
	"time"
)

const day = 24 * time.Hour

// Month is the Per of a limit that counts by calendar months, each with its real length:
//
//	quota.Limit{Count: 1_000_000, Per: quota.Month, Calendar: time.UTC, BillingDay: 15}
//
// It is valid only with a Calendar. As a Duration it is the mean length of a month, 30.44 days,
// and one nanosecond more, so that no ordinary period is taken for it.
const Month = 2_629_746*time.Second + time.Nanosecond

// lastBillingDay is the length of the longest month, in days.
const lastBillingDay = 31

// Limit allows Count units in each Per. The zero Limit is invalid: use
// [Unlimited] to say that there is no limit.
//
// As a window a Limit is rolling, so no span of length Per holds more than
// Count, unless Fixed or Calendar is set. Set those only if the server counts that
// way. A rolling limit is safe against every kind of server window.
type Limit struct {
	Count int64
	Per   time.Duration

	// Fixed makes a window open with its first request and close Per later.
	Fixed bool

	// Calendar aligns windows to midnight in a time zone. Per must divide a day,
	// be whole days or be [Month]; seven days begin on Monday.
	Calendar *time.Location

	// BillingDay is the date, from 1 to 31, on which each [Month] begins. Zero means the 1st.
	// A month that is too short for it uses its last day: 31 January, 28 February, 31 March.
	BillingDay int
}

// Unlimited is the limit that never refuses.
var Unlimited = Limit{Count: math.MaxInt64, Per: time.Nanosecond}

// Validate says why l cannot be enforced, or returns nil.
func (l Limit) Validate() error {
	switch {
	case l.Count <= 0:
		return fmt.Errorf("limit's Count is %d: it must be positive (quota.Unlimited means no limit)", l.Count)
	case l.Per <= 0:
		return fmt.Errorf("limit's Per is %v: it must be positive", l.Per)
	case l.Calendar != nil && l.Fixed:
		return fmt.Errorf("limit of %d per %s sets both Fixed and Calendar", l.Count, formatPeriod(l.Per))
	case l.Per == Month:
		return l.validateMonth()
	case l.Per%Month == 0:
		return fmt.Errorf("limit's Per is %d times quota.Month: it must be one month, or be given in days", l.Per/Month)
	case l.BillingDay != 0:
		return fmt.Errorf("limit has a BillingDay, so its Per must be quota.Month and not %v", l.Per)
	case l.Calendar != nil && day%l.Per != 0 && l.Per%day != 0:
		return fmt.Errorf("calendar limit's Per is %v: it must divide a day, be whole days or be quota.Month", l.Per)
	}
	return nil
}

func (l Limit) validateMonth() error {
	switch {
	case l.Calendar == nil:
		return errors.New("limit's Per is quota.Month, and months vary in length: set a Calendar such as time.UTC, or give Per in days")
	case l.BillingDay < 0 || l.BillingDay > lastBillingDay:
		return fmt.Errorf("limit's BillingDay is %d: it must be from 1 to %d", l.BillingDay, lastBillingDay)
	}
	return nil
}
