package httpsched

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// maxBucketName is how many characters of a server's name for a bucket are kept.
	maxBucketName = 128

	// localPrefix begins the key of a bucket that only this process knows.
	localPrefix = "unnamed "
)

// bucket is a queue with a tracker, for requests that are believed to draw on one quota. The
// queue and the tracker are in the scheduler, under key. This is what the directory knows of them.
type bucket struct {
	key   string
	named bool // the server or a vendor's rules name it, so there is no need to compare counts

	// perResource means that the name stands for many quotas. Discord has one for each channel,
	// guild or webhook, so each of those resources gets its own queue.
	perResource bool

	sample    *sample   // the latest counts, or nil if it has had none
	mostLeft  int64     // the most that any response has had left
	spent     bool      // its latest response left nothing, or it has been blamed for setbacks
	hadRoomAt time.Time // when the latest request that found some left was sent

	served    bool
	lastRoute *scope // of the latest good outcome
	lastURL   uint64 // the hash of that outcome's URL

	streak        streak
	lastSetback   time.Time
	recoveredAt   time.Time // when a long streak last ended
	limitEvidence limitEvidence

	// These are set when the client gives up on the bucket.
	abandoned   bool      // its requests are no longer held back or retried
	closedUntil time.Time // until then, its requests fail unsent with closedErr
	closedErr   error
}

// newNamedBucket returns a bucket whose key is the name in quotes, so that no name can clash
// with a key of ours.
func newNamedBucket(name string) *bucket {
	return &bucket{key: fmt.Sprintf("%.*q", maxBucketName, name), named: true}
}

// newLocalBucket returns a bucket that only this process knows. Its key is random, so it does not
// inherit the state that an earlier process saved for the bucket of some other route.
func newLocalBucket() *bucket {
	return &bucket{key: fmt.Sprintf("%s%08x", localPrefix, rand.Uint32())}
}

// setSpent records whether the quota has run out. One resource's quota says nothing of the others'.
func (b *bucket) setSpent(spent bool) { b.spent = spent && !b.perResource }

// justServed reports whether the bucket's latest good outcome was for the same method and URL.
func (b *bucket) justServed(r *requestState) bool {
	return r.route == b.lastRoute && r.url.hash == b.lastURL
}

// limitsHash returns that of the bucket's sample, or 0 if it has none.
func (b *bucket) limitsHash() uint64 {
	if b.sample == nil {
		return 0
	}
	return b.sample.limitsHash
}

// matches reports whether s, the counts in o, could be those of b's quota. It is for buckets that
// have no name.
func (b *bucket) matches(s *sample, o *outcome) bool {
	earlier := b.sample
	if earlier == nil || b.named {
		return false
	}
	sameLimits := s.limitsHash == earlier.limitsHash
	if s.route.bucket == b {
		// A route stays put if it is being compared with itself, or if it is known to belong here
		// and the server has changed the limits.
		limitsChanged := s.route.confirmed && !sameLimits
		if earlier.isFrom(s.route) || limitsChanged {
			return true
		}
	}
	overlapped := o.sent.Before(earlier.received) // so the server may have counted them in either order
	return sameLimits && (overlapped || s.couldFollow(earlier))
}

// addSample takes in s, the counts in o. They replace the bucket's sample only if they are sure
// to be newer.
func (b *bucket) addSample(s *sample, o *outcome) {
	b.mostLeft = max(b.mostLeft, s.left)
	b.setSpent(o.exhausted())
	if b.spent {
		s.route.emptiedAt = o.received
	} else if o.sent.After(b.hadRoomAt) {
		b.hadRoomAt = o.sent
	}
	earlier := b.sample
	if earlier == nil {
		b.sample = new(*s)
		return
	}
	newer := !o.sent.Before(earlier.received)
	if !s.route.counted && b.provesSharing(s, newer) {
		earlier.route.confirmed = true
		s.route.confirmed = true
	}
	if newer {
		*earlier = *s
	}
}

// provesSharing reports whether a route's first counts show that it shares b's quota. With a
// quota of its own it would have found almost all left: 99 of 100, and not 49 just after
// another route's 50.
//
// newer means that its request was sent after b's sample was received. A probe need not be
// newer if it finds much less than b has had, since no other request of its route can have
// spent that.
func (b *bucket) provesSharing(s *sample, newer bool) bool {
	fellFurther := newer && s.left < b.sample.left && s.limit-s.left >= clearDifference
	probeFoundLess := s.route.probedFrom != nil && b.mostLeft-s.left >= clearDifference
	return fellFurther || probeFoundLess
}

// emptiedElsewhere reports whether another member of the fleet has spent b's quota, on a route
// other than this one.
func (b *bucket) emptiedElsewhere(route *scope, now time.Time) bool {
	s := b.sample
	if s == nil || !s.adopted || s.isFrom(route) {
		return false
	}
	return s.left == 0 && now.Before(s.reset)
}
