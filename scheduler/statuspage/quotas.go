package statuspage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// quotaList gathers a snapshot's quotas, each once. One quota can show in several ways:
//
//   - A policy value is attached to many targets. Its ID is the same at each.
//   - Two policies keep the same limit at one place, as an account's own Tracker and its fleet's windows do.
//   - A server reports the limit that the user has stated.
//
// Of such views, the one with the least left is kept, since that is the one that holds jobs.
type quotaList struct {
	now      time.Time
	bars     []*bar
	byPolicy map[policyPart]*bar
	byPlace  map[Place][]*bar

	stated map[string]bool // the text of every limit that a Tracker has been given
}

// bar is a quota and the targets at which it has been seen.
type bar struct {
	Quota
	period time.Duration // of its window, or 0 if that is not known
	seenAt []location
}

// policyPart is one of a policy's limits or readings.
type policyPart struct {
	policyID   int
	kind, name string
}

func newQuotaList(now time.Time) quotaList {
	return quotaList{now: now, byPolicy: map[policyPart]*bar{}, byPlace: map[Place][]*bar{}, stated: map[string]bool{}}
}

// addTarget adds the pauses and the policies of one target.
func (l *quotaList) addTarget(t *scheduler.TargetStats, at location) {
	if t.Paused {
		l.addAt(at, &bar{Quota: Quota{Kind: kindManualPause, Name: "paused"}})
	}
	pauseEnds := t.PausedUntil
	if t.Hold != nil && t.Hold.Policy == "saved pause" && at.level == accountLevel {
		pauseEnds = later(pauseEnds, t.Hold.Until)
	}
	if !pauseEnds.IsZero() {
		l.addAt(at, &bar{Quota: Quota{Kind: kindPause, Name: "paused", Resets: pauseEnds}})
	}
	for i, state := range t.Policies {
		for _, b := range l.barsOf(&state, at) {
			l.addOfPolicy(t.PolicyIDs[i], at, b)
		}
	}
}

// barsOf returns the quotas of one policy.
func (l *quotaList) barsOf(state *quota.State, at location) (bars []*bar) {
	for _, usage := range state.Usage {
		if state.Policy == "tracker" && usage.Limit.Count > 0 {
			l.stated[usage.Limit.String()] = true
		}
		if !isPlumbing(state, usage, at) {
			bars = append(bars, &bar{Quota: fromUsage(state, usage, l.now), period: usage.Limit.Per})
		}
	}
	for _, reading := range state.Readings {
		q := fromReading(reading, l.now)
		alike := func(r quota.Reading) bool { return r.Name != reading.Name && readingName(r) == readingName(reading) }
		if slices.ContainsFunc(state.Readings, alike) {
			q.Name += " (" + nameText(reading.Name) + ")"
		}
		if q.Size != nil || q.Used != nil || q.Left != nil {
			bars = append(bars, &bar{Quota: q, period: reading.Window})
		}
	}
	if state.Pace.Capacity > 0 {
		q := fromUsage(state, state.Pace, l.now)
		// The name leaves out the figures, since they keep changing and it is also a label of metrics.
		q.Kind, q.Name, q.Unit = kindPace, quota.Requests, quota.Requests
		bars = append(bars, &bar{Quota: q, period: state.Pace.Limit.Per})
	}
	return bars
}

// isPlumbing reports whether a usage would only distract the user.
func isPlumbing(state *quota.State, usage quota.Usage, at location) bool {
	switch {
	case usage.Limit == quota.Unlimited:
		return true
	case at.level == bucketLevel:
		return true // a bucket has a copy of its account's limits, and counts only its own part of their use
	case state.Policy == "unanswered":
		return at.level != vendorLevel && usage.Used < usage.Capacity
	}
	return false
}

func (l *quotaList) addOfPolicy(id int, at location, b *bar) {
	part := policyPart{id, b.Kind, b.Name}
	if known := l.byPolicy[part]; known != nil {
		known.seenAt = append(known.seenAt, at)
		return
	}
	l.byPolicy[part] = l.addAt(at, b)
}

// addAt adds b, or merges it into another view of its quota at the same place. It returns the one kept.
func (l *quotaList) addAt(at location, b *bar) *bar {
	place := at.place()
	if i := slices.IndexFunc(l.byPlace[place], b.isViewOf); i >= 0 {
		known := l.byPlace[place][i]
		known.merge(b)
		return known
	}
	b.seenAt = []location{at}
	l.byPlace[place] = append(l.byPlace[place], b)
	l.bars = append(l.bars, b)
	return b
}

func (b *bar) isViewOf(known *bar) bool {
	sameSize := b.Size != nil && known.Size != nil && *b.Size == *known.Size
	switch {
	case b.Unit != known.Unit:
		return false
	case b.Kind == kindServerQuota && known.Kind == kindLimit:
		return sameSize && (b.period == 0 || b.period == known.period)
	case b.Kind == kindConcurrency && !sameSize:
		return false
	}
	return b.Kind == known.Kind && b.Name == known.Name
}

// merge takes the counts of another view, if that has less left or has it for longer.
func (b *bar) merge(view *bar) {
	order := cmp.Or(cmp.Compare(view.fullness(), b.fullness()), view.Resets.Compare(b.Resets))
	if order > 0 {
		b.Size, b.Used, b.Left, b.Resets = view.Size, view.Used, view.Left, view.Resets
		b.period = cmp.Or(view.period, b.period)
	}
}

// fullness is the part of a quota that is used. It is 1 for a pause, and 0 if it is not known.
func (b *bar) fullness() float64 {
	switch {
	case b.Kind == kindPause, b.Kind == kindManualPause, b.Left != nil && *b.Left == 0:
		return 1
	case b.Size == nil || b.Used == nil:
		return 0
	}
	return float64(*b.Used) / float64(max(*b.Size, 1))
}

// fullest returns at most n quotas, in order of place.
func (l *quotaList) fullest(n int) []Quota {
	bars := l.bars
	if len(bars) > n {
		slices.SortStableFunc(bars, func(a, b *bar) int { return cmp.Compare(b.fullness(), a.fullness()) })
		bars = bars[:n]
	}
	quotas := make([]Quota, len(bars))
	for i, b := range bars {
		quotas[i] = b.Quota
		quotas[i].WindowSeconds = b.period.Seconds()
		quotas[i].Place = sharedPlace(b.seenAt)
	}
	slices.SortStableFunc(quotas, func(a, b Quota) int { return comparePlaces(a.Place, b.Place) })
	return quotas
}

// fromUsage describes a limit or a gate.
func fromUsage(state *quota.State, usage quota.Usage, now time.Time) Quota {
	q := Quota{
		Unit: unitText(state.Unit),
		Size: new(usage.Capacity),
		Used: new(usage.Used),
		Left: new(max(usage.Capacity-max(usage.Used, 0), 0)),
	}
	if usage.Used > 0 && usage.Left > 0 {
		q.Resets = now.Add(usage.Left).Round(0) // Round(0) drops the monotonic reading
	}
	switch {
	case usage.Limit.Count > 0:
		q.Kind, q.Name = kindLimit, limitText(usage.Limit, state.Unit)
	case state.Policy == "gate":
		q.Kind, q.Name = kindConcurrency, q.Unit+" at once"
	case state.Policy == "adaptive gate":
		q.Kind, q.Name = kindConcurrency, q.Unit+" at once, adaptive"
	case state.Policy == "unanswered":
		q.Kind, q.Name = kindConcurrency, "unanswered requests"
	default: // a policy of the user's own
		q.Kind, q.Name = kindLimit, nameText(state.Policy)
	}
	return q
}

// fromReading describes what a server last said of a quota. Once the reset has passed, the quota is whole.
func fromReading(r quota.Reading, now time.Time) Quota {
	q := Quota{Kind: kindServerQuota, Name: readingName(r), Unit: unitText(r.Unit)}
	size, used, left := max(r.Limit, 0), max(r.Used, 0), max(r.Remaining, 0)
	if r.HasLimit {
		q.Size = &size
	}
	switch {
	case r.HasReset && !r.ResetAt.After(now):
		if r.HasLimit {
			q.Used, q.Left = new(int64(0)), new(size)
		}
		return q
	case r.HasRemaining && r.HasLimit:
		q.Used, q.Left = new(max(size-left, 0)), &left
	case r.HasUsed && r.HasLimit:
		q.Used, q.Left = &used, new(max(size-used, 0))
	case r.HasRemaining:
		q.Left = &left
	case r.HasUsed:
		q.Used = &used
	}
	if r.HasReset {
		q.Resets = r.ResetAt.Round(0)
	}
	return q
}

// readingName returns text such as "tokens/min", or "tokens" if the server states no window.
func readingName(r quota.Reading) string {
	if r.Window <= 0 {
		return unitText(r.Unit)
	}
	_, period, _ := strings.Cut(quota.Limit{Count: 1, Per: r.Window}.String(), "/")
	return unitText(r.Unit) + "/" + period
}

// limitText returns text such as "30/min" or "90000 tokens/min".
func limitText(limit quota.Limit, unit string) string {
	text := escape(limit.String())
	if quota.SameUnit(unit, quota.Requests) {
		return text
	}
	return strings.Replace(text, "/", " "+unitText(unit)+"/", 1)
}

func unitText(unit string) string { return nameText(cmp.Or(unit, quota.Requests)) }
