package httpsched

import "slices"

// This file assigns each route to a bucket, by what its responses say of their quota.

const (
	// maxCandidates is how many of an account's buckets with the same limits a route's counts
	// are compared with. It bounds the time for a response, and the odds of a match by chance.
	maxCandidates = 4

	// maxFullProbes is how often a route's probe may find a full quota, having left an empty one,
	// before that is taken for a quota of its own. A probe may come just after a refill once, but
	// hardly twice.
	maxFullProbes = 2
)

// bucketKey finds the buckets of an account that a response may belong to: by the server's
// name for its quota or, if there is none, by the limits that it reports.
type bucketKey struct {
	account    *account
	name       string
	limitsHash uint64
}

// assignRouteLocked moves the request's route to the bucket that its response points to.
func (d *directory) assignRouteLocked(r *requestState, o *outcome) {
	switch {
	case r.account.singleQuota:
		d.assignToOnlyBucketLocked(r, o)
	case o.hasCounts(), o.report.Bucket != "":
		d.assignByCountsLocked(r, o)
	case o.succeeded():
		// Caches and error pages leave the counts out, so only a success shows that a route has none.
		d.assignUncountedLocked(r, o)
	}
}

// assignToOnlyBucketLocked handles an account that has a single quota. There is nothing to
// choose, but the route may have been quarantined, and can now return.
func (d *directory) assignToOnlyBucketLocked(r *requestState, o *outcome) {
	if o.hasCounts() {
		s := sampleOf(d.hasher, r.route, o)
		r.account.all.bucket.addSample(&s, o)
	}
	if o.good() || o.exhausted() {
		d.setBucketLocked(r.route, nil)
	}
}

// assignByCountsLocked handles a response that has counts, or names its quota.
func (d *directory) assignByCountsLocked(r *requestState, o *outcome) {
	account, route := r.account, r.route
	s := sampleOf(d.hasher, route, o)
	isProbe := route.probedFrom != nil
	if isProbe && route.probedFrom.spent && s.left >= max(route.probedFrom.mostLeft, 1) {
		route.fullProbes++
	}

	b := d.bucketForSampleLocked(r, o, &s)
	if route.currentBucket() != b {
		route.confirmed = false
	}
	b.addSample(&s, o)
	probeRefused := isProbe && b.spent && !o.good()
	if !route.counted || isProbe {
		guessWasRight := b == route.parent.currentBucket() || b == route.probedFrom
		account.probes.noteResult(route, guessWasRight, o)
	}
	route.counted = true
	route.confirmed = route.confirmed || b.named || probeRefused
	staysQuarantined := route.quarantined && !o.good() && !o.exhausted()
	if !staysQuarantined {
		d.setBucketLocked(route, b)
	}

	// The first counts of a group, and of the account, are the best guess for their other routes.
	if r.group.bucket == nil {
		d.setBucketLocked(r.group, b)
	}
	if !account.all.counted {
		account.all.counted = true
		d.setBucketLocked(&account.all, b)
	}
}

// assignUncountedLocked handles a success that has no counts. If other routes have them, this
// one is outside their quota, and moves to the account's bucket for such routes.
func (d *directory) assignUncountedLocked(r *requestState, o *outcome) {
	account, route := r.account, r.route
	if !account.all.counted || route.counted || route.confirmed {
		return
	}
	if d.shared != nil {
		account.uncountedBucket = d.bucketByIDLocked(account, uncountedKey)
	} else if account.uncountedBucket == nil {
		account.uncountedBucket = newLocalBucket()
	}
	account.probes.noteResult(route, false, o)
	route.confirmed = true
	d.setBucketLocked(route, account.uncountedBucket)
	if r.group.bucket == nil {
		d.setBucketLocked(r.group, account.uncountedBucket)
	}
}

// bucketForSampleLocked finds or makes the bucket that s, the counts in o, belong to.
func (d *directory) bucketForSampleLocked(r *requestState, o *outcome, s *sample) *bucket {
	if o.report.Bucket != "" {
		return d.bucketForNameLocked(r, o)
	}
	current := r.routeBucket()
	if current.matches(s, o) {
		return current
	}

	// A route whose counts have just parted from those of a quota with the same limits has shown
	// that routes have quotas of their own here. If it matches another bucket, that is by chance.
	partedFromEqual := r.route.counted && s.limitsHash == current.limitsHash()
	mayJoin := !partedFromEqual && r.route.fullProbes < maxFullProbes
	key := bucketKey{account: r.account, limitsHash: s.limitsHash}
	candidates, _ := d.buckets.Get(key)
	for _, b := range candidates {
		if mayJoin && b != current && b.matches(s, o) {
			return b
		}
	}

	b := current // if it has had no counts yet, these are its first
	switch {
	case d.shared != nil:
		b = d.sharedCountedBucketLocked(r.account, s)
	case current.sample != nil, current == r.account.uncountedBucket:
		b = newLocalBucket()
	}
	d.addCandidateLocked(key, b)
	return b
}

// bucketForNameLocked finds or makes the bucket that a response names.
func (d *directory) bucketForNameLocked(r *requestState, o *outcome) *bucket {
	current := r.routeBucket()
	if o.report.Throttled && current.sample != nil && !current.named {
		return current // some servers name the quota only when they refuse, and it is the same one
	}
	key := bucketKey{account: r.account, name: o.report.Bucket}
	if known, ok := d.buckets.Get(key); ok {
		return known[0]
	}
	b := newNamedBucket(key.name)
	if d.shared != nil {
		b = d.sharedNamedBucketLocked(r.account, b.key)
	}
	b.perResource = o.perResource
	d.addCandidateLocked(key, b)
	return b
}

// addCandidateLocked lets b be found under key. If the list is full, b replaces the newest entry.
func (d *directory) addCandidateLocked(key bucketKey, b *bucket) {
	candidates, _ := d.buckets.Get(key)
	if !slices.Contains(candidates, b) {
		kept := candidates[:min(len(candidates), maxCandidates-1)]
		d.buckets.Add(key, append(kept, b))
	}
}
