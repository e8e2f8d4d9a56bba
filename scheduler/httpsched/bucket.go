package httpsched

import "time"

// bucket is a queue in the scheduler, with a tracker, for requests that are believed to
// draw on one quota.
type bucket struct {
	key         string
	named       bool // by the server
	perResource bool // each Discord channel, guild or webhook has its own

	sample *sample // a recent answer's counts; nil if it has had none
	spent  bool    // its latest answer left nothing, or it keeps being refused

	served    bool
	lastRoute *scope // of the latest good answer
	lastURL   uint64

	trouble   trouble
	recovered time.Time // when a run of setbacks last ended
	suspicion suspicion

	abandoned   bool // its trouble has outlasted patience, so its requests are not held back
	closedUntil time.Time
	closedWith  error // what its requests fail with until then
}

// explains reports whether the counts in an answer could be those of b's quota.
func (b *bucket) explains(s *sample, a *answer) bool {
	earlier := b.sample
	if earlier == nil || b.named {
		return false
	}
	alike := s.signature == earlier.signature
	if s.route.bucket == b && (earlier.route == s.route || s.route.sure && !alike) {
		return true // whatever has changed is the quota's doing
	}
	return alike && (a.sent.Before(earlier.heard) || s.couldFollow(earlier))
}

func (b *bucket) signature() uint64 {
	if b.sample == nil {
		return 0
	}
	return b.sample.signature
}

// record keeps an answer's counts, if it is sure to be later than those that b has. Two
// routes whose counts fall one after the other share the quota.
func (b *bucket) record(s *sample, a *answer) {
	switch earlier := b.sample; {
	case earlier == nil:
		b.sample = new(*s)
	case !a.sent.Before(earlier.heard):
		if !s.route.counted && s.left < earlier.left && s.limit-s.left >= aRun {
			earlier.route.sure, s.route.sure = true, true
		}
		*earlier = *s
	}
}
