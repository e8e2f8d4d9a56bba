package spending

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// longestTrip is the longest that a request is taken to need to reach its server, as in a window's default margin.
const longestTrip = time.Second

// unsaved is the requests that left after the latest save. They lie close together, so all are dated as the last.
type unsaved struct {
	counts map[string]int64 // by the quota's key
	latest time.Time
}

// charge adds the requests to what queue has spent.
//
// A scheduler can spend only in the present, but restoring adds to it. So the requests are run as empty jobs in a
// stand-in, whose clock shows their time and whose keys are where a transport has its own. The stand-in is then
// saved, and restored into queue.
func (u unsaved) charge(queue *scheduler.Scheduler, limits quota.Limits) error {
	if len(u.counts) == 0 || len(limits) == 0 {
		return nil
	}
	then := clock.NewMock()
	then.Set(slices.MinFunc([]time.Time{u.latest.Add(longestTrip), time.Now()}, time.Time.Compare))
	standIn := scheduler.New(scheduler.WithClock(then))
	defer standIn.Close()

	keys := standIn.Endpoint("http").Endpoint("1").PerKey("host", func(key string) (policy.Policy, error) {
		// The requests may span several of a short limit's windows. A saved limit is matched by its period, so
		// its count can be raised to hold them all.
		roomy := slices.Clone(limits)
		for i := range roomy {
			roomy[i].Count = max(roomy[i].Count, u.counts[key])
		}
		return policy.NewTracker(roomy...), nil
	})
	nothing := func(context.Context) (struct{}, error) { return struct{}{}, nil }
	for key, count := range u.counts {
		if _, err := scheduler.Do(context.Background(), keys.For(key), nothing, scheduler.Cost(count)); err != nil {
			return err
		}
	}
	var saved bytes.Buffer
	return errors.Join(standIn.Save(&saved), queue.Restore(&saved))
}
