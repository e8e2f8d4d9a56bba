package quota_test

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/quota"
)

func ExampleLimit_WindowAt() {
	tokyo := time.FixedZone("JST", 9*60*60)
	daily := quota.Limit{Count: 1000, Per: 24 * time.Hour, Calendar: tokyo}

	hit := time.Date(2027, time.March, 1, 20, 0, 0, 0, time.UTC)
	start, end := daily.WindowAt(quota.Instant(hit.UnixNano()))
	fmt.Println(start.Time().UTC())
	fmt.Println(end.Time().UTC())
	// Output:
	// 2027-03-01 15:00:00 +0000 UTC
	// 2027-03-02 15:00:00 +0000 UTC
}

func ExampleMonth() {
	plan := quota.Limit{Count: 1_000_000, Per: quota.Month, Calendar: time.UTC, BillingDay: 31}
	fmt.Println(plan)

	at := quota.Instant(time.Date(2027, time.January, 10, 0, 0, 0, 0, time.UTC).UnixNano())
	for range 3 {
		_, at = plan.WindowAt(at)
		fmt.Println("resets on", at.Time().UTC().Format("2 January"))
	}
	// Output:
	// 1000000/month calendar UTC from 31
	// resets on 31 January
	// resets on 28 February
	// resets on 31 March
}

func ExampleLimit_Validate() {
	fmt.Println(quota.Limit{Per: time.Second}.Validate())
	fmt.Println(quota.Unlimited.Validate())
	// Output:
	// limit's Count is 0: it must be positive (quota.Unlimited means no limit)
	// <nil>
}

// The counters are given the time, so a rule of your own can be built on one.
func ExamplePace() {
	var now quota.Instant
	var pace quota.Pace
	pace.Set(now, quota.Limit{Count: 4, Per: time.Second}, 2)
	for range 4 {
		now = pace.Ready(now, 1)
		pace.Take(now, 1)
		fmt.Println(now.Sub(0))
	}
	// Output:
	// 0s
	// 0s
	// 250ms
	// 500ms
}
