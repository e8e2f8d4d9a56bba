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
	views    []*quotaView
	byPolicy map[policyPart]*quotaView
	byPlace  map[Place][]*quotaView

	stated map[string]bool // the text of every limit that a Tracker has been given
}

// quotaView is one view of a quota, and the targets at which it has been seen.
type quotaView struct {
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
	return quotaList{now: now, byPolicy: map[policyPart]*quotaView{}, byPlace: map[Place][]*quotaView{}, stated: map[string]bool{}}
}

// addTarget adds the pauses and the policies of one target.
func (l *quotaList) addTarget(t *scheduler.TargetStats, at location) {
	if t.Paused {
		l.addAt(at, &quotaView{Quota: Quota{Kind: kindManualPause, Name: "paused"}})
	}
	pauseEnds := t.PausedUntil
	if t.Hold != nil && t.Hold.Policy == "saved pause" && at.level == accountLevel {
		pauseEnds = later(pauseEnds, t.Hold.Until)
	}
	if !pauseEnds.IsZero() {
		l.addAt(at, &quotaView{Quota: Quota{Kind: kindPause, Name: "paused", Resets: pauseEnds}})
	}
	for i, state := range t.Policies {
		for _, v := range l.viewsOf(&state, at) {
			l.addOfPolicy(t.PolicyIDs[i], at, v)
		}
	}
}

// viewsOf returns the quotas of one policy.
func (l *quotaList) viewsOf(state *quota.State, at location) (views []*quotaView) {
	for _, usage := range state.Usage {
		if state.Policy == "tracker" && usage.Limit.Count > 0 {
			l.stated[usage.Limit.String()] = true
		}
		if !isPlumbing(state, usage, at) {
			views = append(views, &quotaView{Quota: fromUsage(state, usage, l.now), period: usage.Limit.Per})
		}
	}
	for _, reading := range state.Readings {
		q := fromReading(reading, l.now)
		alike := func(r quota.Reading) bool { return r.Name != reading.Name && readingName(r) == readingName(reading) }
		if slices.ContainsFunc(state.Readings, alike) {
			q.Name += " (" + nameText(reading.Name) + ")"
		}
		if q.Size != nil || q.Used != nil || q.Left != nil {
			views = append(views, &quotaView{Quota: q, period: reading.Window})
		}
	}
	if state.Pace.Capacity > 0 {
		q := fromUsage(state, state.Pace, l.now)
		// The name leaves out the figures, since they keep changing and it is also a label of metrics.
		q.Kind, q.Name, q.Unit = kindPace, quota.Requests, quota.Requests
		views = append(views, &quotaView{Quota: q, period: state.Pace.Limit.Per})
	}
	return views
}

// isPlumbing reports whether a usage would only distract the user.
func isPlumbing(state *quota.State, usage quota.Usage, at location) bool {
	switch {
	case usage.Limit == quota.Unlimited:
		return true
	case at.level == bucketLevel:
		return true // a bucket has a copy of its account's limits, and counts only its own part of their use
	case state.Policy == "unanswered": // the client's own caps are too high to matter until they are reached
		return at.level != vendorLevel && usage.Used < usage.Capacity
	}
	return false
}

func (l *quotaList) addOfPolicy(id int, at location, v *quotaView) {
	part := policyPart{id, v.Kind, v.Name}
	if known := l.byPolicy[part]; known != nil {
		known.seenAt = append(known.seenAt, at)
		return
	}
	l.byPolicy[part] = l.addAt(at, v)
}

// addAt adds v, or merges it into another view of its quota at the same place. It returns the one kept.
func (l *quotaList) addAt(at location, v *quotaView) *quotaView {
	place := at.place()
	if i := slices.IndexFunc(l.byPlace[place], v.isViewOf); i >= 0 {
		known := l.byPlace[place][i]
		known.merge(v)
		return known
	}
	v.seenAt = []location{at}
	l.byPlace[place] = append(l.byPlace[place], v)
	l.views = append(l.views, v)
	return v
}

// isViewOf reports whether v and a view at the same place show one quota.
func (v *quotaView) isViewOf(known *quotaView) bool {
	sameSize := v.Size != nil && known.Size != nil && *v.Size == *known.Size
	switch {
	case v.Unit != known.Unit:
		return false
	case v.Kind == kindServerQuota && known.Kind == kindLimit:
		return sameSize && (v.period == 0 || v.period == known.period)
	case v.Kind == kindConcurrency && !sameSize:
		return false
	}
	return v.Kind == known.Kind && v.Name == known.Name
}

// merge takes the counts of another view, if that has less left or has it for longer.
func (v *quotaView) merge(view *quotaView) {
	order := cmp.Or(cmp.Compare(view.fullness(), v.fullness()), view.Resets.Compare(v.Resets))
	if order > 0 {
		v.Size, v.Used, v.Left, v.Resets = view.Size, view.Used, view.Left, view.Resets
		v.period = cmp.Or(view.period, v.period)
	}
}

// fullness is the part of a quota that is used. It is 1 for a pause, and 0 if it is not known.
func (v *quotaView) fullness() float64 {
	switch {
	case v.Kind == kindPause, v.Kind == kindManualPause, v.Left != nil && *v.Left == 0:
		return 1
	case v.Size == nil || v.Used == nil:
		return 0
	}
	return float64(*v.Used) / float64(max(*v.Size, 1))
}

// fullest returns at most n quotas, in order of place.
func (l *quotaList) fullest(n int) []Quota {
	views := l.views
	if len(views) > n {
		slices.SortStableFunc(views, func(a, v *quotaView) int { return cmp.Compare(v.fullness(), a.fullness()) })
		views = views[:n]
	}
	quotas := make([]Quota, len(views))
	for i, v := range views {
		quotas[i] = v.Quota
		quotas[i].WindowSeconds = v.period.Seconds()
		quotas[i].Place = sharedPlace(v.seenAt)
	}
	slices.SortStableFunc(quotas, func(a, v Quota) int { return comparePlaces(a.Place, v.Place) })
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
