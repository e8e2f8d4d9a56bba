package httpsched

import (
	"math"
	"slices"
	"time"
)

// forgiveness is how much of a refusal each good answer makes up for.
const forgiveness = 0.2

// suspicion weighs the refusals in a bucket that named a wait. Each is first put down to
// its own request or URL. If they mount up, the fault is the bucket's after all, and
// from then on each pauses the whole bucket. If good answers make up for them instead, they
// were strays, and the account is slower to be convinced. An appeal can undo a conviction.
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
	return s.weight > float64(tolerated)-2*forgiveness // one good answer between them is not enough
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

// appeal gathers evidence that the refusals which pause a whole bucket are strays after all.
// A limit refuses the last requests of a burst, so few that were sent later get through. And a
// limit that matters makes requests queue.
type appeal struct {
	sent, heard time.Time // of the latest refusal
	weight      float64   // good answers that speak against a limit, less refusals
	granted     int       // each makes the next twice as hard, since a wrong one costs refusals
}

func (p *appeal) refuse(a *answer) {
	if a.sent.Before(p.heard) {
		p.weight = max(p.weight-1, 0)
		return
	}
	p.sent, p.heard = a.sent, a.heard
}

// serve weighs a good answer, and reports whether the appeal succeeds.
func (p *appeal) serve(a *answer) bool {
	overlapped := !a.sent.Before(p.sent) && a.sent.Before(p.heard)
	if !overlapped && a.hadToQueue() {
		return false
	}
	p.weight += forgiveness
	if p.weight < math.Pow(2, float64(p.granted)) {
		return false
	}
	*p = appeal{granted: p.granted + 1}
	return true
}
