package httpsched

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/scheduler/httpsched/internal/sharedmap"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// This file tells the other members of a fleet what an outcome has shown.

const (
	// entryLife is how long an entry outlasts the wait or the window that its response spoke of.
	// An entry in use is written again when half of that time is left.
	entryLife = time.Hour

	// longestWait caps such a wait or window, as the scheduler by default caps a pause.
	longestWait = 24 * time.Hour

	// sampleInterval is the least time between two routine writes of a bucket's sample.
	sampleInterval = time.Second
)

// pendingWrites lists the shared maps that a request has changed, and has yet to wait for.
// Changes are made under the directory's lock, and waited for after it has been released.
type pendingWrites []*sharedmap.Map

func (w *pendingWrites) set(m *sharedmap.Map, field, value string, life time.Duration) {
	m.Set(field, value, life)
	if !slices.Contains(*w, m) {
		*w = append(*w, m)
	}
}

// flush waits until Redis has the changes, so that a process may exit as soon as it has its
// response. The directory must not be locked.
func (w *pendingWrites) flush(ctx context.Context) {
	for _, m := range *w {
		m.Flush(ctx)
	}
	*w = nil
}

// publishLocked writes the entries for a request's scopes. It is called once the outcome has
// had its effect on them.
func (d *directory) publishLocked(r *requestState, o *outcome) {
	d.publishVendorLocked(r)
	r.publishQuarantine(o)
	if r.account.singleQuota {
		return // every member knows its bucket from the vendor's rules
	}
	for _, s := range [...]*scope{&r.account.all, r.group, r.route} {
		r.publishAssignment(s, o)
	}
	if o.hasCounts() && strings.HasPrefix(r.routeBucket().key, countsPrefix) {
		s := sampleOf(d.hasher, r.route, o)
		r.publishSample(&s, o)
	}
}

// publishVendorLocked names the request's vendor, unless any member could tell it from the
// request alone.
func (d *directory) publishVendorLocked(r *requestState) {
	if r.vendor == nil || vendors.Expect(&r.summary) != nil {
		return
	}
	vendorMap := d.shared.vendorMapOf(r)
	for _, key := range [...]groupKey{r.groupKey(), r.hostKey()} {
		entry, _ := vendorMap.Get(vendorField(key))
		vendor, _ := d.vendors.Peek(key)
		// The entry must outlast any wait. Without it, a new member would not find the paused bucket.
		if vendor != nil && time.Until(entry.Expires) < longestWait {
			r.pendingWrites.set(vendorMap, vendorField(key), vendor.Name, longestWait+entryLife)
		}
	}
}

// publishQuarantine names the bucket in which the request's URL or route sits out a named wait.
func (r *requestState) publishQuarantine(o *outcome) {
	wait := min(o.wait(), longestWait)
	if wait == 0 || o.report.Isolated {
		return
	}
	s := r.route
	if r.url.quarantined {
		s = r.url
	}
	if !s.quarantined || r.own.currentBucket() != s.bucket {
		return // the wait has paused some other bucket
	}
	entries, field := r.account.shared.entries, quarantineField+s.id()
	if entry, _ := entries.Get(field); time.Until(entry.Expires) < wait {
		r.pendingWrites.set(entries, field, s.bucket.key, wait)
	}
}

// withdrawQuarantine tells the fleet that a scope's quarantine is over, because the whole bucket
// has been blamed instead.
func (r *requestState) withdrawQuarantine(s *scope) {
	entries, field := r.account.shared.entries, quarantineField+s.id()
	if _, published := entries.Get(field); published {
		r.pendingWrites.set(entries, field, "", 0)
	}
}

// publishAssignment writes which bucket a scope is in, if this member has moved it or its entry
// is about to expire. The bucket of a probe or a quarantine is only temporary, and is left out.
func (r *requestState) publishAssignment(s *scope, o *outcome) {
	if s.bucket == nil || s.quarantined || s.probedFrom != nil {
		return
	}
	if s == &r.account.all && s.bucket.key == defaultKey {
		return // every member starts with that
	}
	text := encode(assignment{
		Bucket: bucketID(s.bucket.key), PerResource: s.bucket.perResource, Counted: s.counted, Confirmed: s.confirmed,
	})

	entries, field := r.account.shared.entries, assignmentField+s.id()
	entry, found := entries.Get(field)
	delay := o.longestDelay()
	changedHere := fastHash(text) != s.syncedEntry
	// Another member's news is not renewed. It is left to be adopted.
	needsRenewing := fastHash(entry.Value) == s.syncedEntry && time.Until(entry.Expires) < delay+entryLife/2
	if !found || changedHere || needsRenewing {
		s.syncedEntry = fastHash(text)
		r.pendingWrites.set(entries, field, text, delay+entryLife)
	}
}

// publishSample writes the sample of the route's bucket. It does so at most once in each
// sampleInterval, except to say that the quota has run out for longer than that.
func (r *requestState) publishSample(s *sample, o *outcome) {
	entries, field := r.account.shared.entries, sampleField+r.routeBucket().key
	entry, found := entries.Get(field)
	due := !found || time.Since(entry.Written) >= sampleInterval
	ranOut := s.left == 0 && s.reset.Sub(s.received) > sampleInterval
	if !due && ranOut {
		published, _ := decode[sharedSample](entry.Value)
		due = published.Left > 0
	}
	if due {
		r.pendingWrites.set(entries, field, encode(sharedSampleOf(s)), o.longestDelay()+entryLife)
	}
}

// longestDelay returns the longest time for which the outcome's named wait, or any quota that it
// reports, could hold requests back.
func (o *outcome) longestDelay() time.Duration {
	longest := o.wait()
	for _, r := range o.report.Readings {
		longest = max(longest, r.Window)
		if r.HasReset {
			longest = max(longest, r.ResetAt.Sub(o.parsedAt))
		}
	}
	return min(longest, longestWait)
}
