package httpsched

import (
	"fmt"
	"hash/maphash"
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	maxBucketName = 128

	// maxAlike is how many of an account's quotas with the same headers and limits are
	// compared with a new route's.
	maxAlike = 4
)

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

	trouble  trouble
	suspects []*scope // set apart during this trouble, which may yet prove to be the bucket's
	doubted time.Time
	doubt float64 // refusals that named a wait, less what good answers have made up for
	lastRun time.Time

	abandoned   bool // its trouble has outlasted patience, so its requests are not held back
	closedUntil time.Time
	closedWith  error // what its requests fail with until then
}

// bucketKey finds an account's buckets by the server's name or, failing that, by signature.
type bucketKey struct {
	account   *account
	name      string
	signature uint64
}

// sample is what one answer said of its quota.
type sample struct {
	route     *scope
	heard     time.Time
	refused bool
	signature uint64 // of the quotas' names and limits

	limit, left int64 // of the first quota with a count
	reset       time.Time
	rounding    time.Duration
}

func sampleOf(route *scope, a *answer) sample {
	s := sample{route: route, heard: a.heard, left: -1, refused: !a.good() || a.status == 304}
	for _, r := range a.report.Readings {
		s.signature += maphash.Comparable(seed, [2]uint64{digest(r.Name), uint64(r.Limit)})
		if s.left < 0 && r.HasRemaining {
			s.limit, s.left, s.rounding = max(r.Limit, r.Remaining), r.Remaining, r.Rounding
			s.rounding += a.heard.Sub(a.sent)
			if !r.RoundedUp {
				s.rounding += time.Second
			}
			if r.HasReset {
				s.reset = a.heard.Add(r.ResetAt.Sub(a.parsedAt))
			} else if a.wait() > 0 {
				s.reset = a.heard.Add(a.wait())
			}
		}
	}
	return s
}

// couldFollow reports whether s could be of the same quota as an earlier sample, whose
// answer came before the request of s was sent.
func (s *sample) couldFollow(earlier *sample) bool {
	if earlier.reset.IsZero() {
		soon := s.heard.Sub(earlier.heard) < probeSilence
		return !soon || s.left < max(earlier.left, aRun)
	}
	wait := earlier.reset.Sub(earlier.heard)
	if s.heard.After(earlier.reset.Add(-earlier.rounding)) && (s.reset.IsZero() || s.reset.Sub(earlier.reset) > earlier.rounding/2) || wait <= 0 {
		return true // it may have been refilled
	}
	if !s.reset.IsZero() && s.reset.Before(earlier.reset.Add(-earlier.rounding-s.rounding)) {
		return false
	}
	// No algorithm gives back what was used any faster than evenly up to the reset.
	gone := float64(s.heard.Sub(earlier.heard)) / float64(max(wait-earlier.rounding, wait/4))
	refill := gone * float64(earlier.limit-earlier.left)
	return s.refused && s.left <= earlier.left || float64(s.left) < float64(earlier.left)+math.Floor(refill+0.95)
}

// explains reports whether the counts in an answer could be those of b's quota.
func (b *bucket) explains(s *sample, a *answer) bool {
	switch earlier := b.sample; {
	case earlier == nil || b.named:
		return false
	case s.route.bucket == b && (earlier.route == s.route || s.route.sure && s.signature != earlier.signature):
		return true // whatever has changed is the quota's doing
	case s.signature != earlier.signature:
		return false
	default:
		return a.sent.Before(earlier.heard) || s.couldFollow(earlier)
	}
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

// bucketForLocked returns the bucket that an answer with counts belongs to.
func (d *directory) bucketForLocked(v *visit, a *answer, s *sample) *bucket {
	current := v.route.home()
	key := bucketKey{account: v.account, name: a.report.Bucket}
	switch {
	case key.name == "" && current.explains(s, a):
		return current
	case key.name == "":
		key.signature = s.signature
	case a.report.Throttled && current.sample != nil && !current.named:
		return current // a server that names its quota only when it refuses has no second one
	}

	alike, _ := d.buckets.Get(key)
	for _, b := range alike {
		if b.named || b != current && b.explains(s, a) && (!v.route.counted || b.sample.signature != current.signature()) {
			return b
		}
	}
	b := current
	switch {
	case key.name != "":
		b = &bucket{key: fmt.Sprintf("%.*q", maxBucketName, key.name), named: true, perResource: a.perResource}
	case current.sample != nil || current == v.account.uncounted:
		b = d.newBucketLocked()
	}
	d.buckets.Add(key, append(alike[:min(len(alike), maxAlike-1)], b))
	return b
}

// placeLocked moves a route to the bucket that an answer shows to be its own.
func (d *directory) placeLocked(v *visit, a *answer) {
	account, route := v.account, v.route
	if len(a.report.Readings) == 0 && a.report.Bucket == "" {
		if account.counted && !route.counted && a.good() && !a.cached && a.status < 400 {
			d.placeUncountedLocked(v)
		}
		return
	}

	s := sampleOf(route, a)
	b := d.bucketForLocked(v, a, &s)
	if !route.counted || route.probedFrom != nil {
		account.probes.settle(route, b == route.parent.home() || b == route.probedFrom, a)
	}
	if route.home() != b {
		route.sure = false
	}
	b.record(&s, a)
	b.spent = a.exhausted() && !b.perResource
	route.counted = true
	route.sure = route.sure || b.named || b.spent
	if !route.apart || a.good() || a.exhausted() {
		d.assignLocked(route, b)
	}

	// The first counts of a group, and of the account, are the best guess for the rest.
	if v.group.bucket == nil {
		d.assignLocked(v.group, b)
	}
	if !account.counted {
		account.counted = true
		d.assignLocked(&account.all, b)
	}
}

// placeUncountedLocked takes a route that has no counts out of the quota of those that have.
func (d *directory) placeUncountedLocked(v *visit) {
	account := v.account
	if account.uncounted == nil {
		account.uncounted = d.newBucketLocked()
	}
	if v.route.sure {
		return
	}
	account.probes.settle(v.route, false, nil)
	v.route.sure = true
	d.assignLocked(v.route, account.uncounted)
	if v.group.bucket == nil {
		d.assignLocked(v.group, account.uncounted)
	}
}

// exhausted reports whether some quota in a report has nothing left.
func exhausted(r quota.Reading) bool { return r.HasRemaining && r.Remaining <= 0 }
