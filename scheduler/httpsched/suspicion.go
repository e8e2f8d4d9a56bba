package httpsched

import (
	"slices"
	"time"
)

// forgiveness is how much of a refusal each good answer makes up for.
const forgiveness = 0.2

// suspicion weighs the refusals in a bucket that named a wait. Each is first put down to
// its own request or URL. If they mount up, the fault is the bucket's after all.
type suspicion struct {
	weight   float64   // the refusals, less what good answers have made up for
	since    time.Time // when the request that drew the first was sent
	suspects []*scope  // set apart meanwhile
}

// add weighs a refusal, and reports whether there have been too many to be strays. It takes
// aRun of them with hardly a good answer between, and more where strays have been seen.
func (s *suspicion) add(a *answer, strays int) (convinced bool) {
	if s.weight == 0 {
		s.since = a.sent
	}
	s.weight++
	tolerated := aRun - 1 + min(strays, 2*aRun)
	return s.weight > float64(tolerated)-2*forgiveness
}

// forgive weighs a good answer, and returns how many suspects it proves to have been strays.
// before is the bucket's trouble up to that answer.
func (s *suspicion) forgive(a *answer, before *trouble) (strays int) {
	if s.weight == 0 || !a.sent.After(s.since) {
		return 0
	}
	s.weight = max(s.weight-forgiveness, 0)
	servedDuringWait := a.sent.After(before.heard) && before.stillPaused(a.heard)
	if s.weight > 0 && !servedDuringWait {
		return 0
	}
	strays = len(s.suspects)
	*s = suspicion{}
	return strays
}

// within reports whether all the suspects are in one route.
func (s *suspicion) within(route *scope) bool {
	return !slices.ContainsFunc(s.suspects, func(suspect *scope) bool { return !route.contains(suspect) })
}
