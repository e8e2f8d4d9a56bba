package statuspage

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// These are the values of Queue.Cause. The first six are also those of Quota.Kind.
const (
	kindLimit       = "limit"
	kindServerQuota = "server_quota"
	kindPace        = "pace"
	kindPause       = "pause"
	kindConcurrency = "concurrency"
	kindManualPause = "manual_pause"

	causeShare = "share"
	causeBatch = "batch"
	causePool  = "pool"
	causeFault = "fault"
	causeOther = "other"
)

// Causes returns every value that [Queue].Cause can have, so that metrics can have a series for each at all times.
func Causes() []string {
	return []string{
		kindLimit, kindServerQuota, kindPace, kindPause, kindConcurrency, kindManualPause,
		causeShare, causeBatch, causePool, causeFault, causeOther,
	}
}

// plainWaits has the holds that their policy's name is enough to explain.
var plainWaits = map[string]struct{ cause, awaited string }{
	"pause":          {kindPause, "the pause that followed a refusal"},
	"saved pause":    {kindPause, "a pause from before the restart"},
	"manual pause":   {kindManualPause, "the program to resume work"},
	"running limit":  {kindConcurrency, "a place under the running limit"},
	"gate":           {kindConcurrency, "a free slot"},
	"adaptive gate":  {kindConcurrency, "a free slot"},
	"unanswered":     {kindConcurrency, "answers to earlier requests"},
	"tenant's share": {causeShare, "a tenant's share of the quota"},
	"filling batch":  {causeBatch, "more items to fill a batch"},
	"failing member": {causePool, "a healthy member of the pool"},
	"pool":           {causePool, "a member of the pool that can take the job"},
}

// explain returns the cause of a hold, and a sentence about it.
func (s *summary) explain(hold *scheduler.Hold) (cause, sentence string) {
	cause, awaited := s.awaited(hold)
	sentence = "waiting for " + awaited
	if where := s.locate(hold.Path).place().Where; where != "" {
		sentence += " at " + where
	}
	if wait := hold.Until.Sub(s.stats.Time); wait >= time.Second {
		sentence += fmt.Sprintf(", %v more", wait.Round(time.Second))
	}
	if hold.Fault != "" {
		sentence += " (" + faultText(hold.Fault) + ")"
	}
	return cause, sentence
}

func (s *summary) awaited(hold *scheduler.Hold) (cause, awaited string) {
	plain, isPlain := plainWaits[hold.Policy]
	switch {
	case hold.Fault != "" && plain.cause != causePool:
		return causeFault, "a fault to clear"
	case isPlain:
		return plain.cause, plain.awaited
	case hold.Policy == "tracker" && !s.quotas.stated[hold.Limit.String()]:
		return s.awaitedOfServer(hold)
	case hold.Limit.Count > 0:
		return kindLimit, "the limit of " + limitText(hold.Limit, hold.Unit)
	case slices.Contains([]string{"windows", "rate", "drip"}, hold.Policy):
		return kindLimit, "a shared limit" // Redis has yet to answer
	}
	return causeOther, "the policy " + nameText(hold.Policy)
}

// awaitedOfServer explains a Tracker's hold that no stated limit accounts for. Either the server has
// said that its quota is spent, or the Tracker is still finding out how fast it may go.
func (s *summary) awaitedOfServer(hold *scheduler.Hold) (cause, awaited string) {
	target, _ := s.stats.Find(hold.Path...)
	isSpent := func(r quota.Reading) bool {
		q := fromReading(r, s.stats.Time)
		return q.Left != nil && *q.Left <= int64(target.Running) // the server has yet to count the running jobs
	}
	hasSpent := func(p quota.State) bool { return slices.ContainsFunc(p.Readings, isSpent) }
	if hold.Limit.Count > 0 || slices.ContainsFunc(target.Policies, hasSpent) {
		return kindServerQuota, "the server's quota"
	}
	if slices.ContainsFunc(target.Policies, func(p quota.State) bool { return p.Pace.Capacity > 0 }) {
		return kindPace, "the pace learned from refusals"
	}
	return kindPace, "the server to show that it is up and has room"
}
